"""Selection of the channels to separate: those that are neither dead nor a scaled copy of another."""

from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import EPSILON
from earmark.dsp.types import Spectra

MAX_CHANNEL_COUNT = 8  # the cost of separation is quadratic in the channels, and further microphones add little
ANALYSIS_BINS = slice(32, 960, 4)  # 125 Hz to 3.75 kHz, which even narrowband audio covers
FORGETTING_FACTOR = 0.97  # per frame: a time constant of 2 s


class _Thresholds(NamedTuple):
    power_ratio: float  # of the loudest channel's power; below it, a channel is dead
    residual_ratio: float  # of its own power that no single selected channel explains; below it, it is a copy


# The difference is hysteresis.
_THRESHOLDS_TO_STAY = _Thresholds(power_ratio=1e-3, residual_ratio=3e-4)
_THRESHOLDS_TO_JOIN = _Thresholds(power_ratio=3e-3, residual_ratio=1e-3)


class ChannelSelector:
    """Selects channels by their recent covariance. Only channel 0 is selected until there is a signal."""

    def __init__(self, channel_count: int) -> None:
        self._channel_indices: tuple[int, ...] = (0,)
        self._covariance = np.zeros((channel_count, channel_count))

    @property
    def channel_indices(self) -> tuple[int, ...]:
        """The selected channels in ascending order. Never empty."""
        return self._channel_indices

    def update_selection(self, spectra: Spectra) -> None:
        """Add `spectra` of shape `(channels, frames, BIN_COUNT)`. Digital silence changes nothing."""
        # Each bin is normalized, or the bass would dominate, where distinct microphones are coherent too.
        analyzed = spectra[..., ANALYSIS_BINS]
        norms = np.sqrt((analyzed.real**2 + analyzed.imag**2).sum(axis=0) + np.float32(EPSILON))
        normalized = (analyzed / norms).reshape(len(spectra), -1)
        if not normalized.any():
            return
        decay = FORGETTING_FACTOR ** spectra.shape[1]
        self._covariance = decay * self._covariance + (normalized @ normalized.conj().T).real
        self._channel_indices = self._select_channels() or self._channel_indices

    def _select_channels(self) -> tuple[int, ...]:
        covariance = self._covariance.tolist()
        powers = self._covariance.diagonal().tolist()
        selected: list[int] = []
        for channel, power in enumerate(powers):
            thresholds = _THRESHOLDS_TO_STAY if channel in self._channel_indices else _THRESHOLDS_TO_JOIN
            if len(selected) < MAX_CHANNEL_COUNT and power > thresholds.power_ratio * max(powers):
                squared_correlations = (covariance[channel][other] ** 2 / (power * powers[other]) for other in selected)
                if 1 - max(squared_correlations, default=0) > thresholds.residual_ratio:
                    selected.append(channel)
        return tuple(selected)

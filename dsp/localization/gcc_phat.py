"""Time differences of arrival (TDOAs) by generalized cross-correlation with phase transform (Knapp and Carter 1976).

The array geometry need not be known.
"""

from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import EPSILON, WINDOW_LENGTH
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.types import FloatArray

# Cross-spectra are summed over subbands, within which the phase of such short delays barely changes.
BINS_PER_SUBBAND = 32
SUBBAND_COUNT = USED_BIN_COUNT // BINS_PER_SUBBAND

STEPS_PER_SAMPLE = 4  # resolution of the lag grid
MAX_LAG_STEPS = 12 * STEPS_PER_SAMPLE  # microphones up to 25 cm apart
INITIAL_LAG_COUNT = 3 * STEPS_PER_SAMPLE  # lags of channel 1 from which the greedy search starts

# Bins below 3 kHz are de-emphasized. There, reverberation is coherent between closely spaced microphones, and would
# bias every TDOA toward zero.
EMPHASIS_CORNER_BIN = 768
FREQUENCY_WEIGHTS = np.minimum(1, np.arange(USED_BIN_COUNT) / EMPHASIS_CORNER_BIN).astype(np.float32)


def _build_lag_transform() -> FloatArray:
    """Return the inverse DFT from planar subband cross-spectra to the lag grid, shape `(2 * SUBBAND_COUNT, lags)`."""
    center_bins = BINS_PER_SUBBAND * np.arange(SUBBAND_COUNT) + (BINS_PER_SUBBAND - 1) / 2
    lags_samples = np.arange(-MAX_LAG_STEPS, MAX_LAG_STEPS + 1) / STEPS_PER_SAMPLE
    phases = np.outer(2 * np.pi * center_bins / WINDOW_LENGTH, lags_samples)
    return np.concatenate([np.cos(phases), -np.sin(phases)]).astype(np.float32)


_LAG_TRANSFORM = _build_lag_transform()


class TdoaEstimate(NamedTuple):
    """The strongest peak of the cross-correlations.

    Attributes:
        tdoas: Delays relative to channel 0, in samples, shape `(channels,)`.
        coherence: Normalized peak height: the fraction of the weighted signal that arrived with these delays.
        spectral_coverage: Mean weight per bin that supports the estimate.
    """

    tdoas: FloatArray
    coherence: float
    spectral_coverage: float


class GccPhat:
    """Accumulates weighted, phase-transformed cross-spectra of all channel pairs."""

    def __init__(self, channel_count: int, forgetting_factor: float) -> None:
        """Create an estimator whose sums are multiplied by `forgetting_factor` after each estimate."""
        self._cross_spectra = np.zeros((channel_count, channel_count, 2, SUBBAND_COUNT), np.float32)
        self._total_weight = EPSILON
        self._forgetting_factor = forgetting_factor

    def add_frame(self, vector: FloatArray, weights: FloatArray) -> None:
        """Add a planar `vector` of shape `(2, channels, USED_BIN_COUNT)`, with one weight per bin."""
        self._total_weight += _accumulate_cross_spectra(vector, weights * FREQUENCY_WEIGHTS, self._cross_spectra)

    def estimate_tdoas(self) -> TdoaEstimate:
        """Return the current estimate, then apply the forgetting factor. Requires at least two channels."""
        channel_count = len(self._cross_spectra)
        correlations = self._cross_spectra.reshape(-1, 2 * SUBBAND_COUNT) @ _LAG_TRANSFORM
        tdoas, peak_height = _find_joint_peak(correlations.reshape(channel_count, channel_count, -1))
        estimate = TdoaEstimate(
            tdoas,
            coherence=peak_height / self._total_weight,
            spectral_coverage=self._total_weight * (1 - self._forgetting_factor) / USED_BIN_COUNT,
        )
        self._cross_spectra *= self._forgetting_factor
        self._total_weight = self._total_weight * self._forgetting_factor + EPSILON
        return estimate


def compute_steering_vector(tdoas: FloatArray) -> FloatArray:
    """Return the planar, unit-norm steering vector for `tdoas` in samples, shape `(2, channels, USED_BIN_COUNT)`."""
    phases_per_sample = np.arange(USED_BIN_COUNT, dtype=np.float32) * np.float32(-2 * np.pi / WINDOW_LENGTH)
    phases = np.outer(tdoas, phases_per_sample)
    return np.asarray(np.stack([np.cos(phases), np.sin(phases)]) / len(tdoas) ** 0.5, np.float32)


@compile_kernel
def _accumulate_cross_spectra(vector: FloatArray, weights: FloatArray, cross_spectra: FloatArray) -> float:
    """Add the weighted PHAT cross-spectra to the lower triangle of `cross_spectra`. Return the sum of `weights`."""
    _, channel_count, bin_count = vector.shape
    phasors = np.empty_like(vector)
    for channel in range(channel_count):
        for bin_index in range(bin_count):
            real = vector[0, channel, bin_index]
            imaginary = vector[1, channel, bin_index]
            scale = np.sqrt(weights[bin_index] / (real**2 + imaginary**2 + np.float32(EPSILON)))
            phasors[0, channel, bin_index] = scale * real
            phasors[1, channel, bin_index] = scale * imaginary
    subbands = phasors.reshape(2, channel_count, SUBBAND_COUNT, BINS_PER_SUBBAND)
    for channel in range(channel_count):
        for other in range(channel):
            for subband in range(SUBBAND_COUNT):
                real_sum = np.float32(0)
                imaginary_sum = np.float32(0)
                for offset in range(BINS_PER_SUBBAND):
                    real_sum += (
                        subbands[0, channel, subband, offset] * subbands[0, other, subband, offset]
                        + subbands[1, channel, subband, offset] * subbands[1, other, subband, offset]
                    )
                    imaginary_sum += subbands[1, channel, subband, offset] * subbands[0, other, subband, offset]
                    imaginary_sum -= subbands[0, channel, subband, offset] * subbands[1, other, subband, offset]
                cross_spectra[channel, other, 0, subband] += real_sum
                cross_spectra[channel, other, 1, subband] += imaginary_sum
    return float(weights.sum())


@compile_kernel
def _find_joint_peak(correlations: FloatArray) -> tuple[FloatArray, float]:
    """Return the TDOAs that maximize the correlation summed over all pairs, and its mean per pair.

    Each of the best `INITIAL_LAG_COUNT` lags of channel 1 is tried, and the other channels are added greedily.

    Args:
        correlations: Shape `(channels, channels, lags)`, of which the lower triangle is used.
    """
    channel_count, _, lag_count = correlations.shape
    best_tdoas = np.zeros(channel_count, np.float32)
    best_total = -np.inf
    delay_steps = np.zeros(channel_count, np.int64)
    for initial_lag in np.argsort(-correlations[1, 0])[:INITIAL_LAG_COUNT]:
        delay_steps[1] = initial_lag - MAX_LAG_STEPS
        total = correlations[1, 0, initial_lag]
        for channel in range(2, channel_count):
            lag_scores = np.zeros(lag_count, np.float32)
            for other in range(channel):
                for lag in range(max(0, delay_steps[other]), lag_count + min(0, delay_steps[other])):
                    lag_scores[lag] += correlations[channel, other, lag - delay_steps[other]]
            delay_steps[channel] = lag_scores.argmax() - MAX_LAG_STEPS
            total += lag_scores.max()
        if total > best_total:
            best_tdoas[:] = delay_steps / STEPS_PER_SAMPLE
            best_total = total
    pair_count = channel_count * (channel_count - 1) / 2
    return best_tdoas, best_total / pair_count

"""Detection of spectral change. It costs a hundredth of the likelihood network, and tells when that need not run."""

import numpy as np

from earmark.dsp.constants import POWER_FLOOR
from earmark.dsp.kernels.fast_math import compute_power
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.parameters import DEFAULT_CHANGE_PARAMETERS, ChangeParameters
from earmark.dsp.types import FloatArray, Spectra

_START_BIN = 32  # 125 Hz
_END_BIN = 1056  # 4.1 kHz


class SpectralChangeDetector:
    """Counts the frames since the power in any bins last rose. Hiss and hum are stationary at any level."""

    def __init__(self, parameters: ChangeParameters = DEFAULT_CHANGE_PARAMETERS) -> None:
        self._parameters = parameters
        self._short_term_powers = np.zeros(_END_BIN - _START_BIN, np.float32)
        self._long_term_powers = np.zeros(_END_BIN - _START_BIN, np.float32)
        self._block_count = 0
        self.stationary_frame_count = 0

    def push(self, spectra: Spectra) -> int:
        """Process one block of `(frames, BIN_COUNT)`, and return the number of frames since the last change."""
        parameters = self._parameters
        self._block_count += 1
        excess_rise = _update_powers(
            spectra,
            self._short_term_powers,
            self._long_term_powers,
            1 / min(self._block_count, parameters.short_term_blocks),
            1 / min(self._block_count, parameters.long_term_blocks),
            parameters.rise_ratio,
        )
        if excess_rise > parameters.change_threshold:
            self.stationary_frame_count = 0
        else:
            self.stationary_frame_count += len(spectra)
        return self.stationary_frame_count


@compile_kernel
def _update_powers(
    spectra: Spectra,
    short_term: FloatArray,
    long_term: FloatArray,
    short_term_rate: float,
    long_term_rate: float,
    rise_ratio: float,
) -> float:
    """Update both running means of power in place, and return the sum of their ratios' excess over `rise_ratio`."""
    powers = np.full(len(short_term), POWER_FLOOR, np.float32)
    for spectrum in spectra:
        for index, value in enumerate(spectrum[_START_BIN:_END_BIN]):
            powers[index] += compute_power(value)
    excess_rise = np.float32(0)
    for index in range(len(powers)):
        short_term[index] += np.float32(short_term_rate) * (powers[index] - short_term[index])
        smoothed_power = long_term[index] + np.float32(long_term_rate) * (powers[index] - long_term[index])
        # The cap forgets loud music at once, so that soft music after it is a change too.
        long_term[index] = min(smoothed_power, np.float32(2 * rise_ratio) * short_term[index])
        excess_rise += max(short_term[index] / long_term[index] - np.float32(rise_ratio), np.float32(0))
    return float(excess_rise)

"""A test on the raw spectra that a known track still plays. It costs a hundredth of the likelihood network."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import BIN_COUNT, HOP_S, PEAKS_PER_GROUP, POWER_FLOOR
from earmark.dsp.fingerprint.peaks import get_peak_band
from earmark.dsp.kernels.fast_math import compute_power
from earmark.dsp.kernels.jit import compile_kernel, register_helpers
from earmark.dsp.matching.alignment import Alignment, find_group_range, list_visible_peaks, project_peak_frame
from earmark.dsp.parameters import DEFAULT_PRESENCE_PARAMETERS, PresenceParameters
from earmark.dsp.spectral.filterbank import BAND_CENTER_BINS, BAND_CENTERS_HZ
from earmark.dsp.types import MatchedPeak, Peaks, Spectra

register_helpers(get_peak_band)

# The bins to each side of a peak that estimate its background. They lie outside the window's main lobe.
_MIN_BACKGROUND_DISTANCE = 3
_MAX_BACKGROUND_DISTANCE = 8
_BACKGROUND_BIN_COUNT = 2 * (_MAX_BACKGROUND_DISTANCE - _MIN_BACKGROUND_DISTANCE + 1)


class PresenceDetector:
    """CUSUM tests (Page 1954) of a track's alignment against its alternatives.

    The statistic is presence: the mean prominence of the track's peaks in a block. One alternative is that the track
    has faded or stopped. The others are alignments that may turn out to fit better.
    """

    def __init__(self, peaks: Peaks, parameters: PresenceParameters = DEFAULT_PRESENCE_PARAMETERS) -> None:
        self._peaks = peaks
        self._parameters = parameters
        self._mean_presence = parameters.noise_presence
        self._block_count = 0
        self.set_alignments(Alignment(0.0), [])

    @property
    def is_fading(self) -> bool:
        """Whether there is any evidence that the track has faded or stopped."""
        return self._is_fading

    def set_alignments(self, alignment: Alignment, alternatives: Sequence[Alignment]) -> None:
        """Restart the tests with these hypotheses. The mean presence is kept."""
        self._alignments = np.array([alignment, *alternatives], np.float64)
        self._cusums = np.zeros(len(self._alignments))
        self._is_fading = False

    def check_presence(self, spectra: Spectra, start_frame: int) -> bool:
        """Process one block of `(frames, BIN_COUNT)`, and return whether no alternative has reached the threshold."""
        parameters = self._parameters
        mean_excess = self._mean_presence - parameters.noise_presence
        fading_presence = max(
            parameters.min_presence, parameters.noise_presence + parameters.fading_ratio * mean_excess
        )
        # Scalars instead of the named tuple, whose dispatch would take as long as the kernel.
        presence, max_cusum = _update_cusums(
            spectra,
            start_frame,
            self._peaks,
            self._alignments,
            self._cusums,
            fading_presence,
            parameters.cusum_drift,
            parameters.noise_presence,
            parameters.prior_peak_count,
        )
        self._is_fading = bool(self._cusums[0] > 0)
        self._block_count += 1
        self._mean_presence += (presence - self._mean_presence) / min(self._block_count, parameters.smoothing_blocks)
        return max_cusum < parameters.cusum_threshold


def find_matched_peaks(
    spectra: Spectra,
    start_frame: int,
    peaks: Peaks,
    alignment: Alignment,
    parameters: PresenceParameters = DEFAULT_PRESENCE_PARAMETERS,
) -> list[MatchedPeak]:
    """Return the reference peaks that are prominent in `spectra`, in ascending order of time.

    Args:
        spectra: `(frames, BIN_COUNT)`.
        start_frame: The query frame of `spectra[0]`. A peak's `time_s` is its query frame times `HOP_S`.
        peaks: The fingerprint of the reference.
        alignment: Maps those query frames to the reference.
        parameters: Gives `min_matched_prominence`.
    """
    reference_start = float(alignment.get_reference_frame(start_frame))
    frames, values = list_visible_peaks(peaks, reference_start, float(alignment.speed), len(spectra))
    matched_peaks = []
    for frame, band in zip(frames.tolist(), get_peak_band(values).tolist(), strict=True):
        prominence = _compute_prominence(spectra[frame], BAND_CENTER_BINS[band] * alignment.pitch)
        if prominence >= parameters.min_matched_prominence:
            frequency_hz = float(BAND_CENTERS_HZ[band]) * alignment.pitch
            matched_peaks.append(MatchedPeak((start_frame + frame) * HOP_S, frequency_hz))
    return sorted(matched_peaks)


@compile_kernel
def _update_cusums(
    spectra: Spectra,
    start_frame: int,
    peaks: Peaks,
    alignments: NDArray[np.float64],
    cusums: NDArray[np.float64],
    fading_presence: float,
    drift: float,
    noise_presence: float,
    prior_peak_count: int,
) -> tuple[float, float]:
    """Update `cusums` in place, and return the presence at `alignments[0]` and the largest statistic.

    `cusums[0]` tests that presence against `fading_presence`, without drift. The others test each further alignment.
    """
    tracked_presence = 0.0
    for index in range(len(alignments)):
        offset_frames, speed, pitch = alignments[index]
        total, peak_count = _sum_prominences(spectra, peaks, offset_frames + speed * start_frame, speed, pitch)
        presence = (total + prior_peak_count * noise_presence) / (peak_count + prior_peak_count)
        if index == 0:
            tracked_presence = presence
            increment = fading_presence - presence
        else:
            increment = presence - tracked_presence - drift
        cusums[index] = max(0.0, cusums[index] + increment)
    return tracked_presence, cusums.max()


@compile_kernel
def _sum_prominences(
    spectra: Spectra, peaks: Peaks, reference_start: float, speed: float, pitch: float
) -> tuple[float, int]:
    """Return the total prominence and the number of the peaks that project onto `spectra`."""
    total = 0.0
    peak_count = 0
    start_group, end_group = find_group_range(reference_start, speed, len(spectra), len(peaks))
    for group in range(start_group, end_group):
        for peak in peaks[group, :PEAKS_PER_GROUP]:
            frame = project_peak_frame(group, peak, reference_start, 1 / speed)
            if peak and 0 <= frame < len(spectra):
                total += _compute_prominence(spectra[frame], BAND_CENTER_BINS[get_peak_band(peak)] * pitch)
                peak_count += 1
    return total, peak_count


@compile_kernel
def _compute_prominence(spectrum: Spectra, fractional_bin: float) -> float:
    """Return `power / (power + mean background power)` at the nearest bin."""
    peak_bin = min(max(round(fractional_bin), _MAX_BACKGROUND_DISTANCE), BIN_COUNT - 1 - _MAX_BACKGROUND_DISTANCE)
    background_power = np.float32(POWER_FLOOR)
    for distance in range(_MIN_BACKGROUND_DISTANCE, _MAX_BACKGROUND_DISTANCE + 1):
        background_power += compute_power(spectrum[peak_bin - distance]) + compute_power(spectrum[peak_bin + distance])
    power = compute_power(spectrum[peak_bin])
    return float(power / (power + background_power / _BACKGROUND_BIN_COUNT))

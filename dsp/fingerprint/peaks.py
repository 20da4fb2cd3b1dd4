"""The stored format of a reference fingerprint. Importing this module does not load numba.

A fingerprint has one row per frame group: `PEAKS_PER_GROUP` peaks by descending salience, and then the group's mean
level. From the most significant bit, a peak holds its class (3 bits), its band (10) and its frame in the group (3).
An empty entry is 0.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import BAND_COUNT, FRAMES_PER_GROUP, PEAKS_PER_GROUP
from earmark.dsp.types import IndexArray, Peaks

BAND_SHIFT = 3
CLASS_SHIFT = 13
PEAK_BYTES_PER_GROUP = 2 * (PEAKS_PER_GROUP + 1)

# The bits of a peak class.
STEEP_ONSET = 4
STEEP_DECAY = 2
PROMINENT = 1

LEVEL_COLUMN = PEAKS_PER_GROUP
MIN_LEVEL = -9.0  # nepers; dither on 16-bit audio exceeds it, and digital silence does not
LEVEL_RESOLUTION = 100  # quantization steps per neper above MIN_LEVEL

PeakValues = TypeVar("PeakValues", int, IndexArray)


class UnpackedPeaks(NamedTuple):
    """The fields of a fingerprint's peaks, each as `(peaks,)`."""

    frames: IndexArray  # from the start of the track
    bands: IndexArray
    classes: IndexArray
    ranks: IndexArray  # within the frame group


def get_peak_frame(peak: PeakValues) -> PeakValues:
    """Return the frame within the peak's group."""
    return peak & (FRAMES_PER_GROUP - 1)


def get_peak_band(peak: PeakValues) -> PeakValues:
    return (peak >> BAND_SHIFT) & (BAND_COUNT - 1)


def get_peak_class(peak: PeakValues) -> PeakValues:
    return peak >> CLASS_SHIFT


def get_llr_column(peak: PeakValues) -> PeakValues:
    """Return `class * BAND_COUNT + band`, the peak's column in `Llrs` at nominal pitch."""
    return peak >> BAND_SHIFT


def decode_peaks(data: bytes | memoryview) -> Peaks:
    """View stored bytes as a fingerprint, without copying.

    Raises:
        ValueError: The length of `data` is not a multiple of `PEAK_BYTES_PER_GROUP`.
    """
    return np.frombuffer(data, np.uint16).reshape(-1, PEAKS_PER_GROUP + 1)


def unpack_peaks(peaks: Peaks, start_group: int = 0, end_group: int | None = None) -> UnpackedPeaks:
    """Unpack the non-empty entries of the groups from `start_group` up to `end_group`, clipped to the track."""
    start_group = max(0, start_group)
    end_group = len(peaks) if end_group is None else max(0, end_group)
    entries = peaks[start_group:end_group, :PEAKS_PER_GROUP]
    groups, ranks = np.nonzero(entries)
    values: IndexArray = entries[groups, ranks].astype(np.int64)
    frames = (start_group + groups) * FRAMES_PER_GROUP + get_peak_frame(values)
    return UnpackedPeaks(frames, get_peak_band(values), get_peak_class(values), ranks)


def count_peaks(peaks: Peaks) -> int:
    return int(np.count_nonzero(peaks[:, :PEAKS_PER_GROUP]))


def is_featureless(peaks: Peaks, start_frame: float, end_frame: float) -> bool:
    """Test whether the groups that cover these frames, inclusive, lack a prominent peak.

    That holds for all stationary noise, and for 2% of real music.
    """
    start_group = int(start_frame) // FRAMES_PER_GROUP
    end_group = max(0, int(end_frame)) // FRAMES_PER_GROUP + 1
    return not (unpack_peaks(peaks, start_group, end_group).classes & PROMINENT).any()


def get_group_levels(peaks: Peaks) -> NDArray[np.float64]:
    """Return each frame group's mean level in nepers, as `filterbank.compute_mean_levels` measured it."""
    return peaks[:, LEVEL_COLUMN] / LEVEL_RESOLUTION + MIN_LEVEL

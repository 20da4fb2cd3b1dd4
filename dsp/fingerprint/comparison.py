"""Comparison of two stored fingerprints, without audio."""

import numpy as np

from earmark.dsp.constants import FRAMES_PER_BLOCK, FRAMES_PER_GROUP, PEAKS_PER_GROUP, QUERY_PEAKS_PER_BLOCK
from earmark.dsp.fingerprint.peaks import get_peak_band, get_peak_frame, unpack_peaks
from earmark.dsp.types import Peaks, QueryPeaks

_BAND_STRIDE = 1 << 32  # separates the bands when a peak is encoded as one integer
_MAX_CODE = np.iinfo(np.int64).max


def convert_to_query_peaks(peaks: Peaks) -> QueryPeaks:
    """Return stored peaks as the query of a hash search, which then finds the tracks that contain the same audio."""
    entries = peaks[:, :PEAKS_PER_GROUP].astype(np.int64)
    frames = get_peak_frame(entries)
    codes = get_peak_band(entries) * FRAMES_PER_BLOCK + frames % FRAMES_PER_BLOCK
    blocks_per_group = FRAMES_PER_GROUP // FRAMES_PER_BLOCK
    query_peaks = np.zeros((len(peaks), blocks_per_group, QUERY_PEAKS_PER_BLOCK), np.int32)
    for block in range(blocks_per_group):
        is_in_block = (entries > 0) & (frames // FRAMES_PER_BLOCK == block)
        order = np.argsort(~is_in_block, axis=1, kind="stable")
        query_peaks[:, block, :PEAKS_PER_GROUP] = np.take_along_axis(codes * is_in_block, order, axis=1)
    return query_peaks.reshape(-1, QUERY_PEAKS_PER_BLOCK)


def select_exclusive_peaks(
    peaks: Peaks, other_peaks: Peaks, offset_frames: int, *, rank_count: int, tolerance_frames: int
) -> Peaks:
    """Return a copy of `peaks` that keeps only the strong peaks that `other_peaks` lacks.

    Two encodings of one recording differ in their weakest peaks, and in the frame at which a held note peaks. Neither
    makes a peak exclusive.

    Args:
        offset_frames: The frame of `other_peaks` that coincides with frame 0 of `peaks`.
        rank_count: How many peaks of each group count as strong.
        tolerance_frames: A peak of `other_peaks` this near, in the same or an adjacent band, is the same peak.
    """
    strong = unpack_peaks(peaks[:, :rank_count])
    other = unpack_peaks(other_peaks)
    other_codes = np.append(np.sort(other.bands * _BAND_STRIDE + other.frames - offset_frames), _MAX_CODE)
    own_codes = strong.bands * _BAND_STRIDE + strong.frames
    order = np.argsort(own_codes)  # a binary search for ascending values is several times faster
    codes = own_codes[order] + np.array([[-_BAND_STRIDE], [0], [_BAND_STRIDE]])
    next_codes = other_codes[np.searchsorted(other_codes, codes - tolerance_frames)]
    shared_indices = order[(next_codes <= codes + tolerance_frames).any(axis=0)]
    exclusive_peaks = peaks.copy()
    exclusive_peaks[:, rank_count:PEAKS_PER_GROUP] = 0
    exclusive_peaks[strong.frames[shared_indices] // FRAMES_PER_GROUP, strong.ranks[shared_indices]] = 0
    return exclusive_peaks

"""Hashes of peak pairs (Wang 2003). A reference stores few of them, and a query looks up many."""

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import (
    BAND_COUNT,
    FRAMES_PER_BLOCK,
    FRAMES_PER_GROUP,
    PEAK_CLASS_COUNT,
    PEAKS_PER_GROUP,
    QUERY_PEAKS_PER_BLOCK,
)
from earmark.dsp.fingerprint.peaks import (
    PROMINENT,
    STEEP_DECAY,
    STEEP_ONSET,
    get_peak_band,
    get_peak_class,
    get_peak_frame,
)
from earmark.dsp.kernels.jit import compile_kernel, register_helpers
from earmark.dsp.kernels.top_k import encode_key, insert_sorted, select_top_k
from earmark.dsp.types import FloatArray, Hashes, IndexArray, Llrs, Peaks, QueryPeaks

register_helpers(get_peak_band, get_peak_class, get_peak_frame)

# Each frame group stores these pairs of its landmarks: its peaks, ranked by how reliably a query detects them.
LANDMARK_COUNT = 9
LANDMARK_PAIRS = np.array(
    [(first, second) for second in range(LANDMARK_COUNT) for first in range(second) if first + second < LANDMARK_COUNT]
    + [(4, 5), (3, 6)]
)
MAX_PAIR_GAP_FRAMES = FRAMES_PER_GROUP - 1

# Ranks that a peak loses for each class bit that it lacks, because the position of a sustained or faint peak varies.
_MISSING_BIT_PENALTIES = {STEEP_ONSET: 8, STEEP_DECAY: 4, PROMINENT: 6}
CLASS_RANK_PENALTIES = np.array(
    [
        sum(penalty for bit, penalty in _MISSING_BIT_PENALTIES.items() if not peak_class & bit)
        for peak_class in range(PEAK_CLASS_COUNT)
    ]
)
MIN_HASH_BAND = 40  # 156 Hz, where small loudspeakers roll off
LOW_BAND_RANK_PENALTY = 20  # ranks that a peak below MIN_HASH_BAND loses
_NO_RELIABILITY = -1000  # below that of any peak

# The fields of a pair before it is hashed.
_FIRST_BAND_SHIFT = 15
_SECOND_BAND_SHIFT = 5
_HASH_MULTIPLIER = 2_654_435_761  # spreads similar pairs evenly over the high bits (Knuth 1973)


@compile_kernel
def compute_reference_hashes(peaks: Peaks) -> tuple[Hashes, NDArray[np.uint32]]:
    """Return the hashes that a track stores, and the frame of each pair's later peak."""
    hashes = np.empty(len(peaks) * len(LANDMARK_PAIRS), np.uint32)
    frames = np.empty(len(hashes), np.uint32)
    reliabilities = np.empty(LANDMARK_COUNT, np.int64)
    landmarks = np.empty(LANDMARK_COUNT, np.uint16)
    hash_count = 0
    for group in range(len(peaks)):
        _select_landmarks(peaks[group], reliabilities, landmarks)
        for pair in range(len(LANDMARK_PAIRS)):
            first = landmarks[LANDMARK_PAIRS[pair, 0]]
            second = landmarks[LANDMARK_PAIRS[pair, 1]]
            gap_frames = get_peak_frame(second) - get_peak_frame(first)
            hashes[hash_count] = _hash_pair(get_peak_band(first), get_peak_band(second), gap_frames)
            frames[hash_count] = group * FRAMES_PER_GROUP + max(get_peak_frame(first), get_peak_frame(second))
            hash_count += second > 0
    return hashes[:hash_count], frames[:hash_count]


@compile_kernel
def compute_query_hashes(
    query_peaks: QueryPeaks, depth: int, speed: float, reference_bands: IndexArray
) -> tuple[Hashes, FloatArray]:
    """Return the hashes that a reference would have stored, and the query frame of each pair's later peak.

    Args:
        query_peaks: Each block's peaks are paired with one another and with those of the preceding blocks.
        depth: The ranks of a pair sum to less than this. At most `QUERY_PEAKS_PER_BLOCK`.
        speed: The assumed playback speed.
        reference_bands: The reference band for each query band, which undoes the assumed pitch.
    """
    lookback_blocks = MAX_PAIR_GAP_FRAMES // FRAMES_PER_BLOCK + 1
    max_hash_count = len(query_peaks) * (lookback_blocks + 1) * depth * (depth + 1) // 2
    hashes = np.empty(max_hash_count, np.uint32)
    frames = np.empty(max_hash_count, np.float32)
    hash_count = 0
    for block in range(len(query_peaks)):
        for earlier_block in range(max(0, block - lookback_blocks), block + 1):
            for rank in range(depth):
                second = query_peaks[block, rank]
                second_frame = block * FRAMES_PER_BLOCK + second % FRAMES_PER_BLOCK
                second_band = reference_bands[second // FRAMES_PER_BLOCK]
                partner_count = min(depth - rank, rank if earlier_block == block else depth)
                for first in query_peaks[earlier_block, :partner_count]:
                    first_frame = earlier_block * FRAMES_PER_BLOCK + first % FRAMES_PER_BLOCK
                    gap_frames = round((second_frame - first_frame) * speed)
                    hashes[hash_count] = _hash_pair(reference_bands[first // FRAMES_PER_BLOCK], second_band, gap_frames)
                    frames[hash_count] = max(first_frame, second_frame)
                    hash_count += gap_frames <= MAX_PAIR_GAP_FRAMES and first > 0 and second > 0
    return hashes[:hash_count], frames[:hash_count]


@compile_kernel
def select_query_peaks(llrs: Llrs) -> QueryPeaks:
    """Return, for each whole frame block, the highest local maxima along frequency of the best class's LLR."""
    query_peaks = np.zeros((len(llrs) // FRAMES_PER_BLOCK, QUERY_PEAKS_PER_BLOCK), np.int32)
    keys = np.zeros((FRAMES_PER_BLOCK, BAND_COUNT), np.int32)
    best_llrs = np.empty(BAND_COUNT, np.float32)
    for block in range(len(query_peaks)):
        for frame in range(FRAMES_PER_BLOCK):
            frame_llrs = llrs[block * FRAMES_PER_BLOCK + frame]
            for band in range(BAND_COUNT):
                best_llr = frame_llrs[band]
                for peak_class in range(1, PEAK_CLASS_COUNT):
                    best_llr = max(best_llr, frame_llrs[peak_class * BAND_COUNT + band])
                best_llrs[band] = best_llr
            for band in range(MIN_HASH_BAND, BAND_COUNT - 1):
                is_local_maximum = best_llrs[band] > max(best_llrs[band - 1], best_llrs[band + 1])
                keys[frame, band] = is_local_maximum * encode_key(best_llrs[band], band * FRAMES_PER_BLOCK + frame)
        select_top_k(keys, query_peaks[block])
    return query_peaks


@compile_kernel
def _select_landmarks(entries: Peaks, reliabilities: IndexArray, landmarks: Peaks) -> None:
    """Write the most reliable peaks of one frame group to `landmarks`, padded with 0."""
    reliabilities[:] = _NO_RELIABILITY
    landmarks[:] = 0
    for rank in range(PEAKS_PER_GROUP):
        peak = entries[rank]
        band_penalty = LOW_BAND_RANK_PENALTY * (get_peak_band(peak) < MIN_HASH_BAND)
        reliability = -rank - CLASS_RANK_PENALTIES[get_peak_class(peak)] - band_penalty
        if peak and reliability > reliabilities[-1]:
            insert_sorted(reliabilities, landmarks, reliability, peak)


@compile_kernel
def _hash_pair(first_band: int, second_band: int, gap_frames: int) -> np.uint32:
    """Return a multiplicative hash that does not depend on the order of the two peaks."""
    if gap_frames < 0 or (gap_frames == 0 and second_band < first_band):
        first_band, second_band = second_band, first_band
        gap_frames = -gap_frames
    pair = first_band << _FIRST_BAND_SHIFT | second_band << _SECOND_BAND_SHIFT | gap_frames
    return np.uint32(pair * _HASH_MULTIPLIER)

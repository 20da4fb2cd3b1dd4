"""The histogram of time offsets between matching hashes, whose peaks are candidate alignments (Wang 2003)."""

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.fingerprint.hash_table import MAX_SEGMENT_FRAMES, Offsets
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.kernels.top_k import insert_sorted
from earmark.dsp.types import IndexArray

_Bitmap = NDArray[np.uint8]


@compile_kernel
def find_offset_peaks(offsets: Offsets, max_count: int) -> tuple[IndexArray, Offsets]:
    """Return the vote counts and offsets of the highest local maxima, as `(max_count,)` each, padded with 0.

    A maximum needs two votes. Its count includes those of its larger neighbor: query frames fall between reference
    frames, so a true offset shares its votes with one. Few offsets get a second vote, so first votes go to a bitmap
    and only the repeats are sorted.
    """
    first_votes = np.zeros(MAX_SEGMENT_FRAMES // 8 + 1, np.uint8)
    repeats = np.empty(len(offsets) + 1, np.uint32)
    repeat_count = 0
    for vote in offsets:
        repeats[np.uint64(repeat_count)] = vote
        repeat_count += _get_bit(first_votes, vote)
        first_votes[vote >> 3] |= 1 << (vote & 7)
    repeats = np.sort(repeats[:repeat_count])

    peak_counts = np.zeros(max_count, np.int64)
    peak_offsets = np.zeros(max_count, np.uint32)
    run_start = 0
    while run_start < repeat_count:
        offset = int(np.int64(repeats[run_start]))
        vote_count = _count_votes(offset, first_votes, repeats, run_start, 1)
        run_end = run_start + vote_count - 1
        left_count = _count_votes(offset - 1, first_votes, repeats, run_start - 1, -1)
        right_count = _count_votes(offset + 1, first_votes, repeats, run_end, 1)
        total_count = vote_count + max(left_count, right_count)
        if left_count < vote_count >= right_count and total_count > peak_counts[-1]:
            insert_sorted(peak_counts, peak_offsets, total_count, offset)
        run_start = run_end
    return peak_counts, peak_offsets


@compile_kernel
def _count_votes(offset: int, first_votes: _Bitmap, repeats: Offsets, index: int, direction: int) -> int:
    """Count the votes for `offset`, whose repeats, if any, run from `index` in `direction`."""
    vote_count = _get_bit(first_votes, offset)
    while 0 <= index < len(repeats) and repeats[index] == offset:
        vote_count += 1
        index += direction
    return vote_count


@compile_kernel
def _get_bit(bitmap: _Bitmap, index: int) -> int:
    return int(np.int64(bitmap[index >> 3] >> (index & 7) & 1))

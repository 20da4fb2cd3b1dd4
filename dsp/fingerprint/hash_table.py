"""An immutable inverted index from pair hashes to frames, packed into one array.

To build one: `allocate_table`, `count_postings` for all hashes, `compute_bucket_offsets`, `insert_postings` for the
same hashes, and `sort_buckets`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.kernels.intrinsics import prefetch
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.types import Hashes, IndexArray

HASH_BITS = 32
FRAME_BITS = 22
TAG_BITS = 10
MAX_SEGMENT_FRAMES = 1 << FRAME_BITS  # 74 hours

MAX_MEAN_BUCKET_SIZE = 24  # postings; the mean lies between half of this and this: one or two cache lines
SCAN_WIDTH = 32  # postings that are compared at once; a table ends with as much padding
_PREFETCH_DISTANCE = 16  # buckets that are being loaded from memory at any time
_PREFETCH_LINE_COUNT = 3  # cache lines that SCAN_WIDTH postings can touch

HashTable = NDArray[np.uint32]
"""The number of hash bits that select a bucket; the start of each bucket and the end of the last; the postings.

A posting holds a tag, which is the next `TAG_BITS` of the hash, above a frame.
"""

Offsets = NDArray[np.uint32]
"""Votes: a frame of the table minus a frame of the query, modulo `MAX_SEGMENT_FRAMES`."""


class HashSegment(NamedTuple):
    """A hash table over consecutive tracks that share one frame axis."""

    table: HashTable
    track_keys: Sequence[int]
    start_frames: Sequence[int]  # of each track on that axis, ascending


def allocate_table(posting_count: int) -> HashTable:
    """Return an empty table with room for `posting_count` postings."""
    bucket_bits = (posting_count // MAX_MEAN_BUCKET_SIZE).bit_length()
    table = np.zeros(2 + (1 << bucket_bits) + posting_count + SCAN_WIDTH, np.uint32)
    table[0] = bucket_bits
    return table


@compile_kernel
def count_postings(table: HashTable, hashes: Hashes) -> None:
    """Add `hashes` to the sizes of their buckets."""
    for pair_hash in hashes:
        table[1 + _get_bucket(table[0], pair_hash)] += 1


def compute_bucket_offsets(table: HashTable) -> None:
    """Replace each bucket's size by its end. `insert_postings` moves that pointer back to the bucket's start."""
    directory = table[1 : 2 + (1 << int(table[0]))]
    directory[:] = 1 + len(directory) + np.cumsum(directory)


@compile_kernel
def insert_postings(table: HashTable, hashes: Hashes, frames: NDArray[np.uint32]) -> None:
    """Insert `hashes`, which `count_postings` has counted, with their `frames` below `MAX_SEGMENT_FRAMES`."""
    for index, pair_hash in enumerate(hashes):
        pointer = 1 + _get_bucket(table[0], pair_hash)
        table[pointer] -= 1
        table[table[pointer]] = _get_tag(table[0], pair_hash) << FRAME_BITS | frames[index]


@compile_kernel
def sort_buckets(table: HashTable) -> None:
    """Sort each bucket, which makes the postings of one hash adjacent."""
    for bucket in range(1 << table[0]):
        table[table[1 + bucket] : table[2 + bucket]].sort()


@compile_kernel
def look_up_offsets(table: HashTable, hashes: Hashes, frames: IndexArray, max_postings_per_hash: int) -> Offsets:
    """Return one vote for each posting of each hash, given the query frame of each hash.

    A hash with more than `max_postings_per_hash` postings is too common to be informative, and is skipped. Each loop
    does one step for all hashes, so that many cache misses overlap.
    """
    bucket_bits = table[0]
    starts = np.empty(len(hashes), np.uint32)
    sizes = np.empty(len(hashes), np.uint32)
    for index in range(len(hashes)):
        pointer = np.uint64(1 + _get_bucket(bucket_bits, hashes[index]))
        starts[index] = table[pointer]
        sizes[index] = table[pointer + np.uint64(1)] - table[pointer]

    for index in range(len(hashes)):
        upcoming_start = np.int64(starts[min(index + _PREFETCH_DISTANCE, len(hashes) - 1)])
        for line in range(_PREFETCH_LINE_COUNT):
            prefetch(table, upcoming_start + line * (SCAN_WIDTH - 1) // (_PREFETCH_LINE_COUNT - 1))
        tag = _get_tag(bucket_bits, hashes[index])
        lower_count, match_count = _scan_bucket(table, starts[index], sizes[index], tag)
        starts[index] += lower_count
        sizes[index] = match_count * (match_count <= max_postings_per_hash)

    offsets = np.empty(sizes.sum(), np.uint32)
    offset_count = np.uint64(0)
    for index in range(len(hashes)):
        for posting in range(np.uint64(sizes[index])):
            # The mask removes the tag too.
            offset = (table[starts[index] + posting] - frames[index]) & (MAX_SEGMENT_FRAMES - 1)
            offsets[offset_count + posting] = offset
        offset_count += sizes[index]
    return offsets


@compile_kernel
def _scan_bucket(table: HashTable, start: int, size: int, tag: int) -> tuple[np.int32, np.int32]:
    """Count a bucket's postings with a tag below `tag`, and those with `tag`."""
    lower_count = np.int32(0)
    match_count = np.int32(0)
    for chunk_start in range(0, size, SCAN_WIDTH):
        for lane in range(SCAN_WIDTH):
            posting_tag = np.int32(table[np.uint64(start + chunk_start + lane)] >> FRAME_BITS)
            is_in_bucket = np.int32(lane) < np.int32(size - chunk_start)
            lower_count = np.int32(lower_count + (is_in_bucket & (posting_tag < np.int32(tag))))
            match_count = np.int32(match_count + (is_in_bucket & (posting_tag == np.int32(tag))))
    return lower_count, match_count


@compile_kernel
def _get_bucket(bucket_bits: int, pair_hash: int) -> int:
    return int(np.int64(pair_hash) >> (HASH_BITS - bucket_bits))


@compile_kernel
def _get_tag(bucket_bits: int, pair_hash: int) -> int:
    return int(np.int64(pair_hash) >> (HASH_BITS - TAG_BITS - bucket_bits) & ((1 << TAG_BITS) - 1))

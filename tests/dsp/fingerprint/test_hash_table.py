from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earmark.dsp.fingerprint.hash_table import (
    MAX_SEGMENT_FRAMES,
    allocate_table,
    compute_bucket_offsets,
    count_postings,
    insert_postings,
    look_up_offsets,
    sort_buckets,
)


def build_table(hashes, frames):
    table = allocate_table(len(hashes))
    count_postings(table, hashes)
    compute_bucket_offsets(table)
    insert_postings(table, hashes, frames)
    sort_buckets(table)
    return table


@given(st.integers(0, 2**32 - 1), st.integers(1, 3000))
def test_lookup_returns_one_vote_for_each_posting_of_a_query_hash(seed, posting_count):
    rng = np.random.default_rng(seed)
    hashes = rng.integers(64, size=posting_count, dtype=np.uint32) << 22
    frames = rng.integers(100, 1000, posting_count, np.uint32)
    query_hashes = np.uint32([hashes[0], 5 << 22])
    query_frames = np.array([7, 9])

    offsets = look_up_offsets(build_table(hashes, frames), query_hashes, query_frames, posting_count)

    assert Counter(offsets) == Counter(
        frame - query_frame
        for query_hash, query_frame in zip(query_hashes, query_frames, strict=True)
        for frame in frames[hashes == query_hash]
    )


def test_lookup_skips_a_hash_with_too_many_postings():
    table = build_table(np.uint32([1, 1, 1, 2, 2]) << 22, np.uint32([10, 20, 30, 40, 50]))
    assert look_up_offsets(table, np.uint32([1, 2]) << 22, np.array([0, 0]), 2).tolist() == [40, 50]


def test_lookup_wraps_negative_offsets():
    table = build_table(np.uint32([1 << 22]), np.uint32([3]))
    assert look_up_offsets(table, np.uint32([1 << 22]), np.array([5]), 1).tolist() == [MAX_SEGMENT_FRAMES - 2]

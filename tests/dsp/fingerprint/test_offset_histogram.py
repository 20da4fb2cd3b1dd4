import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earmark.dsp.fingerprint.hash_table import MAX_SEGMENT_FRAMES
from earmark.dsp.fingerprint.offset_histogram import find_offset_peaks


def test_adjacent_offsets_pool_their_votes():
    vote_counts, offsets = find_offset_peaks(np.uint32([9, 50, 50, 50, 10, 9, 10, 10, 700, 0, 0, 1]), 4)
    assert list(zip(vote_counts, offsets, strict=True)) == [(5, 10), (3, 0), (3, 50), (0, 0)]


@given(st.lists(st.integers(0, 29), max_size=80), st.sampled_from([0, MAX_SEGMENT_FRAMES - 30]))
def test_offset_peaks_match_a_dense_histogram(votes, base_offset):
    histogram = np.pad(np.bincount(np.int64(votes), minlength=30), 1)
    left, center, right = histogram[:-2], histogram[1:-1], histogram[2:]
    totals = (center + np.maximum(left, right)) * ((center >= 2) & (left < center) & (center >= right))
    expected_offsets = np.argsort(-totals, kind="stable")[:4]

    vote_counts, offsets = find_offset_peaks(np.uint32(votes) + np.uint32(base_offset), 4)

    assert vote_counts.tolist() == totals[expected_offsets].tolist()
    assert offsets.tolist() == ((base_offset + expected_offsets) * (vote_counts > 0)).tolist()

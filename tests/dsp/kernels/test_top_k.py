import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from earmark.dsp.kernels.top_k import PARTITION_COUNT, encode_key, insert_sorted, select_top_k


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.01, 0.1, 1]), st.sampled_from([1, 50, 100_000]))
def test_select_top_k_matches_stable_sort(seed, included_fraction, distinct_score_count):
    rng = np.random.default_rng(seed)
    scores = np.float32(rng.integers(distinct_score_count, size=8 * PARTITION_COUNT) / 1024 - 50)
    scores[rng.random(len(scores)) >= included_fraction] = -np.inf
    keys = np.int32([encode_key(score, index) if score > -np.inf else 0 for index, score in enumerate(scores)])
    indices = np.ones(40, np.int32)

    select_top_k(keys.reshape(4, -1), indices)

    expected = np.argsort(-scores, kind="stable")[:40]
    assert_array_equal(indices, expected * (scores[expected] > -np.inf))


def test_insert_sorted_follows_equal_scores_and_drops_the_last_item():
    scores = np.array([9, 5, 3, 1])
    items = np.array([10, 11, 12, 13])

    insert_sorted(scores, items, 5, 99)

    assert scores.tolist() == [9, 5, 5, 3]
    assert items.tolist() == [10, 11, 99, 12]

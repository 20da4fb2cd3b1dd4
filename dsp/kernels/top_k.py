"""Selection of the k best items."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.kernels.jit import compile_inline, compile_kernel

SortKeys = NDArray[np.int32]
"""A quantized score above `INDEX_BITS` bits of index, so that no two keys are equal. 0 marks an excluded item."""

INDEX_BITS = 13
_INDEX_MASK = (1 << INDEX_BITS) - 1
MAX_SCORE = 63  # larger magnitudes are clipped, so that a key fits 31 bits
SCORE_RESOLUTION = 2048  # quantization steps per unit of score
PARTITION_COUNT = 128  # the maxima of this many partitions bound the k-th largest key from below


@compile_kernel
def insert_sorted(scores: NDArray[Any], items: NDArray[Any], score: Any, item: Any) -> None:
    """Insert `item` into `items`, which are ordered by descending `scores`. The last entry is dropped."""
    index = len(scores) - 1
    while index and scores[index - 1] < score:
        scores[index] = scores[index - 1]
        items[index] = items[index - 1]
        index -= 1
    scores[index] = score
    items[index] = item


@compile_inline
def encode_key(score: np.float32, index: int) -> np.int32:
    """Return a positive key that orders by `score`, and among equal scores prefers the lower `index`."""
    limit = np.float32(MAX_SCORE)
    clipped_score = min(max(score, -limit), limit)
    quantized_score = np.int32((clipped_score + limit + np.float32(1)) * np.float32(SCORE_RESOLUTION))
    return np.int32(np.int32(quantized_score << INDEX_BITS) - np.int32(index))


@compile_kernel
def select_top_k(keys: SortKeys, indices: NDArray[Any]) -> None:
    """Write the indices that are encoded in the largest keys to `indices`, in descending order of key.

    A sort would spend its time on mispredicted branches. Instead, the partition maxima give a threshold, and the few
    keys that reach it are ranked by counting.

    Args:
        keys: `(rows, a multiple of PARTITION_COUNT)`.
        indices: `(k,)`, padded with 0 if fewer than k keys are positive.
    """
    column_maxima = keys[0].copy()
    for row in range(1, len(keys)):
        _update_maxima(column_maxima, keys[row])
    partition_maxima = np.zeros(PARTITION_COUNT, np.int32)
    for start in range(0, len(column_maxima), PARTITION_COUNT):
        _update_maxima(partition_maxima, column_maxima[start : start + PARTITION_COUNT])

    threshold = np.int32(1)
    for maximum in partition_maxima:
        if maximum and _count_greater(maximum, partition_maxima) == len(indices) - 1:
            threshold = maximum

    candidates = _filter_keys(keys, column_maxima, threshold)
    indices[:] = 0
    for key in candidates:
        rank = _count_greater(key, candidates)
        if rank < len(indices):
            indices[rank] = -key & _INDEX_MASK


@compile_inline
def _update_maxima(maxima: SortKeys, keys: SortKeys) -> None:
    for index in range(len(maxima)):
        maxima[index] = max(maxima[index], keys[index])


@compile_inline
def _count_greater(key: np.int32, keys: SortKeys) -> np.int32:
    greater_count = np.int32(0)
    for index in range(len(keys)):
        greater_count = np.int32(greater_count + (keys[index] > key))
    return greater_count


@compile_inline
def _filter_keys(keys: SortKeys, column_maxima: SortKeys, threshold: np.int32) -> SortKeys:
    """Return the keys that reach `threshold`. Without branches: always store, and advance only on a hit."""
    columns = np.empty(len(column_maxima) + 1, np.uint32)
    column_count = np.uint64(0)
    for column in range(len(column_maxima)):
        columns[column_count] = column
        column_count += np.uint64(column_maxima[column] >= threshold)

    selected_keys = np.empty(keys.size + 1, np.int32)
    selected_count = np.uint64(0)
    for column in columns[:column_count]:
        for row in range(len(keys)):
            selected_keys[selected_count] = keys[row, column]
            selected_count += np.uint64(keys[row, column] >= threshold)
    return selected_keys[:selected_count]

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from earmark.dsp.constants import BAND_COUNT, FRAMES_PER_BLOCK, PEAK_CLASS_COUNT, QUERY_PEAKS_PER_BLOCK
from earmark.dsp.likelihood.sparse_map import LLRS_BY_RANK, NEIGHBOR_WEIGHT, SparseLikelihoodMap


def test_sparse_map_spreads_each_peak_over_its_neighbors_in_every_class():
    query_peaks = np.zeros((2, QUERY_PEAKS_PER_BLOCK), np.int32)
    query_peaks[0, 0] = 100 * FRAMES_PER_BLOCK + 3
    query_peaks[1, 5] = (BAND_COUNT - 1) * FRAMES_PER_BLOCK + 3  # its patch is cut off at both edges
    profile = [NEIGHBOR_WEIGHT, 1, NEIGHBOR_WEIGHT]
    patch = np.outer(profile, profile)
    expected = np.zeros((8, BAND_COUNT))
    expected[2:5, 99:102] = LLRS_BY_RANK[0] * patch
    expected[-2:, -2:] = LLRS_BY_RANK[5] * patch[:2, :2]

    likelihood = SparseLikelihoodMap(query_peaks)

    assert (likelihood.start_frame, likelihood.end_frame) == (0, 8)
    assert_allclose(likelihood.get_llrs(1), np.tile(expected[1:], PEAK_CLASS_COUNT), rtol=1e-6)
    assert_array_equal(likelihood.get_frame_biases(1), np.zeros(7))
    assert_array_equal(likelihood.get_query_peaks(4), query_peaks[1:])

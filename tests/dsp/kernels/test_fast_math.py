import numpy as np
import pytest
from numpy.testing import assert_allclose

from earmark.dsp.kernels.fast_math import approximate_log, approximate_log_coarse, clip_symmetric, compute_power


@pytest.mark.parametrize(("function", "tolerance"), [(approximate_log, 1e-5), (approximate_log_coarse, 0.0055)])
def test_approximate_logarithm_matches_numpy(function, tolerance):
    values = np.geomspace(1e-12, 1e12, 5000, dtype=np.float32)
    assert_allclose([function(value) for value in values], np.log(values, dtype=np.float64), rtol=0, atol=tolerance)


@pytest.mark.parametrize("value", [-5, 0.5, 5])
def test_clip_symmetric_matches_numpy(value):
    assert clip_symmetric(np.float32(value), 3) == np.clip(value, -3, 3)


def test_power_is_squared_magnitude():
    assert compute_power(np.complex64(3 - 4j)) == 25

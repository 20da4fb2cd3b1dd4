import numpy as np
import pytest
from numpy.testing import assert_allclose

from earmark.dsp.constants import WINDOW_LENGTH
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from earmark.dsp.localization.gcc_phat import GccPhat, compute_steering_vector
from tests.support.planar import generate_planar_noise, unpack_vectors

TDOAS = np.float32([0, -2.25, 7.5, 1])
UNIT_WEIGHTS = np.ones(USED_BIN_COUNT, np.float32)


def test_steering_vector_is_the_normalized_spectrum_of_delayed_impulses():
    impulses = np.eye(WINDOW_LENGTH)[[0, 3, -2]]
    expected = np.fft.rfft(impulses)[:, :USED_BIN_COUNT].T / np.sqrt(3)

    assert_allclose(unpack_vectors(compute_steering_vector(np.float32([0, 3, -2]))), expected, atol=1e-5)


def test_gcc_phat_finds_fractional_tdoas_in_noise():
    estimator = GccPhat(4, forgetting_factor=0)

    estimator.add_frame(compute_steering_vector(TDOAS) + 0.3 * generate_planar_noise(4), UNIT_WEIGHTS)

    assert_allclose(estimator.estimate_tdoas().tdoas, TDOAS, atol=0.25)


def test_coherence_is_one_for_a_plane_wave_and_near_zero_for_noise():
    estimator = GccPhat(4, forgetting_factor=0)

    estimator.add_frame(compute_steering_vector(TDOAS), UNIT_WEIGHTS)
    assert estimator.estimate_tdoas().coherence == pytest.approx(1, abs=0.02)
    estimator.add_frame(generate_planar_noise(4), UNIT_WEIGHTS)
    assert estimator.estimate_tdoas().coherence < 0.05


@pytest.mark.parametrize(("forgetting_factor", "expected_tdoas"), [(0, -TDOAS), (0.6, TDOAS)])
def test_forgetting_factor_decides_whether_a_weak_frame_overrides_the_past(forgetting_factor, expected_tdoas):
    estimator = GccPhat(4, forgetting_factor)
    estimator.add_frame(compute_steering_vector(TDOAS), UNIT_WEIGHTS)
    estimator.estimate_tdoas()

    estimator.add_frame(compute_steering_vector(-TDOAS), 0.1 * UNIT_WEIGHTS)

    assert_allclose(estimator.estimate_tdoas().tdoas, expected_tdoas)

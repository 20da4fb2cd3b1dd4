import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from earmark.dsp.echo.ctf_filter import MODEL_ERROR_RATIO, TAP_LAGS, CtfFilter, compute_bin_weights
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from tests.support.planar import generate_complex_noise, generate_planar_noise, pack_vectors, unpack_vectors

TAP_COUNT = len(TAP_LAGS[0])


def compute_echo(coefficients, regressors):
    return (coefficients * unpack_vectors(regressors)).sum(axis=1, keepdims=True)


def fit_filter(ctf_filter, coefficients):
    weights = np.full(USED_BIN_COUNT, 1e4, np.float32)
    for seed in range(1, 60):
        regressors = generate_planar_noise(TAP_COUNT, seed)
        ctf_filter.add_frame(regressors, pack_vectors(compute_echo(coefficients, regressors)), weights)
    ctf_filter.update_coefficients()


def test_filter_identifies_each_echo_path_after_forgetting_the_previous_one():
    ctf_filter = CtfFilter(1, 1, np.ones(USED_BIN_COUNT, np.float32))
    held_out = generate_planar_noise(TAP_COUNT, seed=0)

    for seed in (100, 101):
        coefficients = generate_complex_noise(USED_BIN_COUNT, TAP_COUNT, seed=seed)
        ctf_filter.decay_statistics(0)
        fit_filter(ctf_filter, coefficients)

        echo = unpack_vectors(ctf_filter.predict_echo(held_out))
        assert_allclose(echo, compute_echo(coefficients, held_out), atol=0.05)


def test_bin_weights_are_the_reciprocal_of_the_smoothed_residual_power():
    microphone = generate_planar_noise(3, seed=0)
    echo = generate_planar_noise(3, seed=1)
    residual_power = ndimage.uniform_filter1d(np.square(microphone - echo).sum(axis=(0, 1)), 5)
    expected = 3 / (residual_power + MODEL_ERROR_RATIO * np.square(echo).sum(axis=(0, 1)))
    expected[[0, 1, -2, -1]] = 0

    assert_allclose(compute_bin_weights(microphone, echo), expected, rtol=1e-4)

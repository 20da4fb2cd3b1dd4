import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.kernels import hermitian
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from tests.support.planar import (
    generate_complex_noise,
    generate_covariances,
    generate_planar_noise,
    pack_matrices,
    unpack_vectors,
)

parametrize_size = pytest.mark.parametrize("size", [1, 2, 5])


def factorize_matrix(packed):
    factor = np.empty_like(packed)
    hermitian.factorize_cholesky(packed, factor)
    return factor


def test_convert_to_planar_drops_the_nyquist_bin():
    spectrum = generate_complex_noise(3, BIN_COUNT)

    assert_array_equal(unpack_vectors(hermitian.convert_to_planar(spectrum)), spectrum[:, :-1].T)


@parametrize_size
def test_outer_product_trace_and_norm_match_numpy(size):
    planar = generate_planar_noise(size)
    vectors = unpack_vectors(planar)

    outer_product = hermitian.compute_outer_product(planar)

    assert_allclose(outer_product, pack_matrices(vectors[:, :, None] * vectors.conj()[:, None]), atol=1e-5)
    expected_norms = np.linalg.norm(vectors, axis=1) ** 2
    assert_allclose(hermitian.compute_trace(outer_product), expected_norms, rtol=1e-5)
    assert_allclose(hermitian.compute_squared_norm(planar), expected_norms, rtol=1e-5)


def test_accumulate_weighted_matches_numpy():
    target = pack_matrices(generate_covariances(3, seed=1))
    term = pack_matrices(generate_covariances(3, seed=2))
    target_weight, weight = np.random.default_rng(0).random((2, USED_BIN_COUNT), np.float32)
    expected = target_weight * target + weight * term

    hermitian.accumulate_weighted(target, target_weight, term, weight)

    assert_allclose(target, expected, atol=1e-6)


@parametrize_size
def test_whiten_and_solve_match_numpy(size):
    matrices = generate_covariances(size, seed=1)
    planar = generate_planar_noise(size)
    columns = unpack_vectors(planar)[..., None]

    factor = factorize_matrix(pack_matrices(matrices))

    expected_whitened = np.linalg.solve(np.linalg.cholesky(matrices), columns)[..., 0]
    expected_solution = np.linalg.solve(matrices, columns)[..., 0]
    assert_allclose(unpack_vectors(hermitian.whiten_vector(factor, planar)), expected_whitened, rtol=1e-3, atol=1e-3)
    assert_allclose(unpack_vectors(hermitian.solve_cholesky(factor, planar)), expected_solution, rtol=1e-3, atol=1e-2)


@parametrize_size
def test_multiply_first_row_matches_numpy(size):
    matrices = generate_covariances(size, seed=1)
    planar = generate_planar_noise(size)

    product = hermitian.multiply_first_row(pack_matrices(matrices), planar)

    assert_allclose(unpack_vectors(product), (matrices[:, 0] * unpack_vectors(planar)).sum(axis=1), atol=1e-5)


def test_factorize_cholesky_works_in_place():
    packed = pack_matrices(generate_covariances(4))
    expected = factorize_matrix(packed)

    hermitian.factorize_cholesky(packed, packed)

    assert_allclose(packed, expected, atol=1e-6)


@pytest.mark.parametrize("gain", [0, 1], ids=["zero", "rank-one"])
def test_factorize_cholesky_is_finite_for_singular_matrices(gain):
    assert np.isfinite(factorize_matrix(gain * hermitian.compute_outer_product(generate_planar_noise(4)))).all()

import numpy as np
from numpy.testing import assert_allclose

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT, MASK_BAND_WIDTHS
from earmark.dsp.separation.wiener import spatial_covariance
from tests.support.planar import generate_complex_noise, generate_covariances, pack_matrices, unpack_vectors

SPECTRUM = generate_complex_noise(3, BIN_COUNT)
COVARIANCES = np.stack([generate_covariances(3, seed) for seed in (1, 2)])
MASKS = np.random.default_rng(0).uniform(0.1, 1, (2, MASK_BAND_COUNT)).astype(np.float32)
BIN_MASKS = np.repeat(MASKS, MASK_BAND_WIDTHS, axis=1)


def pack_covariances(covariances):
    return np.stack([pack_matrices(matrices) for matrices in covariances])


def test_normalize_spectrum_matches_numpy():
    observation, norms, reference_powers = spatial_covariance.normalize_spectrum(SPECTRUM)

    assert_allclose(norms, np.linalg.norm(SPECTRUM[:, :-1], axis=0), rtol=1e-5)
    assert_allclose(unpack_vectors(observation * norms), SPECTRUM[:, :-1].T, atol=1e-5)
    assert_allclose(reference_powers, np.abs(SPECTRUM[0, :-1]) ** 2, rtol=1e-5)


def test_factorize_covariances_normalizes_the_trace():
    packed = pack_covariances(7 * COVARIANCES)

    spatial_covariance.factorize_covariances(packed, np.empty_like(packed))

    assert_allclose(packed, pack_covariances(COVARIANCES), atol=1e-6)


def test_wiener_filter_matches_numpy():
    observation, norms, _ = spatial_covariance.normalize_spectrum(SPECTRUM)
    variances = BIN_MASKS / (COVARIANCES[..., 0, 0].real + spatial_covariance.REFERENCE_POWER_OFFSET)
    source_covariances = variances[..., None, None] * COVARIANCES
    expected = source_covariances @ np.linalg.solve(source_covariances.sum(axis=0), SPECTRUM[:, :-1].T[..., None])
    separated = np.zeros((2, BIN_COUNT), np.complex64)

    images = spatial_covariance.apply_wiener_filter(observation, norms, pack_covariances(COVARIANCES), MASKS)
    spatial_covariance.write_complex_images(images, separated)

    assert_allclose(separated[:, :-1], expected[..., 0, 0], atol=1e-3)


def test_covariance_update_matches_numpy():
    observation, _, _ = spatial_covariance.normalize_spectrum(SPECTRUM)
    vectors = unpack_vectors(observation)
    packed = pack_covariances(COVARIANCES)
    frame_counts = np.full((2, USED_BIN_COUNT), 10, np.float32)
    quadratic_forms = np.full((2, USED_BIN_COUNT), 2, np.float32)
    expected_counts = spatial_covariance.FORGETTING_FACTOR * frame_counts + BIN_MASKS
    step_sizes = (BIN_MASKS / expected_counts)[..., None, None]
    expected = (1 - step_sizes) * COVARIANCES + step_sizes * 3 / 2 * vectors[:, :, None] * vectors.conj()[:, None]

    spatial_covariance.update_covariances(observation, MASKS, quadratic_forms, packed, frame_counts)

    assert_allclose(frame_counts, expected_counts, rtol=1e-5)
    assert_allclose(packed, pack_covariances(expected), atol=1e-5)

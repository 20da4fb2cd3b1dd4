import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from earmark.dsp.localization.gcc_phat import compute_steering_vector
from earmark.dsp.separation.band_pooling import BANDS_PER_GROUP, MASK_BAND_COUNT, average_into_bands
from earmark.dsp.separation.wiener import mask_features, spatial_covariance
from tests.support.planar import generate_complex_noise, generate_covariances, pack_matrices, unpack_vectors

UNIT_MAGNITUDES = np.ones(MASK_BAND_COUNT, np.float32)


@pytest.fixture
def features():
    return np.zeros((2, mask_features.MASK_FEATURE_COUNT, MASK_BAND_COUNT), np.float32)


def create_constant_masks(first_mask):
    return np.float32([[first_mask], [1 - first_mask]]).repeat(MASK_BAND_COUNT, axis=1)


def test_context_means_match_scipy():
    values, magnitudes = np.random.default_rng(0).uniform(0.1, 1, (2, MASK_BAND_COUNT)).astype(np.float32)
    maps = np.empty((3, MASK_BAND_COUNT), np.float32)

    mask_features.write_context_means(values, magnitudes, maps)

    narrow_means = ndimage.uniform_filter1d(values * magnitudes, 5) / ndimage.uniform_filter1d(magnitudes, 5)
    assert_allclose(maps[0], 2 * np.pad(narrow_means[2:-2], 2, "edge"), atol=1e-5)
    group_means = np.average(values.reshape(-1, BANDS_PER_GROUP), 1, magnitudes.reshape(-1, BANDS_PER_GROUP))
    for context, width in zip(maps[1:], (3, 21), strict=True):
        sums = np.convolve(group_means, np.ones(width), "same")
        counts = np.convolve(np.ones_like(group_means), np.ones(width), "same")
        assert_allclose(context, 2 * np.repeat(sums / counts, BANDS_PER_GROUP), atol=1e-5)


def test_spatial_likelihood_matches_numpy(features):
    observation, _, _ = spatial_covariance.normalize_spectrum(generate_complex_noise(3, BIN_COUNT))
    vectors = unpack_vectors(observation)
    covariances = np.stack([generate_covariances(3, seed) for seed in (1, 2)])
    packed = np.stack([pack_matrices(matrices) for matrices in covariances])
    factors = np.empty_like(packed)
    spatial_covariance.factorize_covariances(packed, factors)

    quadratic_forms = mask_features.write_spatial_likelihood_features(observation, factors, UNIT_MAGNITUDES, features)

    expected_forms = np.einsum("bi,sbij,bj->sb", vectors.conj(), np.linalg.inv(covariances), vectors).real
    assert_allclose(quadratic_forms, expected_forms, rtol=1e-3)
    log_likelihoods = -3 * np.log(expected_forms) - np.linalg.slogdet(covariances).logabsdet
    expected_maps = [0.3 * average_into_bands(np.float32(row)) for row in log_likelihoods]
    assert_allclose(features[:, mask_features.SPATIAL_LOG_LIKELIHOOD], expected_maps, atol=0.02)


def test_steered_response_favors_the_source_with_the_observed_tdoas(features):
    steering_vectors = np.stack([compute_steering_vector(np.float32(tdoas)) for tdoas in ([0, 1], [0, -0.5])])

    mask_features.write_steered_response_features(steering_vectors[1], steering_vectors, UNIT_MAGNITUDES, features)

    log_odds = features[:, mask_features.STEERED_RESPONSE_POSTERIOR, 100:]
    assert log_odds[0].max() < 0 < log_odds[1].min()


def test_echo_features_are_written_for_all_sources_and_cleared(features):
    mask_features.write_echo_features(np.full(USED_BIN_COUNT, 9, np.float32), UNIT_MAGNITUDES, features)

    assert_allclose(features[:, mask_features.ECHO_LEVEL], 0.3 * np.log(10), atol=0.005)
    assert_allclose(features[:, mask_features.ECHO_FLAG], 1)
    assert_allclose(features[:, mask_features.ECHO_LEVEL_CONTEXT], 0.6 * np.log(10), atol=0.005)
    mask_features.clear_echo_features(features)
    assert not features.any()


def test_history_features_hold_the_previous_frame_and_its_running_mean(features):
    history = np.zeros((2, mask_features.HISTORY_ROW_COUNT, MASK_BAND_COUNT), np.float32)
    mask_features.update_history(create_constant_masks(0.75), 2 * UNIT_MAGNITUDES, history)

    mask_features.write_history_features(history, UNIT_MAGNITUDES, features)

    assert_allclose(features[0, mask_features.PREVIOUS_MASK_CONTEXT], 2 * 0.75, atol=1e-5)
    assert_allclose(features[0, mask_features.MEAN_MASK_CONTEXT], 2 * 0.75 / 48, atol=1e-5)
    assert_allclose(features[0, mask_features.PREVIOUS_LEVEL], 0.3 * np.log(3), atol=0.005)
    assert_allclose(features[0, mask_features.MEAN_LEVEL], 0.3 * np.log(3 / 48), atol=0.005)


def test_agreement_is_negative_where_the_posterior_opposes_the_mask(features):
    history = np.zeros((2, mask_features.HISTORY_ROW_COUNT, MASK_BAND_COUNT), np.float32)

    for first_mask in [0.1, 0.9] * 100:
        features[:, mask_features.SPATIAL_POSTERIOR + 1] = 2 * first_mask
        mask_features.write_agreement_features(create_constant_masks(first_mask), history, UNIT_MAGNITUDES, features)

    assert features[1, mask_features.AGREEMENT_CONTEXT].max() < 0 < features[0, mask_features.AGREEMENT_CONTEXT].min()

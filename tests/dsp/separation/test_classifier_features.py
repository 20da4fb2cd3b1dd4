import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.separation import classifier_features
from earmark.dsp.separation.band_pooling import MASK_BAND_WIDTHS, compute_band_powers
from earmark.dsp.separation.classifier_features import ClassifierFeatureExtractor
from tests.support.planar import generate_complex_noise

SPECTRA = generate_complex_noise(12, BIN_COUNT)


def extract_features(spectra):
    return ClassifierFeatureExtractor().extract_features(spectra)


def clip_and_scale(values):
    return 0.3 * np.clip(values, -10, 10)


def normalize_by_band_power(bin_values):
    """Pool `(frames, BIN_COUNT - 1)` values that belong to the last frames of `SPECTRA`."""
    sums = np.add.reduceat(bin_values, np.cumsum(MASK_BAND_WIDTHS) - MASK_BAND_WIDTHS, axis=1)
    return sums / compute_band_powers(SPECTRA)[-len(sums) :]


def test_level_features_match_numpy():
    levels = np.log(compute_band_powers(SPECTRA))
    mean_levels = np.cumsum(levels, axis=0) / np.arange(1, len(levels) + 1)[:, None]
    expected = [
        2 * clip_and_scale(np.diff(levels, axis=0, prepend=levels[:1])),
        1.5 * clip_and_scale(levels - mean_levels),
        clip_and_scale(levels - mean_levels.mean(axis=1, keepdims=True)),
    ]

    assert_allclose(extract_features(SPECTRA)[:, :3], np.stack(expected, axis=1), atol=0.01)


def test_group_delay_features_match_numpy():
    lower = SPECTRA[:, :-3]
    center = SPECTRA[:, 1:-2]
    upper = SPECTRA[:, 2:-1]
    correlations = normalize_by_band_power(np.pad(center * lower.conj() + upper * center.conj(), ((0, 0), (1, 1))))

    features = extract_features(SPECTRA)

    expected_spread = clip_and_scale(4 * correlations.real + 5)
    expected_centroid = clip_and_scale(4 * correlations.imag)
    assert_allclose(features[:, classifier_features.TEMPORAL_SPREAD], expected_spread, atol=1e-3)
    assert_allclose(features[:, classifier_features.TEMPORAL_CENTROID], expected_centroid, atol=1e-3)


def test_phase_stationarity_matches_numpy():
    phases = np.angle(SPECTRA[:, :-1])
    cosines = np.cos(phases[4:] - 2 * phases[2:-2] + phases[:-4])
    expected = normalize_by_band_power(np.abs(SPECTRA[4:, :-1]) ** 2 * cosines)

    assert_allclose(extract_features(SPECTRA)[4:, classifier_features.PHASE_STATIONARITY], expected, atol=1e-4)


def test_features_are_invariant_to_gain():
    assert_allclose(extract_features(1e-3 * SPECTRA), extract_features(SPECTRA), atol=0.02)


def test_features_are_independent_of_the_block_size():
    extractor = ClassifierFeatureExtractor()

    blocks = [extractor.extract_features(block) for block in np.split(SPECTRA, [1, 4, 9])]

    assert_array_equal(np.concatenate(blocks), extract_features(SPECTRA))

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT, compute_band_powers
from earmark.dsp.separation.base import SOURCE_KINDS
from earmark.dsp.separation.classifier import SourceClassifier, compute_kind_probabilities
from earmark.dsp.separation.classifier_features import CLASSIFIER_FEATURE_COUNT, ClassifierFeatureExtractor
from earmark.dsp.spectral.stft import Stft
from tests.support.mixtures import simulate_music, simulate_talker


@pytest.mark.parametrize(("kind", "simulate_image"), [("music", simulate_music), ("speech", simulate_talker)])
def test_shipped_classifier_recognizes_an_isolated_source(kind, simulate_image):
    spectra = Stft().push(simulate_image()[:, 0])

    logits = SourceClassifier().compute_logits(ClassifierFeatureExtractor().extract_features(spectra))

    probabilities = np.array([compute_kind_probabilities(frame_logits) for frame_logits in logits])
    scores = np.einsum("fkb,fb->k", probabilities, np.sqrt(compute_band_powers(spectra)))
    assert SOURCE_KINDS[scores.argmax()] == kind


def test_logits_are_independent_of_the_block_size():
    features = np.random.default_rng(0).standard_normal((9, CLASSIFIER_FEATURE_COUNT, MASK_BAND_COUNT), np.float32)
    classifier = SourceClassifier()

    blocks = [classifier.compute_logits(block) for block in np.split(features, [1, 5])]

    assert_allclose(np.concatenate(blocks), SourceClassifier().compute_logits(features), atol=1e-3)


def test_kind_probabilities_give_other_a_logit_of_zero():
    logits = np.random.default_rng(0).standard_normal((2, MASK_BAND_COUNT), np.float32)

    expected = special.softmax(np.pad(logits, ((0, 1), (0, 0))), axis=0)
    assert_allclose(compute_kind_probabilities(logits), expected, atol=0.01)

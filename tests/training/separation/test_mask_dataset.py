import numpy as np
import pytest
from numpy.testing import assert_allclose

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.separation.base import SOURCE_KINDS
from earmark.dsp.separation.wiener.mask_estimator import WEIGHTS_FILE_NAME
from earmark.dsp.separation.wiener.mask_features import ECHO_FLAG
from earmark.dsp.weights import load_weights
from training.data.array_mixtures import SourceImage
from training.separation.mask_dataset import MEAN_EXAMPLES_PER_FRAME, MaskExamples, merge_examples, record_mixture

WEIGHTS = load_weights("earmark.dsp.separation.wiener", WEIGHTS_FILE_NAME)


def generate_image(kind, gain, delay_samples, seed):
    signal = gain * np.random.default_rng(seed).standard_normal(4 * SAMPLE_RATE_HZ, np.float32)
    samples = np.stack([signal, np.roll(signal, delay_samples)], axis=1)
    return SourceImage(kind, samples, np.array([0, delay_samples]), signal)


def compute_mean_masks(examples):
    return np.concatenate([entry.target_masks[:, :2] for entry in examples]).mean(axis=0)


def test_targets_are_power_ratios_of_the_residual_after_echo_cancellation():
    images = [generate_image("music", 1, 2, seed=1), generate_image("speech", 0.1, -2, seed=2)]

    examples = record_mixture(images, WEIGHTS, np.random.default_rng(0), echo_start_frame=30)

    assert np.mean([len(entry.features) for entry in examples]) == pytest.approx(MEAN_EXAMPLES_PER_FRAME, abs=1)
    assert_allclose(np.concatenate([entry.target_masks.sum(axis=1) for entry in examples]), 1, atol=1e-5)
    assert compute_mean_masks(examples[:30])[0] > 0.9
    assert compute_mean_masks(examples[30:])[1] > 0.5
    assert [entry.features[..., ECHO_FLAG].max() for entry in examples[29:31]] == [0, 1]


def test_merge_examples_groups_by_kinds():
    three_sources = MaskExamples(SOURCE_KINDS, np.zeros((2, 3, 5)), np.zeros((2, 3)))
    four_sources = MaskExamples((*SOURCE_KINDS, "speech"), np.zeros((1, 4, 5)), np.zeros((1, 4)))

    groups = merge_examples([three_sources, four_sources, three_sources])

    assert [(group.features.shape, group.target_masks.shape) for group in groups] == [
        ((4, 3, 5), (4, 3)),
        ((1, 4, 5), (1, 4)),
    ]

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch

from earmark.demo.signal_generators import add_noise, generate_music, generate_speech
from earmark.dsp.constants import BAND_COUNT, PEAK_CLASS_COUNT
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.likelihood.features import FeatureExtractor
from earmark.dsp.likelihood.network import LikelihoodNetwork, load_network_weights
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.frame_scores import align_reference, sum_peak_llrs
from earmark.dsp.spectral.filterbank import compute_band_levels
from earmark.dsp.spectral.stft import Stft
from training.data.corpus import Corpus
from training.likelihood.contrastive_loss import ReferenceSet, compute_contrastive_loss
from training.likelihood.model import LikelihoodModel
from training.likelihood.train import create_trainer


def test_streaming_network_matches_the_pytorch_model():
    torch.manual_seed(0)
    model = LikelihoodModel()
    spectra = Stft().push(add_noise(generate_music(0, 3), 0))
    features = FeatureExtractor().push(spectra, compute_band_levels(spectra))
    with torch.no_grad():
        expected_llrs, expected_biases = model(torch.from_numpy(features).transpose(1, 2)[None])
    network = LikelihoodNetwork(model.export_weights())

    outputs = np.concatenate(
        [network.push(features[:1]), network.push(features[1:20]), network.push(features[20:], is_last=True)]
    )

    assert_allclose(outputs[:, :PEAK_CLASS_COUNT].transpose(0, 2, 1), expected_llrs[0].numpy(), atol=1e-5)
    assert_allclose(outputs[:, PEAK_CLASS_COUNT].sum(axis=1), expected_biases[0].numpy(), atol=1e-5)


def test_exported_weights_have_the_layout_of_the_shipped_ones():
    exported, shipped = (
        {name: (array.shape, array.dtype) for name, array in weights.items()}
        for weights in (LikelihoodModel().export_weights(), load_network_weights())
    )
    assert exported == shipped


def test_differentiable_block_sums_match_the_scoring_kernel():
    fingerprints = [extract_peaks([generate_music(seed, 4)]) for seed in range(2)]
    references = ReferenceSet(fingerprints)
    llrs = np.random.default_rng(0).standard_normal((16, PEAK_CLASS_COUNT, BAND_COUNT), np.float32)
    reference = align_reference(0, fingerprints[1], Alignment(13))

    block_sums = references.sum_block_llrs(
        torch.tensor(llrs).transpose(1, 2)[None],
        torch.tensor(reference.rank_weights),
        references.start_frames[None, 1:] + 13,
    )

    expected = sum_peak_llrs(llrs.reshape(16, -1), reference, 0.0, 0.0, 0.0).reshape(4, 4).sum(axis=1)
    assert_allclose(block_sums[0, 0].numpy(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("logits", "has_track", "is_correct"),
    [([9, -9], True, True), ([-9, -9], True, False), ([-9, -9], False, True), ([20, 9], True, False)],
    ids=["hit", "miss", "rejection", "false alarm"],
)
def test_contrastive_loss_is_small_only_for_a_correct_decision(logits, has_track, is_correct):
    loss = compute_contrastive_loss(torch.tensor([logits], dtype=torch.float32), torch.tensor([has_track]))
    assert (loss.item() < 0.01) == is_correct


@pytest.mark.slow
def test_training_updates_every_weight():
    corpus = Corpus(
        music=[generate_music(seed, 15) for seed in range(3)],
        voices=[generate_speech(0, 10)],
        effects=[generate_music(9, 3)],
    )
    trainer = create_trainer(corpus, clip_count=40)
    initial_weights = trainer.model.export_weights()

    trainer.train_model(step_count=6, pretraining_step_count=2)

    for name, array in trainer.model.export_weights().items():
        assert np.isfinite(array).all()
        assert not np.array_equal(array, initial_weights[name]), name
    assert np.isfinite(trainer.validate_model(48).loss)

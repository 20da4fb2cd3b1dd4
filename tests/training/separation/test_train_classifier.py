import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from training.data.mono_mixtures import MonoMixtureGenerator
from training.separation.classifier_model import ClassifierModel
from training.separation.train_classifier import compute_loss, train_classifier


def test_loss_gives_other_a_logit_of_zero():
    logits = torch.tensor([2.0, 1.0]).log().reshape(1, 1, 2, 1)
    weighted_masks = torch.tensor([0.5, 0.0, 0.5]).reshape(1, 1, 3, 1)

    assert compute_loss(logits, weighted_masks).item() == pytest.approx(-0.5 * np.log(2 / 4) - 0.5 * np.log(1 / 4))


@pytest.mark.usefixtures("single_torch_thread")
def test_training_reduces_the_loss(corpus):
    torch.manual_seed(0)
    mixtures = MonoMixtureGenerator(corpus, np.random.default_rng(0), pool_size=2)

    losses = list(train_classifier(ClassifierModel(), mixtures, step_count=12))

    assert np.mean(losses[-3:]) < 0.95 * np.mean(losses[:3])

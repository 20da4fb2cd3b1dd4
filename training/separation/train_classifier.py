"""Train the source classifier on the corpus from `python -m training.data.download`.

The weight matrices are optimized by Muon (Jordan et al. 2024), and the biases by Adam (Kingma and Ba 2015).
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from earmark.dsp.separation.classifier_features import ClassifierFeatureExtractor
from training.data.corpus import load_corpus
from training.data.mono_mixtures import MonoMixtureGenerator
from training.separation.classifier_model import ClassifierModel

BATCH_SIZE = 4
MATRIX_LEARNING_RATE = 0.025
BIAS_LEARNING_RATE = 0.0075
MOMENTUM = 0.9
SECOND_MOMENT_DECAY = 0.99
WEIGHT_DECAY = 0.02
WARM_UP_STEPS = 50
FINAL_RATE_FACTOR = 0.01  # the learning rates decay linearly to this fraction
CHECKPOINT_INTERVAL_STEPS = 200


def compute_loss(logits: Tensor, weighted_masks: Tensor) -> Tensor:
    """Return the weighted cross-entropy per mixture.

    Args:
        logits: The model's output, shape `(batch, frames, len(MODELED_KINDS), bands)`.
        weighted_masks: Each kind's fraction of the power times the band's weight, shape
            `(batch, frames, len(SOURCE_KINDS), bands)`. The weights of one mixture sum to 1.
    """
    log_probabilities = nn.functional.pad(logits, (0, 0, 0, 1)).log_softmax(dim=2)
    return -(weighted_masks * log_probabilities).sum() / len(logits)


def train_classifier(model: ClassifierModel, mixtures: MonoMixtureGenerator, step_count: int) -> Iterator[float]:
    """Optimize `model` in place, and yield the loss of each of `step_count` steps."""
    biases = [parameter for name, parameter in model.named_parameters() if name.endswith("bias")]
    matrices = [parameter for name, parameter in model.named_parameters() if not name.endswith("bias")]
    optimizers = (
        torch.optim.Muon(matrices, lr=MATRIX_LEARNING_RATE, momentum=MOMENTUM, weight_decay=WEIGHT_DECAY),
        torch.optim.Adam(biases, lr=BIAS_LEARNING_RATE, betas=(MOMENTUM, SECOND_MOMENT_DECAY)),
    )
    for step in range(1, step_count + 1):
        features, weighted_masks = _generate_batch(mixtures)
        loss = compute_loss(model(features), weighted_masks)
        model.zero_grad()
        loss.backward()
        rate_factor = min(step / WARM_UP_STEPS, 1 + FINAL_RATE_FACTOR - step / step_count)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate_factor
            optimizer.step()
        yield loss.item()


def _generate_batch(mixtures: MonoMixtureGenerator) -> tuple[Tensor, Tensor]:
    examples = [mixtures.generate_mixture() for _ in range(BATCH_SIZE)]
    features = np.stack([ClassifierFeatureExtractor().extract_features(spectra) for spectra, _ in examples])
    weighted_masks = np.stack([masks for _, masks in examples], dtype=np.float32)
    return torch.from_numpy(features), torch.from_numpy(weighted_masks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("weights_path", type=Path, help="the .npz file to write")
    parser.add_argument("--steps", type=int, default=3000)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = ClassifierModel()
    mixtures = MonoMixtureGenerator(load_corpus(arguments.corpus_directory), np.random.default_rng(0))
    recent_losses = []
    for step, loss in enumerate(train_classifier(model, mixtures, arguments.steps), start=1):
        recent_losses.append(loss)
        if step % CHECKPOINT_INTERVAL_STEPS == 0 or step == arguments.steps:
            print(f"step {step}: loss {np.mean(recent_losses):.4f}", flush=True)
            recent_losses.clear()
            np.savez(arguments.weights_path, **model.export_weights())


if __name__ == "__main__":
    main()

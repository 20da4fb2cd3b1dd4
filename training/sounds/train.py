"""Train the verifier of learned sounds on the corpus from `python -m training.data.download`."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from earmark.dsp.sounds.features import FEATURE_COUNT
from earmark.dsp.sounds.matcher import SegmentSearch
from training.data.corpus import Corpus, load_corpus
from training.data.note_generator import generate_keyboard_music
from training.data.sound_generators import draw_sound
from training.sounds.dataset import SoundSimulator

EMBEDDING_SIZE = 32
BATCH_SIZE = 512
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1
FEATURE_NOISE = 0.1  # standard deviations of each feature, against overfitting to the simulation
PRIORITY_INTERVAL_STEPS = 50
MIN_PRIORITY = 0.03
KEYBOARD_PIECE_COUNT = 10
KEYBOARD_PIECE_DURATION_S = 60
OTHER_SOUND_COUNT = 200


class Dataset(NamedTuple):
    features: np.ndarray  # (examples, MAX_PARTIAL_COUNT, FEATURE_COUNT)
    trial_indices: np.ndarray  # (examples,): -1 for negatives
    trial_count: int


class VerifierModel(nn.Module):
    """The network of `earmark.dsp.sounds.verifier`. Partials of zero importance are padding."""

    def __init__(self) -> None:
        super().__init__()
        self.input = nn.Linear(FEATURE_COUNT, EMBEDDING_SIZE)
        self.embedding = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.hidden = nn.Linear(2 * EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.output = nn.Linear(EMBEDDING_SIZE, 1)

    def forward(self, features: Tensor, importances: Tensor) -> Tensor:
        embeddings = self.embedding(self.input(features).relu()).relu() * (importances > 0)
        pooled = torch.cat([(importances * embeddings).sum(dim=1), embeddings.amax(dim=1)], dim=1)
        return self.output(self.hidden(pooled).relu())[:, 0]


def generate_dataset(corpus: Corpus, rng: Generator, sound_count: int) -> Dataset:
    """Simulate `sound_count` sounds, and search for each in the whole corpus and in other synthetic sounds."""
    simulator = SoundSimulator(corpus, rng)
    sounds = [simulator.draw_sound() for _ in range(sound_count)]
    examples = [example for sound in sounds for example in simulator.simulate_trials(sound)]
    search = SegmentSearch([segment for sound in sounds for segment in sound.template])
    seeds = rng.integers(2**31, size=KEYBOARD_PIECE_COUNT)
    keyboard_music = [generate_keyboard_music(seed, KEYBOARD_PIECE_DURATION_S) for seed in seeds]
    other_sounds = np.concatenate([draw_sound(rng).render() for _ in range(OTHER_SOUND_COUNT)])
    for recording in [*corpus.music, *corpus.voices, *corpus.effects, *keyboard_music, other_sounds]:
        examples += simulator.simulate_negatives(search, recording)
    return Dataset(
        features=np.concatenate([example.features for example in examples]),
        trial_indices=np.concatenate([np.full(len(example.features), example.trial_index) for example in examples]),
        trial_count=simulator.trial_count,
    )


def train_verifier(dataset: Dataset, step_count: int) -> dict[str, np.ndarray]:
    """Return the weights that minimize the cross-entropy, with the standardization folded into the first layer."""
    features = torch.from_numpy(dataset.features)
    labels = torch.from_numpy(dataset.trial_indices >= 0).float()
    strongest_partials = features[:, :2].flatten(0, 1).float()
    deviations, means = torch.std_mean(strongest_partials[strongest_partials[:, 0] > 0], dim=0)
    model = VerifierModel()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=step_count)
    noise = FEATURE_NOISE * torch.randn(step_count + BATCH_SIZE, *features.shape[1:])  # each step reads a window
    # Most negatives are easy. Sampling by the last loss, with importance weights, spends the steps on the others.
    priorities = torch.ones(len(labels))
    for step in range(step_count):
        if step % PRIORITY_INTERVAL_STEPS == 0:
            probabilities = priorities / priorities.sum()
            sample_count = PRIORITY_INTERVAL_STEPS * BATCH_SIZE
            batches = torch.multinomial(probabilities, sample_count, replacement=True).view(-1, BATCH_SIZE)
        indices = batches[step % PRIORITY_INTERVAL_STEPS]
        batch = features[indices].float()
        inputs = (batch - means) / deviations + noise[step : step + BATCH_SIZE]
        losses = nn.functional.binary_cross_entropy_with_logits(
            model(inputs, batch[..., :1]), labels[indices], reduction="none"
        )
        weights = 1 / probabilities[indices]
        optimizer.zero_grad()
        (losses @ weights / weights.sum()).backward()
        optimizer.step()
        schedule.step()
        priorities[indices] = (losses.detach().sqrt() + MIN_PRIORITY).clamp(max=1)
    arrays = dict(model.state_dict())
    arrays["input.weight"] = arrays["input.weight"] / deviations
    arrays["input.bias"] = arrays["input.bias"] - arrays["input.weight"] @ means
    return {name: array.numpy() for name, array in arrays.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("output_path", type=Path, help="the file to write, such as dsp/sounds/weights.npz")
    parser.add_argument("--sounds", type=int, default=850, help="the number of simulated sounds")
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()
    dataset = generate_dataset(load_corpus(options.corpus_directory), np.random.default_rng(0), options.sounds)
    np.savez(options.output_path, **train_verifier(dataset, options.steps))


if __name__ == "__main__":
    main()

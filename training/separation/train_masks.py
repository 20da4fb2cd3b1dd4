"""Train the mask estimators on the corpus from `python -m training.data.download`, with the shipped classifier.

The features depend on the estimators' own earlier outputs. Each round therefore separates new mixtures with the latest
weights, and adds the recorded examples to the training set (DAgger; Ross, Gordon and Bagnell 2011).
"""

import argparse
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from earmark.dsp.constants import SAMPLE_RATE_HZ
from training.data.array_mixtures import simulate_array_mixture
from training.data.corpus import Corpus, load_corpus
from training.data.room_simulation import ArrayRoom, draw_array_geometry, simulate_array_room
from training.separation.mask_dataset import MaskExamples, merge_examples, record_augmented_mixture
from training.separation.mask_model import MaskModels

ROOM_COUNT = 48
RT60_RANGE_S = (0.2, 0.65)

RETAINED_ROUND_COUNT = 3  # rounds whose examples form the training set
BATCH_SIZE = 1024
INITIAL_LEARNING_RATE = 0.01
LEARNING_RATE_DECAY = 0.8  # per round
ADAM_BETAS = (0.9, 0.99)
WEIGHT_DECAY = 0.01
REPORTED_STEP_COUNT = 300  # a round's loss is the mean over its last steps


@dataclass(frozen=True)
class TrainingSchedule:
    round_count: int = 8
    mixtures_per_round: int = 60
    mixture_duration_s: int = 14
    steps_per_round: int = 3000
    warm_up_steps: int = 100


def train_masks(
    models: MaskModels, corpus: Corpus, rooms: Sequence[ArrayRoom], schedule: TrainingSchedule, rng: Generator
) -> Iterator[tuple[float, float]]:
    """Optimize `models` in place, and yield the cross-entropy of the first and the final pass after each round."""
    optimizer = torch.optim.AdamW(models.parameters(), betas=ADAM_BETAS, weight_decay=WEIGHT_DECAY)
    retained_rounds: deque[list[MaskExamples]] = deque(maxlen=RETAINED_ROUND_COUNT)
    for round_index in range(schedule.round_count):
        retained_rounds.append(_record_round(models, corpus, rooms, schedule, rng))
        groups = merge_examples(list(chain.from_iterable(retained_rounds)))
        learning_rate = INITIAL_LEARNING_RATE * LEARNING_RATE_DECAY**round_index
        yield _fit_examples(models, optimizer, groups, learning_rate, schedule, rng)
        if round_index == 0:
            # These examples came from untrained estimators, and are unlike those of later rounds.
            retained_rounds.clear()


def _record_round(
    models: MaskModels, corpus: Corpus, rooms: Sequence[ArrayRoom], schedule: TrainingSchedule, rng: Generator
) -> list[MaskExamples]:
    weights = models.export_weights()
    examples = []
    for _ in range(schedule.mixtures_per_round):
        room = rooms[rng.integers(len(rooms))]
        images = simulate_array_mixture(corpus, room, rng, schedule.mixture_duration_s * SAMPLE_RATE_HZ)
        examples += record_augmented_mixture(images, weights, rng)
    return examples


def _fit_examples(
    models: MaskModels,
    optimizer: torch.optim.Optimizer,
    groups: Sequence[MaskExamples],
    learning_rate: float,
    schedule: TrainingSchedule,
    rng: Generator,
) -> tuple[float, float]:
    """Run one round of steps. Each batch comes from one group, which is drawn in proportion to its size."""
    group_sizes = np.array([len(group.features) for group in groups])
    group_indices = rng.choice(len(groups), schedule.steps_per_round, p=group_sizes / group_sizes.sum())
    recent_losses: deque[list[float]] = deque(maxlen=REPORTED_STEP_COUNT)
    for step, group_index in enumerate(group_indices):
        group = groups[group_index]
        example_indices = rng.integers(len(group.features), size=BATCH_SIZE)
        features = torch.from_numpy(group.features[example_indices]).float()
        target_masks = torch.from_numpy(group.target_masks[example_indices])
        logits_by_pass = (model(features, group.kinds) for model in (models.first_pass, models.final))
        losses = torch.stack([nn.functional.cross_entropy(logits, target_masks) for logits in logits_by_pass])

        rate_factor = min(step / schedule.warm_up_steps, 1 - step / schedule.steps_per_round)
        optimizer.param_groups[0]["lr"] = learning_rate * rate_factor
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        recent_losses.append(losses.tolist())
    first_pass_loss, final_loss = np.mean(recent_losses, axis=0).tolist()
    return first_pass_loss, final_loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("weights_path", type=Path, help="the .npz file to write")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # the Adam moments of a dead unit decay into slow subnormal numbers
    rng = np.random.default_rng(0)
    corpus = load_corpus(arguments.corpus_directory)
    rooms = [simulate_array_room(rng, draw_array_geometry(rng), rng.uniform(*RT60_RANGE_S)) for _ in range(ROOM_COUNT)]
    models = MaskModels()
    round_losses = train_masks(models, corpus, rooms, TrainingSchedule(), rng)
    for round_number, (first_pass_loss, final_loss) in enumerate(round_losses, start=1):
        print(f"round {round_number}: first-pass loss {first_pass_loss:.4f}, final loss {final_loss:.4f}", flush=True)
        np.savez(arguments.weights_path, **models.export_weights())


if __name__ == "__main__":
    main()

"""Train the likelihood network on the corpus from `python -m training.data.download`."""

import argparse
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rich.progress import track
from torch import Tensor

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import FRAMES_PER_BLOCK, FRAMES_PER_GROUP
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from training.data.clip_simulation import NO_TRACK
from training.data.corpus import Corpus, load_corpus
from training.data.note_generator import generate_keyboard_music
from training.likelihood.contrastive_loss import ReferenceSet, compute_contrastive_loss
from training.likelihood.dataset import ClipDataset, simulate_dataset
from training.likelihood.model import LLR_SCALE, LikelihoodModel


class BatchLayout(NamedTuple):
    clip_frames: int
    context_frames: int = 0  # leading frames that the network sees but the loss does not


CLIP_FRACTIONS = {16: 0.33, 48: 0.59, 128: 0.08}  # of all clips, by their length in frames
BATCH_SCHEDULE = (
    BatchLayout(48),
    BatchLayout(16),
    BatchLayout(48),
    BatchLayout(128),
    BatchLayout(48),
    BatchLayout(48, context_frames=24),
)
FRAMES_PER_BATCH = 256
VALIDATION_FRACTION = 0.1  # the first clips of each dataset
VALIDATION_FALSE_ALARM_RATE = 0.01

PEAK_LEARNING_RATE = 6e-3
WARM_UP_STEPS = 30
DECAY_SLOPE = 1.1  # the linear decay to zero begins after 1 - 1 / DECAY_SLOPE of the steps
MAX_GRADIENT_NORM = 1

PRETRAINING_STEPS = 800
MAX_LOG_RATE_RATIO = 9  # bounds the exponential in the pretraining loss
BIAS_LOSS_WEIGHT = 0.1 / FRAMES_PER_GROUP

KEYBOARD_TRACK_SEEDS = range(10)
DEMO_TRACK_SEEDS = range(100, 104)  # the demo and the tests use lower seeds
SYNTHETIC_TRACK_DURATION_S = 130


class ValidationResult(NamedTuple):
    recall: float  # of the clips with music, at VALIDATION_FALSE_ALARM_RATE
    top_1_accuracy: float
    loss: float


class LikelihoodTrainer:
    """Optimizes `model` on `datasets`, which are keyed by their clips' length in frames."""

    def __init__(self, model: LikelihoodModel, references: ReferenceSet, datasets: dict[int, ClipDataset]) -> None:
        self.model = model
        self._references = references
        self._datasets = datasets
        self._peak_rates = references.estimate_peak_rates()
        self._rng = np.random.default_rng(0)

    def train_model(self, step_count: int, pretraining_step_count: int = PRETRAINING_STEPS) -> None:
        """Run `step_count` steps, of which the first `pretraining_step_count` use the Poisson loss."""
        optimizer = torch.optim.AdamW(self.model.parameters(), betas=(0.9, 0.98), weight_decay=0.01, fused=True)
        for step, layout in zip(track(range(step_count), "Training"), cycle(BATCH_SCHEDULE)):
            rate_factor = min(1, (step + 1) / WARM_UP_STEPS, DECAY_SLOPE * (1 - step / step_count))
            optimizer.param_groups[0]["lr"] = PEAK_LEARNING_RATE * rate_factor
            batch = self._draw_batch(layout.clip_frames)
            if step < pretraining_step_count:
                loss = self._compute_poisson_loss(batch)
            else:
                logits = self._compute_logits(batch, layout.context_frames)
                loss = compute_contrastive_loss(logits, batch.track_indices != NO_TRACK)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()

    @torch.no_grad()
    def validate_model(self, clip_frames: int) -> ValidationResult:
        """Evaluate on the held-out clips of one length."""
        dataset = self._datasets[clip_frames]
        indices = np.arange(_count_validation_clips(dataset))
        batches = np.array_split(indices, 1 + len(indices) * clip_frames // FRAMES_PER_BATCH)
        logits = torch.cat([self._compute_logits(dataset.select_clips(batch), context_frames=0) for batch in batches])
        has_track = dataset.track_indices[indices] != NO_TRACK
        true_logits = logits[:, 0]
        negative_logits = logits[:, 1:].amax(1)
        is_top_1 = true_logits > negative_logits
        is_accepted = is_top_1 & (true_logits > negative_logits.quantile(1 - VALIDATION_FALSE_ALARM_RATE))
        return ValidationResult(
            recall=float(is_accepted[has_track].float().mean()),
            top_1_accuracy=float(is_top_1[has_track].float().mean()),
            loss=float(compute_contrastive_loss(logits, has_track)),
        )

    def _draw_batch(self, clip_frames: int) -> ClipDataset:
        dataset = self._datasets[clip_frames]
        batch_size = FRAMES_PER_BATCH // clip_frames
        indices = self._rng.integers(_count_validation_clips(dataset), dataset.clip_count, batch_size)
        return dataset.select_clips(indices)

    def _run_model(self, batch: ClipDataset) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", torch.bfloat16):  # nearly three times as fast on a processor with bfloat16
            return self.model(batch.features.bfloat16())

    def _get_true_offsets(self, batch: ClipDataset) -> Tensor:
        """Return each clip's first frame on the references' axis, as `(clips, 1)`."""
        return (self._references.start_frames[batch.track_indices] + batch.start_frames)[:, None]

    def _compute_logits(self, batch: ClipDataset, context_frames: int) -> Tensor:
        """Return `(clips, 1 + negatives)`, with the true alignment first."""
        llrs, frame_biases = (output[:, context_frames:] for output in self._run_model(batch))
        negative_offsets = torch.tensor(list(map(self._references.mine_negatives, llrs, batch.track_indices.tolist())))
        offsets = torch.cat([self._get_true_offsets(batch) + context_frames, negative_offsets], 1)
        block_llrs = self._references.sum_block_llrs(llrs, self.model.compute_rank_weights(), offsets)
        block_biases = frame_biases.unflatten(1, (1, -1, FRAMES_PER_BLOCK)).sum(-1)
        return self.model.compute_logits(block_llrs - block_biases)

    def _compute_poisson_loss(self, batch: ClipDataset) -> Tensor:
        """Return the negative log-likelihood of the true peaks under a Poisson process, plus the frame bias's error.

        A target for every peak trains the basics faster than the one decision per clip of the contrastive loss.
        """
        llrs, frame_biases = self._run_model(batch)
        log_rate_ratios = llrs / LLR_SCALE
        rank_weights = self.model.compute_rank_weights().detach()
        observed_sums = self._references.sum_block_llrs(log_rate_ratios, rank_weights, self._get_true_offsets(batch))
        excess_rates = (log_rate_ratios.clamp(max=MAX_LOG_RATE_RATIO).expm1() * self._peak_rates).sum((2, 3))
        bias_error = (frame_biases - LLR_SCALE * excess_rates.detach()).abs().mean()
        return excess_rates.mean() - observed_sums.mean() / FRAMES_PER_BLOCK + BIAS_LOSS_WEIGHT * bias_error


def add_synthetic_music(corpus: Corpus) -> Corpus:
    """Return `corpus` with generated tracks, which resemble one another more than real ones do."""
    keyboard_tracks = [generate_keyboard_music(seed, SYNTHETIC_TRACK_DURATION_S) for seed in KEYBOARD_TRACK_SEEDS]
    demo_tracks = [generate_music(seed, SYNTHETIC_TRACK_DURATION_S) for seed in DEMO_TRACK_SEEDS]
    return replace(corpus, music=[*corpus.music, *keyboard_tracks, *demo_tracks])


def create_trainer(corpus: Corpus, clip_count: int) -> LikelihoodTrainer:
    """Fingerprint the corpus, simulate `clip_count` clips in all, and initialize a model."""
    references = ReferenceSet([extract_peaks([music]) for music in corpus.music])
    datasets = {
        clip_frames: simulate_dataset(corpus, clip_frames, int(fraction * clip_count))
        for clip_frames, fraction in CLIP_FRACTIONS.items()
    }
    torch.manual_seed(0)
    return LikelihoodTrainer(LikelihoodModel(), references, datasets)


def _count_validation_clips(dataset: ClipDataset) -> int:
    return int(VALIDATION_FRACTION * dataset.clip_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("weights_path", type=Path, help="the .npz file to write")
    parser.add_argument("--steps", type=int, default=14_000)
    parser.add_argument("--clips", type=int, default=7000, help="each takes 0.7 MB of memory")
    arguments = parser.parse_args()

    trainer = create_trainer(add_synthetic_music(load_corpus(arguments.corpus_directory)), arguments.clips)
    trainer.train_model(arguments.steps)
    np.savez(arguments.weights_path, **trainer.model.export_weights())
    for clip_frames in CLIP_FRACTIONS:
        result = trainer.validate_model(clip_frames)
        print(
            f"{clip_frames} frames: recall {result.recall:.1%}, top-1 accuracy {result.top_1_accuracy:.1%}, "
            f"loss {result.loss:.3f}"
        )


if __name__ == "__main__":
    main()

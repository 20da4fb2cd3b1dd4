"""The features of simulated clips, computed once on all cores."""

import multiprocessing
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from earmark.dsp.constants import BAND_COUNT, HOP_LENGTH, WINDOW_LENGTH
from earmark.dsp.likelihood.features import FEATURE_COUNT, FeatureExtractor
from earmark.dsp.spectral.filterbank import compute_band_levels
from earmark.dsp.spectral.stft import Stft
from training.data.clip_simulation import simulate_clip
from training.data.corpus import Corpus

_CLIPS_PER_TASK = 8

_worker_corpus: Corpus  # set in each worker process


class ClipDataset(NamedTuple):
    """Labeled clips of equal length."""

    features: Tensor  # (clips, frames, BAND_COUNT, FEATURE_COUNT), in half precision
    track_indices: Tensor  # (clips,), NO_TRACK for a clip without music
    start_frames: Tensor  # (clips,): the track's frame that is nearest to the clip's first

    @property
    def clip_count(self) -> int:
        return len(self.features)

    def select_clips(self, indices: np.ndarray) -> Self:
        return type(self)(self.features[indices], self.track_indices[indices], self.start_frames[indices])


def simulate_dataset(corpus: Corpus, frame_count: int, clip_count: int) -> ClipDataset:
    """Simulate `clip_count` clips. Each is seeded by `frame_count` and its index, so the result is reproducible."""
    dataset = ClipDataset(
        features=torch.empty((clip_count, frame_count, BAND_COUNT, FEATURE_COUNT), dtype=torch.half),
        track_indices=torch.empty(clip_count, dtype=torch.long),
        start_frames=torch.empty(clip_count, dtype=torch.long),
    )
    tasks = [(frame_count, index) for index in range(clip_count)]
    # Forked workers share the corpus instead of each receiving a copy.
    with multiprocessing.get_context("fork").Pool(initializer=_initialize_worker, initargs=[corpus]) as pool:
        examples = pool.imap(_simulate_example, tasks, _CLIPS_PER_TASK)
        for index, (features, track_index, start_frame) in enumerate(examples):
            dataset.features[index] = torch.from_numpy(features)
            dataset.track_indices[index] = track_index
            dataset.start_frames[index] = start_frame
    return dataset


def _initialize_worker(corpus: Corpus) -> None:
    global _worker_corpus
    _worker_corpus = corpus


def _simulate_example(task: tuple[int, int]) -> tuple[np.ndarray, int, int]:
    """Return the features, the track index and the start frame for `(frame_count, clip index)`."""
    frame_count, _ = task
    clip = simulate_clip(_worker_corpus, np.random.default_rng(task), frame_count * HOP_LENGTH)
    spectra = Stft().push(np.pad(clip.samples, (0, WINDOW_LENGTH // 2 - HOP_LENGTH)))
    features = FeatureExtractor().push(spectra, compute_band_levels(spectra))
    channels_last = features.transpose(0, 2, 1).astype(np.float16, order="C")
    return channels_last, clip.track_index, round(clip.start_sample / HOP_LENGTH)

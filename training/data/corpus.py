"""The recordings that `training.data.download` writes, and random excerpts of them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.random import Generator

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples

MIN_RMS = 1e-9  # keeps the normalization of silence finite
_RESAMPLING_MARGIN = 8  # samples, so that rounding never leaves the output short


@dataclass(frozen=True)
class Corpus:
    """Mono recordings at `SAMPLE_RATE_HZ`."""

    music: list[Samples]
    voices: list[Samples]
    effects: list[Samples]


def load_corpus(directory: Path) -> Corpus:
    """Decode the files `music-*.ogg`, `voice-*.ogg` and `effect-*.ogg`, each kind in the order of its names."""
    with ThreadPoolExecutor() as executor:

        def read_recordings(prefix: str) -> list[Samples]:
            return list(executor.map(_read_recording, sorted(directory.glob(f"{prefix}-*.ogg"))))

        return Corpus(read_recordings("music"), read_recordings("voice"), read_recordings("effect"))


def draw_excerpt(recordings: list[Samples], rng: Generator, sample_count: int, speed: float) -> Samples:
    """Return a random excerpt of a random recording, looped if needed, resampled to `speed`, with unit power."""
    recording = recordings[rng.integers(len(recordings))]
    input_length = int(sample_count * speed) + _RESAMPLING_MARGIN
    excerpt = np.take(recording, rng.integers(len(recording)) + np.arange(input_length), mode="wrap")
    return normalize_power(change_speed(excerpt, speed)[:sample_count])


def change_speed(signal: Samples, speed: float) -> Samples:
    """Multiply tempo and pitch by `speed`."""
    return soxr.resample(signal, SAMPLE_RATE_HZ * speed, SAMPLE_RATE_HZ, "LQ")


def normalize_power(signal: np.ndarray) -> Samples:
    """Scale `signal` to unit variance."""
    return (signal / (signal.std() + MIN_RMS)).astype(np.float32)


def db_to_amplitude(level_db: float) -> float:
    return 10 ** (level_db / 20)


def _read_recording(path: Path) -> Samples:
    samples, _ = soundfile.read(path, dtype="float32")
    return samples

"""Single-microphone mixtures of music, speech and noise, with their ideal ratio masks.

Sources are kept in pools as spectra and remixed, which is much faster than simulating each mixture.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from earmark.demo.signal_generators import generate_speech
from earmark.dsp.constants import BIN_COUNT, HOP_LENGTH, POWER_FLOOR, SAMPLE_RATE_HZ
from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT, MASK_BAND_WIDTHS, compute_band_powers
from earmark.dsp.separation.base import SOURCE_KINDS, SourceKind
from earmark.dsp.spectral.stft import Stft
from earmark.dsp.types import FloatArray, Samples, Spectra
from training.data.corpus import Corpus, db_to_amplitude, draw_excerpt, normalize_power
from training.data.noise_generators import apply_random_equalizer, draw_background_generator, generate_talker
from training.data.room_simulation import add_reverberation, simulate_loudspeaker

MIXTURE_FRAMES = 112
MAX_OFFSET_FRAMES = 40  # by which a pooled source is longer than a mixture
_SOURCE_SAMPLE_COUNT = (MIXTURE_FRAMES + MAX_OFFSET_FRAMES + 2) * HOP_LENGTH

DEFAULT_POOL_SIZE = 60  # sources of each kind
REFRESH_PROBABILITY = 0.3  # that a mixture first replaces one pooled source
REFRESH_KIND_PROBABILITIES = (0.5, 0.42, 0.08)  # in the order of SOURCE_KINDS

TALKER_COUNT_PROBABILITIES = (0.07, 0.6, 0.33)  # of 0, 1 and 2
MUSIC_PROBABILITY = 0.93
BALANCED_LEVEL_PROBABILITY = 0.75  # that music and speech are about equally loud
FAINT_NOISE_PROBABILITY = 0.8
SYNTHETIC_SPEECH_PROBABILITY = 0.04
SILENT_START_PROBABILITY = 0.12  # that all music and speech set in late
ONSET_PROBABILITY = 0.07  # that one source does
ONSET_OR_DECAY_PROBABILITY = 0.12
_ONSET_FRAMES = 2
_DECAY_PER_FRAME = 0.4
_DECAY_FRAMES = 12

# The loss weight of a band is its power and its width in bins, raised to these exponents.
POWER_WEIGHT_EXPONENT = 0.38
WIDTH_WEIGHT_EXPONENT = 0.2


class _PooledSource(NamedTuple):
    spectra: Spectra
    band_powers: FloatArray  # (frames, MASK_BAND_COUNT)


class MonoMixtureGenerator:
    """Generates random mixtures from pools of `pool_size` sources of each kind."""

    def __init__(self, corpus: Corpus, rng: Generator, pool_size: int = DEFAULT_POOL_SIZE) -> None:
        self._corpus = corpus
        self._rng = rng
        self._pools = {
            kind: deque((self._simulate_source(kind) for _ in range(pool_size)), pool_size) for kind in SOURCE_KINDS
        }

    def generate_mixture(self) -> tuple[Spectra, FloatArray]:
        """Return a mixture and its training target.

        Returns:
            The spectra as `(MIXTURE_FRAMES, BIN_COUNT)`, and each kind's ratio mask times the band's loss weight as
            `(MIXTURE_FRAMES, kinds, MASK_BAND_COUNT)`, which sums to 1.
        """
        rng = self._rng
        if rng.random() < REFRESH_PROBABILITY:
            kind = SOURCE_KINDS[rng.choice(len(SOURCE_KINDS), p=REFRESH_KIND_PROBABILITIES)]
            self._pools[kind].append(self._simulate_source(kind))
        has_silent_start = rng.random() < SILENT_START_PROBABILITY

        # As real and imaginary parts, which a real gain scales faster than complex numbers.
        mixture = np.zeros((MIXTURE_FRAMES, 2 * BIN_COUNT), np.float32)
        powers = np.full((MIXTURE_FRAMES, len(SOURCE_KINDS), MASK_BAND_COUNT), POWER_FLOOR, np.float32)
        for kind, level_db in self._draw_source_levels():
            pool = self._pools[kind]
            source = pool[rng.integers(len(pool))]
            start_frame = rng.integers(MAX_OFFSET_FRAMES)
            frames = slice(start_frame, start_frame + MIXTURE_FRAMES)
            gain = np.float32(db_to_amplitude(level_db))
            if kind != "other":
                gain = gain * self._draw_envelope(has_silent_start)
            mixture += gain * source.spectra[frames].view(np.float32)
            powers[:, SOURCE_KINDS.index(kind)] += gain**2 * source.band_powers[frames]

        total_powers = powers.sum(axis=1, keepdims=True)
        weights = total_powers**POWER_WEIGHT_EXPONENT * MASK_BAND_WIDTHS.astype(np.float32) ** WIDTH_WEIGHT_EXPONENT
        return mixture.view(np.complex64), powers / total_powers * (weights / weights.sum())

    def _draw_envelope(self, has_silent_start: bool) -> FloatArray:
        """Return the gain of a source that sets in, dies away or is constant, as `(MIXTURE_FRAMES, 1)`."""
        transition_frame = self._rng.uniform(8, 70)
        elapsed_frames = np.arange(MIXTURE_FRAMES, dtype=np.float32)[:, None] - transition_frame
        variate = self._rng.random()
        if has_silent_start or variate < ONSET_PROBABILITY:
            return np.clip(elapsed_frames / _ONSET_FRAMES, 0, 1)
        if variate < ONSET_OR_DECAY_PROBABILITY:
            return _DECAY_PER_FRAME ** np.clip(elapsed_frames, 0, _DECAY_FRAMES)
        return np.ones_like(elapsed_frames)

    def _draw_source_levels(self) -> list[tuple[SourceKind, float]]:
        """Return the kind and the level in dB of each source of a mixture."""
        rng = self._rng
        music_level_db = rng.normal(0, 4) if rng.random() < BALANCED_LEVEL_PROBABILITY else rng.uniform(-25, 15)
        noise_level_db = rng.uniform(-50, -25) if rng.random() < FAINT_NOISE_PROBABILITY else rng.uniform(-25, 0)
        talker_count = rng.choice(3, p=TALKER_COUNT_PROBABILITIES)
        sources: list[tuple[SourceKind, float]] = [("speech", rng.normal(0, 2)) for _ in range(talker_count)]
        if rng.random() < MUSIC_PROBABILITY:
            sources.append(("music", music_level_db))
        return [*sources, ("other", noise_level_db)]

    def _simulate_source(self, kind: SourceKind) -> _PooledSource:
        dry_signal = self._generate_dry_signal(kind)
        rt60_s = 2 ** self._rng.uniform(-2.4, -0.4)
        spectra = Stft().push(add_reverberation(dry_signal, self._rng, rt60_s))
        return _PooledSource(spectra, compute_band_powers(spectra))

    def _generate_dry_signal(self, kind: SourceKind) -> Samples:
        rng = self._rng
        if kind == "music":
            music = draw_excerpt(self._corpus.music, rng, _SOURCE_SAMPLE_COUNT, speed=2 ** rng.uniform(-0.4, 0.4))
            return simulate_loudspeaker(music, rng)
        if kind == "speech":
            if rng.random() < SYNTHETIC_SPEECH_PROBABILITY:
                seed = rng.integers(100, 10**9)  # the demo and the tests use lower seeds
                return generate_speech(seed, _SOURCE_SAMPLE_COUNT / SAMPLE_RATE_HZ)
            return apply_random_equalizer(generate_talker(self._corpus, rng, _SOURCE_SAMPLE_COUNT), rng, ripple_db=5)
        generate = draw_background_generator(rng)
        white_noise = rng.standard_normal(_SOURCE_SAMPLE_COUNT, np.float32)
        white_noise *= 10 ** rng.uniform(-2, 1)
        return normalize_power(generate(self._corpus, rng, _SOURCE_SAMPLE_COUNT) + white_noise)

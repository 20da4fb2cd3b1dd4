"""Generators of domestic noise. Each returns `(sample_count,)` with unit power."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.signal import firwin2, oaconvolve

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from training.data.corpus import Corpus, db_to_amplitude, draw_excerpt, normalize_power

NoiseGenerator = Callable[[Corpus, Generator, int], Samples]

_EQUALIZER_TAP_COUNT = 255
_EQUALIZER_OCTAVES = np.arange(8)
_EQUALIZER_FREQUENCIES_HZ = SAMPLE_RATE_HZ / 256 * 2.0**_EQUALIZER_OCTAVES  # 62.5 Hz to the Nyquist frequency
_MAINS_FREQUENCIES_HZ = (50, 60, 100, 120)
_MAX_PARTIAL_HZ = SAMPLE_RATE_HZ / 2.4  # stays below the Nyquist frequency at the deepest modulation


def generate_talker(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    """Return speech at a random speed, which turns each recorded speaker into many."""
    return draw_excerpt(corpus.voices, rng, sample_count, speed=rng.uniform(0.6, 1.2))


def generate_effect(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    """Return recorded sound effects at a random speed."""
    return draw_excerpt(corpus.effects, rng, sample_count, speed=2 ** rng.uniform(-0.7, 0.7))


def generate_colored_noise(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    """Return stationary Gaussian noise with a random spectrum. `corpus` is not used."""
    white_noise = rng.standard_normal(sample_count, np.float32)
    return apply_random_equalizer(white_noise, rng, ripple_db=10, tilt_db=rng.uniform(0, 6))


def generate_impacts(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    """Return struck objects at Poisson times, each a noise burst and a few inharmonic modes. `corpus` is not used."""
    times_s = np.arange(SAMPLE_RATE_HZ // 2, dtype=np.float32) / SAMPLE_RATE_HZ
    signal = np.zeros(sample_count + len(times_s), np.float32)
    impact_rate_hz = rng.uniform(0.5, 5)
    impact_count = 1 + rng.poisson(impact_rate_hz * sample_count / SAMPLE_RATE_HZ)
    for start in rng.integers(sample_count, size=impact_count):
        mode_count = rng.integers(1, 7)
        modes_hz = rng.uniform(400, 7500, (mode_count, 1)).astype(np.float32)
        mode_decay_s = rng.uniform(0.01, 0.12)
        resonance = np.sin(2 * np.pi * modes_hz * times_s).sum(axis=0) * np.exp(-times_s / mode_decay_s)
        noise = rng.standard_normal(len(times_s))
        burst_decay_s = rng.uniform(0.002, 0.03)
        burst = noise * np.exp(-times_s / burst_decay_s)
        signal[start : start + len(times_s)] += rng.lognormal() * (resonance + 2 * burst)
    return normalize_power(signal[:sample_count])


def generate_tone(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    """Return mains hum, a pulsed alarm or a siren. `corpus` is not used."""
    times_s = np.arange(sample_count) / SAMPLE_RATE_HZ + rng.uniform(0, 9)
    tempered_pitch_hz = 440 * 2 ** (rng.integers(-24, 36) / 12)
    fundamental_hz = rng.choice([*_MAINS_FREQUENCIES_HZ, tempered_pitch_hz, rng.uniform(80, 3500)])
    modulation_depth = rng.choice([0, 0, 0.003, 0.2])
    modulation_rate_hz = rng.uniform(0.2, 5)
    modulation = modulation_depth * np.sin(2 * np.pi * modulation_rate_hz * times_s)
    phase = 2 * np.pi * np.cumsum(fundamental_hz * (1 + modulation)) / SAMPLE_RATE_HZ
    partial_count = min(rng.choice([1, 3, 10, 30]), int(_MAX_PARTIAL_HZ / fundamental_hz))
    signal = sum(rng.random() / partial * np.sin(partial * phase) for partial in range(1, partial_count + 1))
    pulse_rate_hz = rng.uniform(0.5, 5)
    duty_cycle = rng.choice([1, 1, 0.7, 0.5, 0.3])
    return normalize_power(signal * (times_s * pulse_rate_hz % 1 < duty_cycle))


def apply_random_equalizer(signal: Samples, rng: Generator, ripple_db: float, tilt_db: float = 0) -> Samples:
    """Filter with a random gain within `ripple_db` for each octave, falling by `tilt_db` per octave, and normalize."""
    ripples_db = rng.uniform(-ripple_db, ripple_db, len(_EQUALIZER_OCTAVES))
    gains = db_to_amplitude(ripples_db - tilt_db * _EQUALIZER_OCTAVES)
    taps = firwin2(_EQUALIZER_TAP_COUNT, [0, *_EQUALIZER_FREQUENCIES_HZ], [gains[0], *gains], fs=SAMPLE_RATE_HZ)
    return normalize_power(oaconvolve(signal, taps.astype(np.float32), "same"))


def draw_noise_scene(rng: Generator) -> list[NoiseGenerator]:
    """Return the generators of the noise sources that are active at the same time."""
    non_speech = [generate_effect, generate_effect, generate_colored_noise, generate_impacts, generate_tone]
    household = [non_speech[index] for index in rng.integers(len(non_speech), size=3)]
    crowd = [generate_talker] * rng.integers(3, 9)
    scenes, probabilities = zip(
        ([*crowd, generate_colored_noise, generate_effect, generate_impacts], 0.3),
        ([*crowd, generate_effect], 0.15),
        ([generate_talker], 0.12),
        ([generate_talker, generate_talker], 0.05),
        (household[:1], 0.23),
        (household, 0.15),
        strict=True,
    )
    return scenes[rng.choice(len(scenes), p=probabilities)]


def draw_background_generator(rng: Generator) -> NoiseGenerator:
    """Return a generator of noise that is neither speech nor tonal, for the source kind "other"."""
    generators = [generate_colored_noise, generate_colored_noise, generate_impacts, generate_effect]
    return generators[rng.integers(len(generators))]

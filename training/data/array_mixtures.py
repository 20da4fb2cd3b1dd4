"""Mixtures of music, speech and noise at a microphone array, as the separate image of each source."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.separation.base import SourceKind
from earmark.dsp.types import Samples
from training.data.corpus import MIN_RMS, Corpus, db_to_amplitude, draw_excerpt, normalize_power
from training.data.noise_generators import apply_random_equalizer, draw_background_generator, generate_talker
from training.data.room_simulation import SOURCE_POSITION_COUNT, ArrayRoom, simulate_loudspeaker

# The probabilities of 0, 1 and 2 sources.
LOUDSPEAKER_COUNT_PROBABILITIES = (0.07, 0.85, 0.08)
TALKER_COUNT_PROBABILITIES = (0.06, 0.54, 0.4)

BALANCED_LEVEL_PROBABILITY = 0.7  # that music and speech are about equally loud
MOVEMENT_PROBABILITY = 0.12
VOCALS_PROBABILITY = 0.1
MUSIC_PAUSE_PROBABILITY = 0.1
SPEECH_PAUSE_PROBABILITY = 0.25
SENSOR_NOISE_ONLY_PROBABILITY = 0.82  # if there is another source
POINT_NOISE_PROBABILITY = 0.5  # otherwise the noise comes from all positions


class SourceImage(NamedTuple):
    """One source's contribution to a mixture. A source that moves has one image for each position."""

    kind: SourceKind
    samples: Samples  # (samples, microphones)
    tdoas: np.ndarray | None  # (microphones,), in samples; None for noise
    reference: Samples | None = None  # the signal that a loudspeaker was given


def simulate_array_mixture(corpus: Corpus, room: ArrayRoom, rng: Generator, sample_count: int) -> list[SourceImage]:
    """Return the images of up to three random sources, and then that of the noise. Their sum is the mixture."""
    free_positions = list(rng.permutation(SOURCE_POSITION_COUNT))
    loudspeaker_count = rng.choice(3, p=LOUDSPEAKER_COUNT_PROBABILITIES)
    talker_count = rng.choice(3, p=TALKER_COUNT_PROBABILITIES) if loudspeaker_count < 2 else rng.integers(2)
    music_level_db = rng.normal(0, 3) if rng.random() < BALANCED_LEVEL_PROBABILITY else rng.uniform(-25, 12)

    images = []
    for _ in range(loudspeaker_count):
        reference = _generate_music(corpus, rng, sample_count)
        signal = simulate_loudspeaker(reference, rng)
        for samples, tdoas in _render_source(signal, music_level_db, room, free_positions, rng):
            images.append(SourceImage("music", samples, tdoas, reference))
    for _ in range(talker_count):
        signal = _generate_speech(corpus, rng, sample_count)
        for samples, tdoas in _render_source(signal, 0.0, room, free_positions, rng):
            images.append(SourceImage("speech", samples, tdoas))
    noise = _generate_noise(corpus, room, rng, sample_count, free_positions[0], has_other_sources=bool(images))
    return [*images, SourceImage("other", noise, None)]


def _render_source(
    signal: Samples, mean_level_db: float, room: ArrayRoom, free_positions: list[int], rng: Generator
) -> list[tuple[Samples, np.ndarray]]:
    """Take one of `free_positions`, or two if the source moves, and return the image and the TDOAs for each."""
    gain = db_to_amplitude(rng.normal(0, 1.5) + mean_level_db)
    positions = [free_positions.pop()]
    segments = [signal]
    if rng.random() < MOVEMENT_PROBABILITY and len(free_positions) > 2:
        is_before_move = np.arange(len(signal)) < rng.uniform(0.3, 0.7) * len(signal)
        positions.append(free_positions.pop())
        segments = [signal * is_before_move, signal * ~is_before_move]
    images = [room.render_source(segment, position) for segment, position in zip(segments, positions, strict=True)]
    gain /= sum(images).std() + MIN_RMS
    return [(gain * image, room.tdoas[position]) for image, position in zip(images, positions, strict=True)]


def _generate_music(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    music = draw_excerpt(corpus.music, rng, sample_count, speed=2 ** rng.uniform(-0.2, 0.2))
    if rng.random() < VOCALS_PROBABILITY:
        vocal_gain = rng.uniform(0.3, 0.8)
        music = music + vocal_gain * generate_talker(corpus, rng, sample_count)
    return _insert_pauses(music, rng, MUSIC_PAUSE_PROBABILITY)


def _generate_speech(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    speech = apply_random_equalizer(generate_talker(corpus, rng, sample_count), rng, ripple_db=3)
    return _insert_pauses(speech, rng, SPEECH_PAUSE_PROBABILITY)


def _insert_pauses(signal: Samples, rng: Generator, probability: float) -> Samples:
    """With `probability`, gate `signal` periodically, with short fades and a duty cycle of 56%."""
    if rng.random() > probability:
        return signal
    period_s = rng.uniform(4, 14)
    cycles = np.arange(len(signal)) / SAMPLE_RATE_HZ / period_s + rng.random()
    gate = np.clip(30 * (np.sin(2 * np.pi * cycles) + 0.2), 0, 1)
    return (signal * gate).astype(np.float32)


def _generate_noise(
    corpus: Corpus, room: ArrayRoom, rng: Generator, sample_count: int, free_position: int, has_other_sources: bool
) -> Samples:
    """Return uncorrelated sensor noise, at random together with acoustic noise, as `(samples, microphones)`."""
    sensor_noise = rng.standard_normal((sample_count, room.tdoas.shape[1]), np.float32)
    sensor_noise *= 10 ** rng.uniform(-2.7, -1.4)
    if has_other_sources and rng.random() < SENSOR_NOISE_ONLY_PROBABILITY:
        return sensor_noise
    generate = draw_background_generator(rng)
    positions = [free_position] if rng.random() < POINT_NOISE_PROBABILITY else range(SOURCE_POSITION_COUNT)
    image = sum(room.render_source(generate(corpus, rng, sample_count), position) for position in positions)
    noise_rms = np.float32(10 ** rng.uniform(-1.2, 0))
    return sensor_noise + normalize_power(image) * noise_rms

"""Simulated single-microphone recordings of music in noisy rooms."""

import io
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy.ndimage import uniform_filter1d

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from training.data.corpus import Corpus, change_speed, db_to_amplitude, normalize_power
from training.data.noise_generators import apply_random_equalizer, draw_noise_scene
from training.data.room_simulation import add_reverberation, simulate_loudspeaker

PRE_ROLL_SAMPLES = SAMPLE_RATE_HZ // 2  # played before a clip begins, so that the reverberation has built up
NO_TRACK = -1  # the track index of a clip without music

# About the lowest SNR at which a clip of this duration is recognized. It falls by 3 dB per doubling of the duration.
LIMIT_SNR_DB = -10
LIMIT_DURATION_S = 3
MAX_SNR_DB = 30
NEAR_LIMIT_PROBABILITY = 0.7
NO_MUSIC_PROBABILITY = 0.06
NOISE_POSITION_COUNT = 3  # noise sources share this many impulse responses
MIN_PASSAGE_RMS_RATIO = 0.15  # of the whole track's RMS; a quieter passage is a rest

GAIN_CONTROL_PROBABILITY = 0.5
NARROWBAND_PROBABILITY = 0.04
NARROWBAND_RATE_HZ = 8000
CODEC_PROBABILITY = 0.4
OUTPUT_RMS = 0.1


class Clip(NamedTuple):
    samples: Samples
    track_index: int  # into `Corpus.music`, or NO_TRACK
    start_sample: int  # the position in the track where the clip begins
    snr_db: float


class Passage(NamedTuple):
    track_index: int
    start_sample: int
    samples: Samples


def simulate_clip(corpus: Corpus, rng: Generator, sample_count: int) -> Clip:
    """Return a random passage through a loudspeaker, a room and a microphone, mostly near the limit of recognition."""
    snr_db = _draw_snr_db(rng, sample_count)
    rt60_s = 2 ** rng.uniform(-2.5, 0)
    total_length = PRE_ROLL_SAMPLES + sample_count
    track_index, start_sample, music = draw_passage(corpus, rng, total_length)
    reverberant_music = add_reverberation(simulate_loudspeaker(music, rng), rng, rt60_s)
    mixture = normalize_power(reverberant_music[PRE_ROLL_SAMPLES:])
    if rng.random() < NO_MUSIC_PROBABILITY:
        mixture = np.zeros_like(mixture)
        track_index = NO_TRACK
        start_sample = 0
    noise = _simulate_noise(corpus, rng, total_length, rt60_s)
    mixture += normalize_power(noise[PRE_ROLL_SAMPLES:]) / db_to_amplitude(snr_db)
    return Clip(_simulate_microphone(mixture, rng), track_index, start_sample + PRE_ROLL_SAMPLES, snr_db)


def draw_passage(corpus: Corpus, rng: Generator, sample_count: int) -> Passage:
    """Return a random passage that is not a rest. A third are slightly off speed, as with a turntable's wow.

    Every track must be more than one second longer than `sample_count`.
    """
    while True:
        track_index = int(rng.integers(len(corpus.music)))
        track = corpus.music[track_index]
        start_sample = int(rng.integers(len(track) - sample_count - SAMPLE_RATE_HZ))
        samples = track[start_sample : start_sample + sample_count + SAMPLE_RATE_HZ // 10]
        track_rms = track[::50].std()  # a subsample is accurate enough
        if samples[PRE_ROLL_SAMPLES:sample_count].std() > MIN_PASSAGE_RMS_RATIO * track_rms:
            speed_deviation = rng.choice([0, 0, 0.0007]) * rng.standard_normal()
            return Passage(track_index, start_sample, change_speed(samples, 1 + speed_deviation)[:sample_count])


def _draw_snr_db(rng: Generator, sample_count: int) -> float:
    limit_db = LIMIT_SNR_DB - 10 * np.log10(sample_count / (LIMIT_DURATION_S * SAMPLE_RATE_HZ))
    if rng.random() < NEAR_LIMIT_PROBABILITY:
        return rng.normal(loc=limit_db + 1, scale=4)
    return rng.uniform(limit_db, MAX_SNR_DB)


def _simulate_noise(corpus: Corpus, rng: Generator, sample_count: int, rt60_s: float) -> Samples:
    sources = [rng.uniform(0.5, 1.5) * generate(corpus, rng, sample_count) for generate in draw_noise_scene(rng)]
    position_count = min(NOISE_POSITION_COUNT, len(sources))
    return sum(add_reverberation(sum(sources[index::position_count]), rng, rt60_s) for index in range(position_count))


def _simulate_microphone(signal: Samples, rng: Generator) -> Samples:
    """Apply a frequency response and self-noise, and at random a gain control, a low sample rate and a codec."""
    signal = apply_random_equalizer(signal, rng, ripple_db=3)
    self_noise = rng.standard_normal(len(signal), np.float32)
    self_noise_rms = 10 ** rng.uniform(-3.5, -2)
    signal = signal + self_noise * self_noise_rms
    if rng.random() < GAIN_CONTROL_PROBABILITY:
        window_length = int(SAMPLE_RATE_HZ * rng.uniform(0.2, 1.5))
        moving_rms = np.sqrt(np.abs(uniform_filter1d(signal**2, window_length)))
        signal /= moving_rms + 0.1  # at most 20 dB of gain
    if rng.random() < NARROWBAND_PROBABILITY:
        narrowband = soxr.resample(np.pad(signal, (0, 2)), SAMPLE_RATE_HZ, NARROWBAND_RATE_HZ)
        signal = soxr.resample(narrowband, NARROWBAND_RATE_HZ, SAMPLE_RATE_HZ)[: len(signal)]
    signal = np.clip(OUTPUT_RMS * normalize_power(signal), -1, 1)
    if rng.random() < CODEC_PROBABILITY:
        return _transcode_opus(signal, compression_level=rng.uniform(0.88, 0.95))
    return signal


def _transcode_opus(signal: Samples, compression_level: float) -> Samples:
    with io.BytesIO() as file:
        soundfile.write(file, signal, SAMPLE_RATE_HZ, "OPUS", format="OGG", compression_level=compression_level)
        file.seek(0)
        decoded, _ = soundfile.read(file, dtype="float32")
        return decoded

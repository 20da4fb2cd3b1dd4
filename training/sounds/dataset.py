"""Labeled candidates of the matched filter, from simulated rooms."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import fftconvolve, unit_impulse

from earmark.dsp.constants import HOP_LENGTH, SAMPLE_RATE_HZ
from earmark.dsp.sounds.extraction import extract_template, trim_recording
from earmark.dsp.sounds.levels import Spectrogram, create_spectrogram
from earmark.dsp.sounds.matcher import SegmentSearch
from earmark.dsp.sounds.template import MAX_PARTIAL_COUNT, SoundTemplate
from earmark.dsp.spectral.filterbank import compute_band_levels
from earmark.dsp.spectral.stft import Stft
from earmark.dsp.types import FloatArray, Samples
from training.data.corpus import MIN_RMS, Corpus, change_speed, db_to_amplitude, draw_excerpt, normalize_power
from training.data.noise_generators import apply_random_equalizer, generate_colored_noise, generate_impacts
from training.data.room_simulation import add_reverberation, draw_array_geometry, simulate_array_room
from training.data.sound_generators import SyntheticSound, draw_near_miss, draw_sound

RECORDED_PROBABILITY = 0.12  # of a sound that is an excerpt of music or of an effect
POSITIVES_PER_SOUND = 6
NEAR_MISSES_PER_SOUND = 3
MARGIN_FRAMES = 16  # of background, before and after a sound
ALIGNMENT_TOLERANCE_FRAMES = 2
NOISE_DURATION_S = 4
NOISE_COUNT = 40
STATISTICAL_ROOM_COUNT = 100
SHOEBOX_ROOM_COUNT = 5  # each with many positions; their nulls are deeper than those of the statistical model
TRANSPOSED_PROBABILITY = 0.5  # of a negative recording, by up to an octave, which makes its notes as high as beeps
RESPONSE_LENGTH = 10_000  # samples
EQUALIZER_DELAY = 127  # samples, which its symmetric filter needs before the impulse


class Sound(NamedTuple):
    samples: Samples
    synthetic: SyntheticSound | None
    template: SoundTemplate
    trimmed_frames: float  # from the start of `samples` to that of the template


class Examples(NamedTuple):
    features: FloatArray  # (examples, MAX_PARTIAL_COUNT, FEATURE_COUNT), with zeros for the missing partials
    trial_index: int  # shared by the segments of one occurrence of a sound; -1 for negatives


class SoundSimulator:
    def __init__(self, corpus: Corpus, rng: Generator) -> None:
        self._corpus = corpus
        self._rng = rng
        sample_count = NOISE_DURATION_S * SAMPLE_RATE_HZ
        self._noises = [generate_colored_noise(corpus, rng, sample_count) for _ in range(NOISE_COUNT)]
        self._impacts = [generate_impacts(corpus, rng, sample_count) for _ in range(NOISE_COUNT)]
        self._responses = [_draw_impulse_response(rng) for _ in range(STATISTICAL_ROOM_COUNT)]
        for _ in range(SHOEBOX_ROOM_COUNT):
            room = simulate_array_room(rng, draw_array_geometry(rng), rt60_s=rng.uniform(0.25, 0.6))
            self._responses += [np.float32(taps) for position in room.impulse_responses for taps in position.T]
        self.trial_count = 0

    def draw_sound(self) -> Sound:
        """Return a sound with the template that was learned from a file, or through a microphone."""
        rng = self._rng
        while True:
            synthetic = None if rng.random() < RECORDED_PROBABILITY else draw_sound(rng)
            if synthetic:
                samples = synthetic.render()
            else:
                recordings = self._corpus.music if rng.random() < 0.7 else self._corpus.effects
                speed = rng.uniform(1.1, 1.6)  # so that it differs from its source, which is a negative
                samples = draw_excerpt(recordings, rng, int(rng.uniform(1.5, 5) * SAMPLE_RATE_HZ), speed)
            recording = normalize_power(np.pad(samples, MARGIN_FRAMES * HOP_LENGTH))
            if rng.random() < 0.5:
                noise = self._draw_excerpt(self._noises, len(recording))
                recording = self._add_room(recording) + noise * np.float32(db_to_amplitude(-rng.uniform(12, 45)))
            trimmed, gate_levels = trim_recording(recording)
            if len(trimmed) >= SAMPLE_RATE_HZ and (template := extract_template(trimmed, gate_levels)):
                start_sample = (trimmed.ctypes.data - recording.ctypes.data) // recording.itemsize  # it is a view
                return Sound(samples, synthetic, template, start_sample / HOP_LENGTH - MARGIN_FRAMES)

    def simulate_trials(self, sound: Sound) -> Iterator[Examples]:
        """Yield the candidates at the true position of `sound` in random scenes, and those in its near misses."""
        rng = self._rng
        search = SegmentSearch(sound.template)
        for _ in range(POSITIVES_PER_SOUND):
            samples = sound.samples
            if rng.random() < 0.3:
                samples = change_speed(samples, rng.uniform(0.996, 1.004))
            if rng.random() < 0.25:  # it repeats
                samples = np.concatenate([samples, np.zeros(rng.integers(2000, 10_000), np.float32), samples[:16_000]])
            delay = int(rng.integers(HOP_LENGTH))
            snr_db = rng.choice([rng.uniform(-4, 4), rng.uniform(4, 50)], p=[0.75, 0.25])
            start_frame = MARGIN_FRAMES + delay / HOP_LENGTH + sound.trimmed_frames
            for index, end_frames, features in search.find_candidates(self._simulate_scene(samples, delay, snr_db)):
                segment = sound.template[index]
                errors = end_frames - (start_frame + segment.start_frame + segment.frame_count)
                yield Examples(_pad_partials(features[abs(errors) <= ALIGNMENT_TOLERANCE_FRAMES]), self.trial_count)
            self.trial_count += 1
        for _ in range(NEAR_MISSES_PER_SOUND if sound.synthetic else 0):
            samples = draw_near_miss(sound.synthetic, rng).render()
            for candidates in search.find_candidates(self._simulate_scene(samples, 0, rng.uniform(-3, 30))):
                yield Examples(_pad_partials(candidates.features), -1)

    def simulate_negatives(self, search: SegmentSearch, recording: Samples) -> Iterator[Examples]:
        """Yield the candidates in `recording`, which contains no learned sound."""
        if self._rng.random() < TRANSPOSED_PROBABILITY:
            recording = change_speed(recording, 2 ** (self._rng.integers(1, 13) / 12))
        if self._rng.random() < 0.7:
            recording = self._add_room(recording)
        for candidates in search.find_candidates(_compute_spectrogram(recording)):
            yield Examples(_pad_partials(candidates.features), -1)

    def _simulate_scene(self, samples: Samples, delay: int, snr_db: float) -> Spectrogram:
        rng = self._rng
        margin = MARGIN_FRAMES * HOP_LENGTH
        scene = np.pad(samples, (margin + delay, margin))
        if rng.random() < 0.85:
            scene = self._add_room(scene)
        scene = scene / (scene[margin:-margin].std() + np.float32(MIN_RMS))
        corpus = self._corpus
        sources = [corpus.music, corpus.voices, corpus.effects, self._noises, self._impacts]
        recordings = sources[rng.choice(len(sources), p=[0.6, 0.12, 0.1, 0.13, 0.05])]
        background = self._draw_excerpt(recordings, len(scene))
        if rng.random() < 0.3:
            background += np.float32(0.3) * self._draw_excerpt(self._noises, len(scene))
        return _compute_spectrogram(scene + background * np.float32(db_to_amplitude(-snr_db)))

    def _draw_excerpt(self, recordings: list[Samples], sample_count: int) -> Samples:
        recording = recordings[self._rng.integers(len(recordings))]
        start = self._rng.integers(max(1, len(recording) - sample_count))
        return normalize_power(np.resize(recording[start : start + sample_count], sample_count))

    def _add_room(self, samples: Samples) -> Samples:
        response = self._responses[self._rng.integers(len(self._responses))]
        return normalize_power(fftconvolve(samples, response)[: len(samples)])


def _draw_impulse_response(rng: Generator) -> Samples:
    impulse = unit_impulse(RESPONSE_LENGTH, EQUALIZER_DELAY, np.float32)
    equalized = apply_random_equalizer(impulse, rng, ripple_db=4, tilt_db=rng.uniform(-2, 1))
    return add_reverberation(equalized, rng, rt60_s=rng.uniform(0.15, 0.8))


def _compute_spectrogram(samples: Samples) -> Spectrogram:
    return create_spectrogram(compute_band_levels(Stft().push(samples)))


def _pad_partials(features: FloatArray) -> FloatArray:
    padded = np.zeros((len(features), MAX_PARTIAL_COUNT, features.shape[2]), np.float16)
    padded[:, : features.shape[1]] = features
    return padded

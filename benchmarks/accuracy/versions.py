"""A test set of versions: pairs of tracks that begin alike, of which the one that was added second plays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import soundfile
from numpy.random import Generator

from benchmarks.accuracy.acoustics import (
    LOUDSPEAKER_POSITION,
    Room,
    compute_rms,
    db_to_amplitude,
    normalize_rms,
    simulate_cafe,
    simulate_loudspeaker,
)
from benchmarks.accuracy.corpus import SAMPLE_RATE_HZ, Corpus, decode_file

RECORDING_FILE_NAME = "versions.wav"
MUSIC_DIRECTORY_NAME = "music"

PAIR_COUNT = 48
DIVERGENCE_S = 8  # into each play
EVALUATION_DELAY_S = 10  # after the divergence, which is also when the play ends
PAUSE_S = 6
EDIT_CUT_S = 20  # removed from the edit
TRACK_RMS = 0.1
RECORDING_RMS = 0.03

VOICE_LEVEL_RANGE_DB = (-6, 0)  # relative to the accompaniment
VOICE_BASE_RANGE_HZ = (130, 260)
NOTE_DURATION_RANGE_S = (0.25, 0.75)
VIBRATO_HZ = 5.5
VIBRATO_DEPTH = 0.015
PHRASE_HZ = 0.7
HARMONIC_COUNT = 11


class VersionTruth(msgspec.Struct):
    divergence_s: float  # in the recording
    track_name: str


VersionSetTruth = list[VersionTruth]


@dataclass(frozen=True)
class VersionSet:
    """One recording of consecutive plays in a café, and the music for a library of its own."""

    difference: Literal["vocal", "edit"]
    snr_db: float = 0

    def write_recordings(self, directory: Path, corpus: Corpus, rooms: list[Room], rng: Generator) -> VersionSetTruth:
        (directory / MUSIC_DIRECTORY_NAME).mkdir(exist_ok=True)
        ground_truth: VersionSetTruth = []
        images = []
        for pair_index, track_index in enumerate(rng.permutation(len(corpus.known_tracks))[:PAIR_COUNT]):
            versions = self._create_versions(decode_file(corpus.known_tracks[track_index]), rng)
            if pair_index % 2:
                versions.reverse()
            for order, samples in enumerate(versions):
                # Independent leading silence, so that the versions' STFT frames do not coincide.
                padded = np.pad(samples, (rng.integers(SAMPLE_RATE_HZ // 2), 0))
                file_name = f"{pair_index:02}-{order}.wav"
                soundfile.write(directory / MUSIC_DIRECTORY_NAME / file_name, padded, SAMPLE_RATE_HZ, "FLOAT")
            start_s = sum(map(len, images)) / SAMPLE_RATE_HZ
            ground_truth.append(VersionTruth(start_s + DIVERGENCE_S, file_name))
            images.append(self._record_play(versions[-1], corpus, rooms[pair_index % len(rooms)], rng))
        soundfile.write(directory / RECORDING_FILE_NAME, RECORDING_RMS * np.concatenate(images), SAMPLE_RATE_HZ)
        return ground_truth

    def _create_versions(self, track: np.ndarray, rng: Generator) -> list[np.ndarray]:
        """Return an excerpt from the middle of `track`, and its edit or its mix with a voice."""
        shared_length = DIVERGENCE_S * SAMPLE_RATE_HZ
        tail_length = EVALUATION_DELAY_S * SAMPLE_RATE_HZ
        length = shared_length + tail_length + EDIT_CUT_S * SAMPLE_RATE_HZ
        original = TRACK_RMS * normalize_rms(track[max(0, len(track) - length) // 2 :][:length])
        if self.difference == "edit":
            return [original, np.concatenate([original[:shared_length], original[-tail_length:]])]
        voice_gain = TRACK_RMS * db_to_amplitude(rng.uniform(*VOICE_LEVEL_RANGE_DB))
        voice = voice_gain * synthesize_voice(rng, len(original) - shared_length)
        return [original, original + np.pad(voice, (shared_length, 0))]

    def _record_play(self, samples: np.ndarray, corpus: Corpus, room: Room, rng: Generator) -> np.ndarray:
        played = simulate_loudspeaker(samples[: (DIVERGENCE_S + EVALUATION_DELAY_S) * SAMPLE_RATE_HZ])
        image = room.render_source(np.pad(played, (0, PAUSE_S * SAMPLE_RATE_HZ)), LOUDSPEAKER_POSITION, 1)
        noise = normalize_rms(simulate_cafe(corpus, room, rng, len(image), 1)) / db_to_amplitude(self.snr_db)
        return image / compute_rms(image[: len(played)]) + noise


def synthesize_voice(rng: Generator, sample_count: int) -> np.ndarray:
    """Return a harmonic melody with vibrato and unit RMS, as a stand-in for a singer."""
    max_note_count = int(sample_count / SAMPLE_RATE_HZ / NOTE_DURATION_RANGE_S[0]) + 1
    note_lengths = np.ceil(rng.uniform(*NOTE_DURATION_RANGE_S, max_note_count) * SAMPLE_RATE_HZ).astype(int)
    semitones = np.repeat(rng.integers(12, size=max_note_count), note_lengths)[:sample_count]
    times_s = np.arange(sample_count) / SAMPLE_RATE_HZ
    vibrato = 1 + VIBRATO_DEPTH * np.sin(2 * np.pi * VIBRATO_HZ * times_s)
    frequencies_hz = rng.uniform(*VOICE_BASE_RANGE_HZ) * 2 ** (semitones / 12) * vibrato
    phases = 2 * np.pi * np.cumsum(frequencies_hz) / SAMPLE_RATE_HZ
    voice = sum(rng.uniform(0.3, 1) / number * np.sin(number * phases) for number in range(1, HARMONIC_COUNT + 1))
    envelope = np.sqrt(np.abs(np.sin(2 * np.pi * PHRASE_HZ * times_s)))
    return normalize_rms(voice * envelope).astype(np.float32)


VERSION_SETS = {"vocal0": VersionSet("vocal"), "edit0": VersionSet("edit")}

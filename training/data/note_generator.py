"""Synthetic music that is hard to tell apart: few notes at a time, in a few keys, with one timbre and one tuning."""

from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples

MAJOR_SCALE_SEMITONES = np.array([0, 2, 4, 5, 7, 9, 11])
TONIC_MIDI_NOTES = (43, 45, 48, 50)  # G2, A2, C3 and D3
TEMPOS_BPM = (60, 72, 80, 100, 120, 132)
DECAY_TIMES_S = (0.3, 0.6, 3)
PARTIAL_COUNT = 10
RAMP_RATE_HZ = 200  # 5 ms at both ends of a note, against clicks
_DEGREE_RANGE = 9  # scale degrees from which a voice draws its root
_OVERRUN_S = 5  # room for the last notes


class _Voice(NamedTuple):
    chord_degrees: tuple[int, ...]  # above the root
    lowest_degree: int
    durations_beats: tuple[float, ...]


_ACCOMPANIMENT = _Voice(chord_degrees=(0, 2, 4), lowest_degree=0, durations_beats=(1, 2, 2))
_MELODY = _Voice(chord_degrees=(0,), lowest_degree=10, durations_beats=(0.25, 0.5, 0.5, 1, 1, 2))


def generate_keyboard_music(seed: int, duration_s: float) -> Samples:
    """Return random triads under a random melody."""
    rng = np.random.default_rng(seed)
    tonic = rng.choice(TONIC_MIDI_NOTES)
    beat_s = 60 / rng.choice(TEMPOS_BPM)
    decay_s = rng.choice(DECAY_TIMES_S)
    music = np.zeros(round((duration_s + _OVERRUN_S) * SAMPLE_RATE_HZ), np.float32)
    for voice in (_ACCOMPANIMENT, _MELODY):
        onset_s = 0.0
        while onset_s < duration_s:
            note_duration_s = beat_s * rng.choice(voice.durations_beats)
            root_degree = voice.lowest_degree + rng.integers(_DEGREE_RANGE)
            start = round(onset_s * SAMPLE_RATE_HZ)
            for chord_degree in voice.chord_degrees:
                octave, degree = divmod(root_degree + chord_degree, len(MAJOR_SCALE_SEMITONES))
                note = _synthesize_note(tonic + 12 * octave + MAJOR_SCALE_SEMITONES[degree], note_duration_s, decay_s)
                amplitude = rng.uniform(0.02, 0.06)
                music[start : start + len(note)] += amplitude * note
            onset_s += note_duration_s
    return music[: round(duration_s * SAMPLE_RATE_HZ)]


def _synthesize_note(midi_note: int, duration_s: float, decay_s: float) -> Samples:
    """Return a band-limited sawtooth with an exponential decay."""
    times_s = np.arange(round(duration_s * SAMPLE_RATE_HZ), dtype=np.float32) / SAMPLE_RATE_HZ
    frequency_hz = 440 * 2 ** ((midi_note - 69) / 12)
    partial_count = min(PARTIAL_COUNT, int(SAMPLE_RATE_HZ / 2 / frequency_hz))
    partials = np.arange(1, partial_count + 1, dtype=np.float32)[:, None]
    waveform = (np.sin(np.float32(2 * np.pi * frequency_hz) * partials * times_s) / partials).sum(axis=0)
    ramps = np.minimum(1, RAMP_RATE_HZ * np.minimum(times_s, times_s[::-1]))
    return ramps * np.exp(-times_s / decay_s) * waveform

"""Random doorbells, beepers, alarms and tunes, and the near misses that must not be taken for them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples

MAX_PARTIAL_HZ = 7600
MIN_DURATION_S = 1.3
TEMPERED_PROBABILITY = 0.6  # of a pitch on the musical scale, which music then shares exactly
# The frequency ratios of the partials of a pure tone, a square wave, a sawtooth, two bars and a bell.
PARTIAL_RATIOS = (
    (1,),
    (1, 2),
    (1, 3, 5, 7, 9),
    tuple(range(1, 13)),
    (1, 2.76, 5.4),
    (1, 2.76),
    (1, 2, 2.4, 3, 4.2),
)


class Note(NamedTuple):
    onset_s: float
    duration_s: float
    frequency_hz: float


@dataclass(frozen=True)
class SyntheticSound:
    notes: tuple[Note, ...]
    ratios: tuple[float, ...]  # of each partial's frequency to the note's
    amplitudes: tuple[float, ...]
    decay_s: float  # time constant
    ramp_s: float
    sweep_octaves: float = 0.0  # over each note

    def render(self) -> Samples:
        end_s = max(note.onset_s + note.duration_s for note in self.notes)
        samples = np.zeros(int(end_s * SAMPLE_RATE_HZ) + 2, np.float32)
        for onset_s, duration_s, frequency_hz in self.notes:
            times_s = np.arange(int(duration_s * SAMPLE_RATE_HZ), dtype=np.float32) / SAMPLE_RATE_HZ
            frequencies_hz = frequency_hz * 2 ** (self.sweep_octaves * times_s.astype(float) / duration_s)
            phases = (2 * np.pi / SAMPLE_RATE_HZ * np.cumsum(frequencies_hz)).astype(np.float32)
            ramps = np.minimum(1, np.minimum(times_s, times_s[::-1]) / self.ramp_s)
            target = samples[int(onset_s * SAMPLE_RATE_HZ) :][: len(times_s)]
            for ratio, amplitude in zip(self.ratios, self.amplitudes, strict=True):
                if ratio * frequencies_hz.max() < MAX_PARTIAL_HZ:
                    target += amplitude * ramps * np.exp(-times_s * ratio**0.5 / self.decay_s) * np.sin(ratio * phases)
        return samples


def draw_sound(rng: Generator) -> SyntheticSound:
    """Return a chime, a beeper, a tune, a siren or a buzzer."""
    draw_notes = rng.choice([_draw_chime, _draw_beeps, _draw_tune, _draw_buzz], p=[0.33, 0.4, 0.2, 0.07])
    notes = draw_notes(rng)
    ratios = PARTIAL_RATIOS[rng.integers(len(PARTIAL_RATIOS))]
    rolloff = rng.uniform(0.5, 2.5)
    amplitudes = tuple(float(rng.lognormal(sigma=0.4) / ratio**rolloff) for ratio in ratios)
    is_struck = draw_notes is _draw_chime or (draw_notes is _draw_tune and rng.random() < 0.6)
    is_siren = not is_struck and draw_notes is not _draw_tune and rng.random() < 0.12
    return SyntheticSound(
        notes=tuple(notes),
        ratios=ratios,
        amplitudes=amplitudes,
        decay_s=float(2 ** rng.uniform(-2, 0.3)) if is_struck else 100.0,
        ramp_s=float(10 ** rng.uniform(-4, -1.8)),
        sweep_octaves=rng.uniform(-0.7, 0.5) if is_siren else 0.0,
    )


def draw_near_miss(sound: SyntheticSound, rng: Generator) -> SyntheticSound:
    """Return a sound with the same timbre, and another pitch or rhythm."""
    notes = sound.notes
    variant = rng.integers(5) if len(notes) > 1 else 0
    factor_sign = rng.choice([-1, 1])
    if variant == 0:  # another pitch
        factor = float(rng.uniform(1.02, 1.07) ** factor_sign)
        return replace(sound, notes=tuple(note._replace(frequency_hz=note.frequency_hz * factor) for note in notes))
    if variant == 1:  # one note, struck once or held throughout
        end_s = notes[-1].onset_s + notes[-1].duration_s
        return replace(sound, notes=(notes[0]._replace(duration_s=rng.choice([notes[0].duration_s, end_s])),))
    factor = float(rng.uniform(1.25, 2.2) ** factor_sign)
    if variant == 2 and len({note.frequency_hz for note in notes}) > 1:  # the same rhythm, with one pitch changed
        changed_hz = notes[rng.integers(2)].frequency_hz
        factor = 2 ** (int(factor_sign * rng.integers(1, 5)) / 12)
        pitches_hz = [note.frequency_hz * (factor if note.frequency_hz == changed_hz else 1) for note in notes]
        if len(notes) <= 3:
            return replace(sound, notes=tuple(Note(*note[:2], hz) for note, hz in zip(notes, pitches_hz, strict=True)))
        factor = float(rng.uniform(1.25, 2.2) ** factor_sign)
    length_factor = factor if sound.decay_s > 10 else 1  # another tempo
    notes = tuple(Note(note.onset_s * factor, note.duration_s * length_factor, note.frequency_hz) for note in notes)
    if variant == 3 and sound.decay_s > 10 and len(notes) > 2:  # and twice as many notes
        period_s = notes[-1].onset_s + notes[1].onset_s
        notes += tuple(note._replace(onset_s=note.onset_s + period_s) for note in notes)
    return replace(sound, notes=notes)


def _draw_frequency_hz(rng: Generator, low_hz: float, high_hz: float) -> float:
    semitones = 12 * rng.uniform(np.log2(low_hz / 440), np.log2(high_hz / 440))
    return float(440 * 2 ** ((round(semitones) if rng.random() < TEMPERED_PROBABILITY else semitones) / 12))


def _draw_chime(rng: Generator) -> list[Note]:
    frequency_hz = _draw_frequency_hz(rng, 400, 1600)
    interval_s = rng.uniform(0.3, 1.0)
    note_count = rng.choice([1, 2, 3, 4], p=[0.05, 0.65, 0.2, 0.1])
    end_s = max(MIN_DURATION_S, (note_count - 1) * interval_s + rng.uniform(0.7, 2.2))
    is_damped = rng.random() < 0.4  # each note ends when the next begins
    notes = []
    for index in range(note_count):
        duration_s = interval_s if is_damped and index < note_count - 1 else end_s - index * interval_s
        notes.append(Note(index * interval_s, duration_s, frequency_hz))
        frequency_hz *= 2 ** (int(rng.choice([-5, -4, -4, -3, -3, 4])) / 12)
    return notes


def _draw_beeps(rng: Generator) -> list[Note]:
    frequency_hz = _draw_frequency_hz(rng, 500, 4200)
    pitches_hz = [frequency_hz, frequency_hz * rng.choice([1, 0.75, 0.84], p=[0.85, 0.08, 0.07])]
    period_s = float(2 ** rng.uniform(-2.4, 0.3))
    duration_s = max(0.05, period_s * rng.uniform(0.25, 0.7))
    group_size = rng.choice([2, 3, 4, 100], p=[0.1, 0.2, 0.15, 0.55])
    pause_s = rng.uniform(0.3, 1.3)
    end_s = rng.choice([rng.uniform(MIN_DURATION_S, 4), rng.uniform(4, 8)], p=[0.75, 0.25])
    notes = [Note(0, duration_s, frequency_hz)]
    while notes[-1].onset_s + duration_s < end_s:
        onset_s = len(notes) * period_s + len(notes) // group_size * pause_s
        notes.append(Note(onset_s, duration_s, pitches_hz[len(notes) % 2]))
    return notes


def _draw_tune(rng: Generator) -> list[Note]:
    tonic_hz = _draw_frequency_hz(rng, 350, 1800)
    beat_s = rng.uniform(0.15, 0.6)
    legato = rng.choice([0.8, 1, 1, 2.5])
    end_s = rng.uniform(1.5, 6)
    notes = []
    onset_s = 0.0
    while onset_s < end_s:
        step_s = beat_s * rng.choice([1, 1, 1, 2])
        notes.append(Note(onset_s, legato * step_s, tonic_hz * 2 ** (int(rng.choice([0, 2, 4, 5, 7, 9, 12])) / 12)))
        onset_s += step_s
    return notes


def _draw_buzz(rng: Generator) -> list[Note]:
    return [Note(0, rng.uniform(MIN_DURATION_S, 3), _draw_frequency_hz(rng, 200, 3500))]

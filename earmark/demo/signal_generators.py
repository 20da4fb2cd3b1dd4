"""Deterministic synthetic music, speech and noise.

Test fixtures depend on the exact samples for a seed, so the order of the random draws and of the floating-point
operations must not change.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples


class _Voice(NamedTuple):
    """One monophonic part of a piece."""

    octave: int  # above the tonic
    gain: float
    note_lengths_beats: tuple[float, ...]


# Music
VOICES = (
    _Voice(octave=0, gain=0.8, note_lengths_beats=(1, 1, 2)),  # bass
    _Voice(octave=1, gain=0.6, note_lengths_beats=(0.5, 1, 1.5, 2)),  # tenor
    _Voice(octave=2, gain=1.0, note_lengths_beats=(0.25, 0.5, 0.5, 0.75, 1)),  # melody
)
SCALES_SEMITONES = (
    (0, 2, 4, 5, 7, 9, 11),  # major
    (0, 2, 3, 5, 7, 8, 10),  # minor
    (0, 2, 3, 5, 7, 9, 10),  # Dorian
)
MIN_TONIC_HZ = 82.4  # E2; the tonic is drawn from the octave above it
TEMPO_RANGE_BPM = (90, 140)
HARMONIC_NUMBERS = np.arange(1, 9)
HARMONIC_GAIN_RANGE = (0.3, 1)  # times 1 / harmonic number
NOTE_AMPLITUDE = 0.1
NOTE_GAIN_RANGE = (0.6, 1)
NOTE_DECAY_PER_S = 3
NOTE_RAMP_SLOPE_PER_S = 200  # 5 ms ramps at both ends prevent clicks

# Speech
VOWEL_FORMANTS_HZ = np.array(  # F1 to F3 of five vowels (Peterson and Barney 1952)
    [(730, 1090, 2440), (530, 1840, 2480), (270, 2290, 3010), (570, 840, 2410), (300, 870, 2240)]
)
FORMANT_HALF_BANDWIDTH_HZ = 70
SPECTRAL_FLOOR = 0.15  # of the envelope between formants, relative to their peaks
SPECTRAL_TILT_EXPONENT = 0.8
MAX_HARMONIC_HZ = 4000
SPEAKER_F0_RANGE_HZ = (105, 200)
F0_DECLINATION = (1.15, 0.9)  # F0 at the start and the end of a phrase, relative to the speaker's
F0_JITTER_OCTAVES = 0.1  # standard deviation between syllables
F0_GLIDE_RANGE_OCTAVES = (0.1, 0.4)  # within a vowel
PHRASE_SYLLABLE_COUNT_RANGE = (4, 12)
PAUSE_DURATION_RANGE_S = (0.15, 0.5)
VOWEL_DURATION_RANGE_S = (0.1, 0.26)
FRICATIVE_DURATION_RANGE_S = (0.01, 0.08)
FRICATIVE_GAIN_RANGE = (0, 0.05)
SYLLABLE_AMPLITUDE = 0.2
SYLLABLE_GAIN_RANGE = (0.5, 1)

# Noise. The spectrum is flat below this frequency, in cycles per sample, or infrasound would dominate its power.
PINK_NOISE_CORNER_FREQUENCY = 0.005


def generate_music(seed: int, duration_s: float, sample_rate_hz: int = SAMPLE_RATE_HZ) -> Samples:
    """Return a three-part piece of shape (samples,). `seed` determines its key, tempo, timbres and notes."""
    rng = np.random.default_rng(seed)
    tonic_hz = MIN_TONIC_HZ * 2 ** rng.uniform(0, 1)
    beat_duration_s = 60 / rng.uniform(*TEMPO_RANGE_BPM)
    scale = SCALES_SEMITONES[rng.integers(len(SCALES_SEMITONES))]
    music = np.zeros(round(duration_s * sample_rate_hz), np.float32)
    for voice, voice_rng in zip(VOICES, rng.spawn(len(VOICES)), strict=True):
        harmonic_amplitudes = voice_rng.uniform(*HARMONIC_GAIN_RANGE, len(HARMONIC_NUMBERS)) / HARMONIC_NUMBERS
        start_sample = 0
        while start_sample < len(music):
            interval_octaves = voice.octave + voice_rng.integers(2) + voice_rng.choice(scale) / 12
            note_duration_s = beat_duration_s * voice_rng.choice(voice.note_lengths_beats)
            amplitude = NOTE_AMPLITUDE * voice.gain * voice_rng.uniform(*NOTE_GAIN_RANGE)
            note = _synthesize_note(
                tonic_hz * 2**interval_octaves, note_duration_s, harmonic_amplitudes, sample_rate_hz
            )
            note = note[: len(music) - start_sample]
            music[start_sample : start_sample + len(note)] += amplitude * note
            start_sample += len(note)
    return music


def generate_speech(seed: int, duration_s: float) -> Samples:
    """Return speech-like audio of shape (samples,): one speaker's syllables, intonation and pauses, but no words."""
    rng = np.random.default_rng(seed)
    speaker_f0_hz = rng.uniform(*SPEAKER_F0_RANGE_HZ)
    segments: list[Samples] = []
    while sum(map(len, segments)) < duration_s * SAMPLE_RATE_HZ:
        syllable_count = rng.integers(*PHRASE_SYLLABLE_COUNT_RANGE)
        for relative_f0 in np.linspace(*F0_DECLINATION, syllable_count):
            segments.append(_synthesize_syllable(speaker_f0_hz * relative_f0, rng))
        segments.append(np.zeros(_draw_sample_count(PAUSE_DURATION_RANGE_S, rng), np.float32))
    return np.concatenate(segments)[: round(duration_s * SAMPLE_RATE_HZ)]


def add_noise(signal: Samples, snr_db: float, seed: int = 0) -> Samples:
    """Add pink noise to all of `signal`, of shape (samples,). `snr_db` refers to its non-zero samples."""
    sample_count = len(signal)
    spectrum = np.fft.rfft(np.random.default_rng(seed).standard_normal(sample_count))
    spectrum /= np.sqrt(np.maximum(np.fft.rfftfreq(sample_count), PINK_NOISE_CORNER_FREQUENCY))
    noise = np.fft.irfft(spectrum, sample_count)
    noise *= signal[signal != 0].std() / noise.std() * 10 ** (-snr_db / 20)
    return (signal + noise).astype(np.float32)


def _synthesize_note(
    f0_hz: float, duration_s: float, harmonic_amplitudes: NDArray[np.float64], sample_rate_hz: int
) -> Samples:
    """Return a plucked note: the harmonics below the Nyquist frequency, with an exponential decay."""
    time_s = np.arange(round(duration_s * sample_rate_hz), dtype=np.float32) / sample_rate_hz
    is_below_nyquist = f0_hz * HARMONIC_NUMBERS < sample_rate_hz / 2
    angular_frequencies = (2 * np.pi * f0_hz * HARMONIC_NUMBERS[is_below_nyquist]).astype(np.float32)
    amplitudes = harmonic_amplitudes[is_below_nyquist, None].astype(np.float32)
    waveform = (amplitudes * np.sin(np.outer(angular_frequencies, time_s))).sum(axis=0)
    ramps = np.minimum(1, NOTE_RAMP_SLOPE_PER_S * np.minimum(time_s, time_s[::-1]))
    envelope = np.exp(-NOTE_DECAY_PER_S * time_s) * ramps
    return np.asarray(envelope * waveform)


def _synthesize_syllable(f0_hz: float, rng: np.random.Generator) -> Samples:
    """Return a fricative, which is high-passed noise, followed by a vowel."""
    vowel = _synthesize_vowel(f0_hz, rng)
    white_noise = rng.standard_normal(_draw_sample_count(FRICATIVE_DURATION_RANGE_S, rng))
    fricative = np.diff(white_noise) * rng.uniform(*FRICATIVE_GAIN_RANGE)
    amplitude = SYLLABLE_AMPLITUDE * rng.uniform(*SYLLABLE_GAIN_RANGE)
    return np.asarray(amplitude * np.concatenate([fricative, vowel]), np.float32)


def _synthesize_vowel(f0_hz: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return a harmonic series that is shaped by the formants of a random vowel, and glides in pitch."""
    progress = np.linspace(0, 1, _draw_sample_count(VOWEL_DURATION_RANGE_S, rng), dtype=np.float32)
    offset_octaves = rng.normal(0, F0_JITTER_OCTAVES)
    glide_octaves = rng.choice([-1, 1]) * rng.uniform(*F0_GLIDE_RANGE_OCTAVES)
    f0_contour_hz = f0_hz * 2 ** (offset_octaves + glide_octaves * (progress - 0.5))
    phase = 2 * np.pi * np.cumsum(f0_contour_hz) / SAMPLE_RATE_HZ

    harmonic_numbers = np.arange(1, MAX_HARMONIC_HZ // f0_hz)
    formant_distances_hz = harmonic_numbers[:, None] * f0_hz - rng.choice(VOWEL_FORMANTS_HZ)
    formant_gains = (1 / np.hypot(1, formant_distances_hz / FORMANT_HALF_BANDWIDTH_HZ)).sum(axis=1)
    harmonic_amplitudes = (SPECTRAL_FLOOR + formant_gains) / harmonic_numbers**SPECTRAL_TILT_EXPONENT

    waveform = harmonic_amplitudes @ np.sin(np.outer(harmonic_numbers, phase))
    return np.asarray(waveform * np.abs(np.sin(np.pi * progress)))


def _draw_sample_count(duration_range_s: tuple[float, float], rng: np.random.Generator) -> int:
    return round(rng.uniform(*duration_range_s) * SAMPLE_RATE_HZ)

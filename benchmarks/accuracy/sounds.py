"""The signals of the test sets for learned sounds. They share no code with the sounds of training."""

from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.accuracy.corpus import SAMPLE_RATE_HZ

BAR_PARTIALS = {1: 1.0, 2.76: 0.35, 5.4: 0.1}  # amplitude by frequency ratio
SQUARE_PARTIALS = {1: 1.0, 3: 1 / 3, 5: 1 / 5}
PURE_PARTIALS = {1: 1.0}
RAMP_S = 0.004
PEAK_AMPLITUDE = 0.5


def synthesize_notes(
    notes: Sequence[tuple[float, float, float]], partials: dict[float, float], decay_s: float = np.inf
) -> np.ndarray:
    """Sum notes that are given as `(onset_s, duration_s, frequency_hz)`."""
    end_s = max(onset_s + duration_s for onset_s, duration_s, _ in notes)
    times_s = np.arange(round(end_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    samples = np.zeros(len(times_s))
    for onset_s, duration_s, frequency_hz in notes:
        ages_s = np.maximum(times_s - onset_s, 0)
        envelope = np.clip(np.minimum(ages_s, duration_s - ages_s) / RAMP_S, 0, 1) * np.exp(-ages_s / decay_s)
        for ratio, amplitude in partials.items():
            if ratio * frequency_hz < SAMPLE_RATE_HZ / 2:
                samples += amplitude * envelope * np.sin(2 * np.pi * ratio * frequency_hz * ages_s)
    return (PEAK_AMPLITUDE * samples / np.abs(samples).max()).astype(np.float32)


def synthesize_beeps(
    onsets_s: Sequence[float], duration_s: float, frequency_hz: float, partials: dict[float, float] = PURE_PARTIALS
) -> np.ndarray:
    return synthesize_notes([(onset_s, duration_s, frequency_hz) for onset_s in onsets_s], partials)


WESTMINSTER_HZ = (830.6, 659.3, 740.0, 493.9, 493.9, 740.0, 830.6, 659.3)
JINGLE_HZ = (1318.5, 1760.0, 1661.2, 1480.0, 1318.5, 1108.7, 1174.7, 1318.5, 1480.0, 987.8)

# The oven differs from the microwave only in pitch, and the timer only in rhythm.
SOUND_GENERATORS: dict[str, Callable[[], np.ndarray]] = {
    "ding-dong": lambda: synthesize_notes([(0, 2, 659.3), (0.6, 1.4, 523.3)], BAR_PARTIALS, decay_s=0.5),
    "short-ding-dong": lambda: synthesize_notes([(0, 1.5, 932.3), (0.45, 1.05, 740.0)], PURE_PARTIALS, decay_s=0.45),
    "westminster": lambda: synthesize_notes(
        [(0.6 * index, 1.2, hz) for index, hz in enumerate(WESTMINSTER_HZ)], BAR_PARTIALS, decay_s=0.4
    ),
    "microwave": lambda: synthesize_beeps([0, 0.7, 1.4, 2.1, 2.8], 0.35, 2000),
    "oven": lambda: synthesize_beeps([0, 0.7, 1.4, 2.1, 2.8], 0.35, 2100),
    "timer": lambda: synthesize_beeps([0, 0.35, 0.7, 1.05, 1.4], 0.15, 2000),
    "alarm": lambda: synthesize_beeps([0, 1, 2, 4, 5, 6], 0.5, 3150),  # the temporal-three pattern, twice
    "alarm-clock": lambda: synthesize_beeps([index // 4 + index % 4 / 8 for index in range(12)], 0.06, 4096),
    "intercom": lambda: synthesize_beeps([0, 1], 0.7, 440, SQUARE_PARTIALS),
    "washing-machine": lambda: synthesize_notes(
        [(0.3 * index, 0.26, hz) for index, hz in enumerate(JINGLE_HZ)], SQUARE_PARTIALS
    ),
}

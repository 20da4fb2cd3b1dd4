"""The test of a new template against its own recording, in simulated rooms and noise. Nothing is stored."""

import numpy as np
from numpy.random import Generator

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.sounds.matcher import SoundMatcher
from earmark.dsp.sounds.template import SoundTemplate
from earmark.dsp.spectral.stft import compute_spectra
from earmark.dsp.types import Samples
from earmark.engine.decision import DecisionPolicy
from earmark.engine.parameters import DEFAULT_PARAMETERS

MAX_TESTED_DURATION_S = 10  # of the sound's beginning
REVERBERATION_TIMES_S = (0.2, 0.3, 0.3, 0.4, 0.4, 0.5, 0.5, 0.6)  # one simulated room each
MIN_DETECTION_COUNT = 6
NOISE_CORNER_HZ = 100  # the noise is pink above it
IMPOSTOR_COUNT = 3
IMPOSTOR_BANDWIDTH_HZ = 300  # to each side of the frequencies of the sound


def find_sound_problem(template: SoundTemplate, sound: Samples) -> str | None:
    """Return why the mono `sound` could not be recognized by `template`, or None if it could."""
    rng = np.random.default_rng(0)
    recording = np.pad(sound[: MAX_TESTED_DURATION_S * SAMPLE_RATE_HZ], SAMPLE_RATE_HZ)
    if any(_is_detected(template, _smear_spectrum(recording, rng)) for _ in range(IMPOSTOR_COUNT)):
        return "the sound has no clear pitch, so other noises with the same rhythm would be taken for it"
    detection_count = sum(
        _is_detected(template, _simulate_noisy_room(recording, rt60_s, rng)) for rt60_s in REVERBERATION_TIMES_S
    )
    if detection_count < MIN_DETECTION_COUNT:
        return (
            f"the sound was recognised in only {detection_count} of {len(REVERBERATION_TIMES_S)} simulated noisy "
            f"rooms, and {MIN_DETECTION_COUNT} are needed; it must have clear tones in a distinctive pattern, so "
            "record more of it, or closer to the microphone"
        )
    return None


def _is_detected(template: SoundTemplate, recording: Samples) -> bool:
    policy = DecisionPolicy(0, DEFAULT_PARAMETERS.decision)
    matches = SoundMatcher(template).push(compute_spectra(recording), is_last=True)
    return any(policy.decide_sound(match.score, is_active=False).accepted for match in matches)


def _simulate_noisy_room(recording: Samples, rt60_s: float, rng: Generator) -> Samples:
    """Add reverberation as strong as the direct path, and pink noise as strong as the sound between its margins."""
    times_s = np.arange(round(rt60_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    response = rng.standard_normal(len(times_s)) * 10 ** (-3 * times_s / rt60_s)
    response[0] = np.linalg.norm(response)
    sample_count = len(recording)
    image = np.fft.irfft(np.fft.rfft(recording) * np.fft.rfft(response, sample_count), sample_count)
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE_HZ)
    noise = _generate_noise(np.maximum(frequencies_hz, NOISE_CORNER_HZ) ** -0.5, sample_count, rng)
    return np.asarray(image / image[SAMPLE_RATE_HZ:-SAMPLE_RATE_HZ].std() + noise, np.float32)


def _smear_spectrum(recording: Samples, rng: Generator) -> Samples:
    """Return noise with the rhythm and the coarse spectrum of `recording`, by ring modulation."""
    frequencies_hz = np.fft.rfftfreq(len(recording), 1 / SAMPLE_RATE_HZ)
    return recording * _generate_noise(1.0 * (frequencies_hz < IMPOSTOR_BANDWIDTH_HZ), len(recording), rng)


def _generate_noise(gains: np.ndarray, sample_count: int, rng: Generator) -> Samples:
    """Return Gaussian noise of unit power, whose spectrum has the relative amplitudes `gains`."""
    noise = np.fft.irfft(gains * np.fft.rfft(rng.standard_normal(sample_count)), sample_count)
    return np.asarray(noise / noise.std(), np.float32)

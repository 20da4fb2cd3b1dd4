"""Doorbells and beepers, and their enrollment."""

import math

import numpy as np

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.sounds.extraction import extract_template, trim_recording
from earmark.index.ingest.add import add_enrolled_track
from earmark.index.ingest.enrollment import enroll_audio
from earmark.index.track import Track


def generate_beeps(frequency_hz=2000, period_s=0.6, beep_count=5):
    """Return equal beeps with a duty cycle of one half, and no final pause."""
    times_s = np.arange(round((beep_count - 0.5) * period_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    return np.float32(0.1 * (times_s % period_s < period_s / 2) * np.sin(2 * np.pi * frequency_hz * times_s))


def generate_ding_dong(frequencies_hz=(659, 523), duration_s=2.0):
    """Return two struck bars, 0.6 s apart."""
    times_s = np.arange(round(duration_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    samples = np.zeros(len(times_s))
    for onset_s, frequency_hz in zip((0, 0.6), frequencies_hz, strict=True):
        phases = 2 * np.pi * frequency_hz * times_s
        envelope = (times_s >= onset_s) * np.exp(-2.5 * (times_s - onset_s))
        samples += 0.1 * envelope * (np.sin(phases) + 0.3 * np.sin(2.76 * phases))
    return np.float32(samples)


def create_template(samples):
    return extract_template(*trim_recording(np.pad(samples, SAMPLE_RATE_HZ)))


def store_sound(library, title, samples, *, has_template=True):
    """Store a sound without the self-test. Without a template, it is what release 0.1.0 stored."""
    sound_test = (lambda template, sound: None) if has_template else None
    peaks, duration_s, template = enroll_audio([samples], 60, math.inf, on_stage=None, sound_test=sound_test)
    track = Track("", None, title, duration=duration_s, kind="sound")
    return add_enrolled_track(library, track, peaks.tobytes(), template)


def overlay_sound(background, sound, start_s, snr_db=0):
    """Return `background` with `sound` added, `snr_db` above the part that it overlaps."""
    mixture = background.copy()
    overlapped = mixture[round(start_s * SAMPLE_RATE_HZ) :][: len(sound)]
    overlapped += sound * np.float32(10 ** (snr_db / 20) * overlapped.std() / sound.std())
    return mixture

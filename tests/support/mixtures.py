"""Music and talkers in the simulated room, and a measure of how well they are separated."""

from functools import cache

import numpy as np

from earmark.demo.room_simulation import simulate_source
from earmark.demo.signal_generators import generate_speech
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.spectral.istft import InverseStft
from earmark.dsp.spectral.stft import Stft
from tests.support.audio_files import get_excerpt

MUSIC_START_S = 2  # track position at which `simulate_music` begins


@cache
def simulate_music(title="First", azimuth_deg=40, duration_s=14):
    """Return the source image of a track of the shared library, shape `(samples, channels)`. Do not modify it."""
    return simulate_source(get_excerpt(title, MUSIC_START_S, duration_s), azimuth_deg)


@cache
def simulate_talker(seed=0, azimuth_deg=200, duration_s=14):
    """Return the source image of generated speech, shape `(samples, channels)`. Do not modify it."""
    return simulate_source(generate_speech(seed, duration_s), azimuth_deg)


def separate_mixture(separator, mixture):
    """Separate `mixture`, shape `(samples, channels)`, into slightly shorter signals, shape `(sources, samples)`."""
    spectra = Stft(mixture.shape[1]).push(mixture.T)
    return InverseStft().push(separator.separate_frames(spectra))


def compute_sdr_db(estimate, reference, start_s=5):
    """Return the signal-to-distortion ratio of `estimate` from `start_s` on, which excludes the adaptation time."""
    start_sample = round(start_s * SAMPLE_RATE_HZ)
    target = reference[start_sample : len(estimate)]
    distortion = estimate[start_sample:] - target
    return 20 * np.log10(target.std() / distortion.std())


@cache
def generate_stereo_mix(duration_s=14):
    """Return a line input, shape `(samples, 2)`: the track "First" in wide stereo, and a voice in the center."""
    music = get_excerpt("First", MUSIC_START_S, duration_s)
    voice = generate_speech(0, duration_s)
    center = 0.03 * (music / music.std() + voice / voice.std())
    side = 0.5 * np.roll(center, SAMPLE_RATE_HZ // 20)  # a reflection after 50 ms, as a stereo reverb adds it
    return np.stack([center + side, center - side], axis=1).astype(np.float32)

"""A synthetic side of a record, with surface noise."""

from functools import cache

import numpy as np

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ

TRACK_TIMES_S = ((6, 26), (28.5, 48.5), (52, 72))
SIDE_DURATION_S = 90
QUIET_PASSAGE_S = (35, 41)
QUIET_PASSAGE_GAIN = 0.04
REVOLUTION_SAMPLES = round(1.8 * SAMPLE_RATE_HZ)


def get_slice(start_s, end_s):
    return slice(round(start_s * SAMPLE_RATE_HZ), round(end_s * SAMPLE_RATE_HZ))


@cache
def generate_side(track_times_s=TRACK_TIMES_S):
    """Return samples of shape (samples,), with hiss, hum, crackle and a popping run-out groove. Do not modify them."""
    rng = np.random.default_rng(0)
    samples = np.zeros(SIDE_DURATION_S * SAMPLE_RATE_HZ, np.float32)
    for index, (start_s, end_s) in enumerate(track_times_s):
        music = generate_music(300 + index, end_s - start_s)
        samples[get_slice(start_s, end_s)] = 0.05 * music / music.std()
    samples[get_slice(*QUIET_PASSAGE_S)] *= QUIET_PASSAGE_GAIN
    samples += 2e-4 * rng.standard_normal(len(samples))
    samples += 2e-4 * np.sin(2 * np.pi * 150 * np.arange(len(samples)) / SAMPLE_RATE_HZ)
    samples[rng.integers(len(samples), size=15 * SIDE_DURATION_S)] += 0.002 * rng.lognormal(size=15 * SIDE_DURATION_S)
    samples[get_slice(75, SIDE_DURATION_S)][::REVOLUTION_SAMPLES] += 0.2
    samples[0] = 0.5  # the stylus lands
    return samples

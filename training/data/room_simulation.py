"""The acoustic path from a source to the microphones, for all training.

One microphone needs no geometry, so its impulse response is statistical, which is fast. An array needs consistent
delays between its microphones, so its responses come from the image-source method (Allen and Berkley 1979).
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import butter, fftconvolve, oaconvolve, sosfilt

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from training.data.corpus import db_to_amplitude, normalize_power
from training.data.noise_generators import apply_random_equalizer

SPEED_OF_SOUND_M_PER_S = 343.0
SOURCE_POSITION_COUNT = 5
MAX_REFLECTION_ORDER = 36  # later reflections are 40 dB down even in the most reverberant room here
MIN_ROOM_SIZE_M = (4.6, 4.6, 2.4)
MAX_ROOM_SIZE_M = (8.0, 6.5, 3.2)
SOURCE_DISTANCE_RANGE_M = (0.8, 2.0)  # horizontal, from the array's center
MIN_WALL_DISTANCE_M = 2.1  # of the array, so that every source is inside the room
MAX_AZIMUTH_JITTER_RAD = 0.3  # leaves more than 35 degrees between sources

_RESPONSE_LENGTH_RT60 = 0.8  # a statistical response is truncated at -48 dB
_MIXING_TIME_S = 0.04  # after which every sample holds a reflection
_INITIAL_ECHO_DENSITY = 0.01  # reflections per sample


class ArrayRoom(NamedTuple):
    """A room with a microphone array and `SOURCE_POSITION_COUNT` source positions."""

    impulse_responses: np.ndarray  # (positions, taps, microphones)
    tdoas: np.ndarray  # (positions, microphones): the direct path's delay after microphone 0, in samples

    def render_source(self, signal: Samples, position_index: int) -> Samples:
        """Return the image of a mono source as `(samples, microphones)`."""
        image = oaconvolve(signal[:, None], self.impulse_responses[position_index], axes=0)
        return image[: len(signal)].astype(np.float32)


def simulate_loudspeaker(music: Samples, rng: Generator) -> Samples:
    """Apply a random bass roll-off (45 to 290 Hz), frequency response and soft clipping."""
    cutoff_hz = 2 ** rng.uniform(5.5, 8.2)
    filtered = sosfilt(butter(2, cutoff_hz, "highpass", fs=SAMPLE_RATE_HZ, output="sos"), music)
    equalized = apply_random_equalizer(normalize_power(filtered), rng, ripple_db=4)
    headroom = rng.uniform(2, 10)
    return np.tanh(equalized / headroom)


def add_reverberation(signal: Samples, rng: Generator, rt60_s: float) -> Samples:
    """Convolve with a direct path and decaying reflections of growing density (Polack 1993), and normalize."""
    times_s = np.arange(int(_RESPONSE_LENGTH_RT60 * rt60_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    has_reflection = rng.random(len(times_s)) < _INITIAL_ECHO_DENSITY + (times_s / _MIXING_TIME_S) ** 2
    response = has_reflection * rng.standard_normal(len(times_s)) * 10 ** (-3 * times_s / rt60_s)
    direct_to_reverberant_db = rng.uniform(-12, 5)
    response[0] = np.linalg.norm(response) * db_to_amplitude(direct_to_reverberant_db)
    return normalize_power(fftconvolve(signal, response.astype(np.float32))[: len(signal)])


def build_circular_array(microphone_count: int, radius_m: float) -> np.ndarray:
    """Return `(microphones, 3)` positions in the horizontal plane, in meters."""
    angles = 2 * np.pi * np.arange(microphone_count) / microphone_count
    return radius_m * np.stack([np.cos(angles), np.sin(angles), np.zeros(microphone_count)], axis=1)


def draw_array_geometry(rng: Generator) -> np.ndarray:
    """Return `(microphones, 3)` positions in meters, mostly like those of commercial arrays."""
    microphone_count = rng.choice([2, 3, 4, 6], p=[0.33, 0.05, 0.55, 0.07])
    is_linear = microphone_count == 4 and rng.random() < 0.15
    if is_linear:
        spacing_m = rng.uniform(0.02, 0.05)
        return np.outer(np.arange(microphone_count) - (microphone_count - 1) / 2, [spacing_m, 0, 0])
    max_radius_m = 0.045 if rng.random() < 0.85 else 0.1
    return build_circular_array(microphone_count, rng.uniform(0.025, max_radius_m))


def simulate_array_room(rng: Generator, geometry: np.ndarray, rt60_s: float) -> ArrayRoom:
    """Return a random shoebox room around an array with the `(microphones, 3)` positions `geometry`."""
    import pyroomacoustics  # slow to import, and not needed for a single microphone

    size_m = rng.uniform(MIN_ROOM_SIZE_M, MAX_ROOM_SIZE_M)
    absorption, reflection_order = pyroomacoustics.inverse_sabine(rt60_s, size_m)
    room = pyroomacoustics.ShoeBox(
        size_m,
        fs=SAMPLE_RATE_HZ,
        materials=pyroomacoustics.Material(absorption),
        max_order=min(reflection_order, MAX_REFLECTION_ORDER),
    )
    floor_position_m = rng.uniform(MIN_WALL_DISTANCE_M, size_m[:2] - MIN_WALL_DISTANCE_M)
    array_height_m = rng.uniform(0.7, 1.2)
    center_m = np.array([*floor_position_m, array_height_m])
    microphones_m = center_m + geometry
    sources_m = center_m + _draw_source_positions(rng)
    room.add_microphone_array(microphones_m.T)
    for source_m in sources_m:
        room.add_source(source_m)
    room.compute_rir()

    filter_delay = pyroomacoustics.constants.get("frac_delay_length") // 2
    tap_count = min(len(response) for microphone in room.rir for response in microphone)
    responses = [[response[filter_delay:tap_count] for response in microphone] for microphone in room.rir]
    distances_m = np.linalg.norm(sources_m[:, None] - microphones_m, axis=2)
    tdoas = (distances_m - distances_m[:, :1]) * SAMPLE_RATE_HZ / SPEED_OF_SOUND_M_PER_S
    return ArrayRoom(np.array(responses, np.float32).transpose(1, 2, 0), tdoas)


def _draw_source_positions(rng: Generator) -> np.ndarray:
    """Return `(SOURCE_POSITION_COUNT, 3)` positions around the array's center, in meters."""
    count = SOURCE_POSITION_COUNT
    azimuths = rng.uniform(0, 2 * np.pi) + rng.permutation(count) * 2 * np.pi / count
    azimuths += rng.uniform(-MAX_AZIMUTH_JITTER_RAD, MAX_AZIMUTH_JITTER_RAD, count)
    distances_m = rng.uniform(*SOURCE_DISTANCE_RANGE_M, count)
    heights_m = rng.uniform(0, 0.6, count)
    return np.stack([distances_m * np.cos(azimuths), distances_m * np.sin(azimuths), heights_m], axis=1)

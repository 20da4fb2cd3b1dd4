"""A microphone array in a shoebox room, simulated by the image-source method (Allen and Berkley 1979)."""

import numpy as np
import scipy.signal
import soxr
from numpy.typing import NDArray

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import ArrayGeometry, Samples

CIRCULAR_ARRAY: ArrayGeometry = ((0.032, 0.0, 0.0), (0.0, 0.032, 0.0), (-0.032, 0.0, 0.0), (0.0, -0.032, 0.0))

ROOM_SIZE_M = np.array([5.6, 4.7, 2.6])
ARRAY_POSITION_M = np.array([2.5, 2.2, 0.9])
SOURCE_DISTANCE_M = 1.3  # horizontally from the array
SOURCE_HEIGHT_M = 0.3  # above the array
SPEED_OF_SOUND_M_PER_S = 343.0

# These two give a reverberation time of about 0.3 s.
REFLECTION_COEFFICIENT = -0.8
MAX_REFLECTION_ORDER = 14  # along each axis

IMPULSE_RESPONSE_DURATION_S = 0.25
OVERSAMPLING_FACTOR = 16  # arrival times are rounded to 1/16 of a sample

SOURCE_RMS = 0.03
SENSOR_NOISE_RMS = 3e-4


def simulate_source(signal: Samples, azimuth_deg: float, geometry: ArrayGeometry = CIRCULAR_ARRAY) -> Samples:
    """Return the spatial image of a point source, of shape (samples, microphones).

    Args:
        signal: The dry source signal, of shape (samples,). The image is scaled to `SOURCE_RMS` where this is non-zero.
        azimuth_deg: The direction of the source, counterclockwise from the x axis.
        geometry: The microphone positions in meters, relative to the center of the array.
    """
    azimuth_rad = np.radians(azimuth_deg)
    source_offset_m = np.array(
        [SOURCE_DISTANCE_M * np.cos(azimuth_rad), SOURCE_DISTANCE_M * np.sin(azimuth_rad), SOURCE_HEIGHT_M]
    )
    image_positions_m, image_gains = _compute_image_sources(ARRAY_POSITION_M + source_offset_m)
    impulse_responses = [
        _compute_impulse_response(image_positions_m - ARRAY_POSITION_M - microphone_position_m, image_gains)
        for microphone_position_m in geometry
    ]
    reverberant = scipy.signal.oaconvolve(signal[:, None], np.stack(impulse_responses, axis=1), axes=0)[: len(signal)]
    return np.asarray(SOURCE_RMS * reverberant / reverberant[np.abs(signal) > 0].std(), np.float32)


def mix_sources(*source_images: Samples) -> Samples:
    """Sum spatial images of shape (samples, microphones), and add white sensor noise."""
    sensor_noise = np.random.default_rng(0).standard_normal(source_images[0].shape, np.float32)
    return np.asarray(sum(source_images) + SENSOR_NOISE_RMS * sensor_noise)


def _compute_image_sources(source_position_m: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the positions (images, 3) and the reflection gains (images,) of the source's mirror images."""
    order_range = slice(-MAX_REFLECTION_ORDER, MAX_REFLECTION_ORDER + 1)
    reflection_orders = np.mgrid[order_range, order_range, order_range].reshape(3, -1).T
    positions_in_room_m = np.where(reflection_orders % 2, ROOM_SIZE_M - source_position_m, source_position_m)
    positions_m = reflection_orders * ROOM_SIZE_M + positions_in_room_m
    gains = REFLECTION_COEFFICIENT ** np.abs(reflection_orders).sum(axis=1)
    return positions_m, gains


def _compute_impulse_response(image_offsets_m: NDArray[np.float64], image_gains: NDArray[np.float64]) -> Samples:
    """Return the room impulse response for image sources at `image_offsets_m` (images, 3) from a microphone."""
    distances_m = np.linalg.norm(image_offsets_m, axis=1)
    delays_s = distances_m / SPEED_OF_SOUND_M_PER_S
    arrival_indices = np.rint(delays_s * OVERSAMPLING_FACTOR * SAMPLE_RATE_HZ).astype(int)
    tap_count = round(IMPULSE_RESPONSE_DURATION_S * OVERSAMPLING_FACTOR * SAMPLE_RATE_HZ)
    oversampled_response = np.bincount(arrival_indices, image_gains / distances_m, tap_count)[:tap_count]
    return np.asarray(soxr.resample(oversampled_response, OVERSAMPLING_FACTOR, 1), np.float32)

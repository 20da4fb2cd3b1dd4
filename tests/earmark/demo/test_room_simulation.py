import numpy as np
import pytest

from earmark.demo.room_simulation import (
    SENSOR_NOISE_RMS,
    SOURCE_RMS,
    SPEED_OF_SOUND_M_PER_S,
    mix_sources,
    simulate_source,
)
from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ


def test_direct_path_delay_matches_geometry():
    spacing_m = 0.4
    geometry = ((spacing_m / 2, 0, 0), (-spacing_m / 2, 0, 0))
    impulse = np.full(SAMPLE_RATE_HZ // 4, 1e-9, np.float32)  # non-zero, so that all of it sets the level
    impulse[0] = 1

    near_arrival, far_arrival = simulate_source(impulse, azimuth_deg=0, geometry=geometry).argmax(axis=0)

    assert far_arrival - near_arrival == pytest.approx(spacing_m / SPEED_OF_SOUND_M_PER_S * SAMPLE_RATE_HZ, abs=1.5)


def test_mixture_has_nominal_source_and_noise_levels():
    source_image = simulate_source(generate_music(0, 1), azimuth_deg=40)

    assert source_image.shape == (SAMPLE_RATE_HZ, 4)
    assert source_image.std() == pytest.approx(SOURCE_RMS, rel=0.01)
    assert (mix_sources(source_image) - source_image).std() == pytest.approx(SENSOR_NOISE_RMS, rel=0.02)

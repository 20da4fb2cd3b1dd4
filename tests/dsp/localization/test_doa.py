import numpy as np
import pytest

from earmark.dsp.localization.doa import SPEED_OF_SOUND_M_PER_SAMPLE, estimate_azimuth_deg

SQUARE_ARRAY = 0.04 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
LINEAR_ARRAY = np.array([[0, 0, 0], [0.04, 0, 0], [0.08, 0, 0]])


def compute_tdoas(positions, azimuth_deg):
    direction = [np.cos(np.radians(azimuth_deg)), np.sin(np.radians(azimuth_deg)), 0]
    return np.float32((positions[0] - positions) @ direction / SPEED_OF_SOUND_M_PER_SAMPLE)


@pytest.mark.parametrize("azimuth_deg", [0, 40, 180, 200, 359])
def test_planar_array_recovers_the_azimuth(azimuth_deg):
    assert estimate_azimuth_deg(SQUARE_ARRAY, compute_tdoas(SQUARE_ARRAY, azimuth_deg)) == azimuth_deg


@pytest.mark.parametrize(("azimuth_deg", "expected_deg"), [(60, 60), (300, 60), (150, 150), (210, 150)])
def test_linear_array_reports_the_left_side(azimuth_deg, expected_deg):
    assert estimate_azimuth_deg(LINEAR_ARRAY, compute_tdoas(LINEAR_ARRAY, azimuth_deg)) == expected_deg

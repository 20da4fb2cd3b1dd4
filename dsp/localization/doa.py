"""Far-field direction of arrival (DOA) from TDOAs and a known array geometry."""

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import FloatArray

SPEED_OF_SOUND_M_PER_SAMPLE = 343 / SAMPLE_RATE_HZ

# An array whose width is less than this fraction of its length is treated as linear.
RANK_TOLERANCE = 1e-3


def estimate_azimuth_deg(microphone_positions: NDArray[np.float64], tdoas: FloatArray) -> int:
    """Fit a plane wave to `tdoas` by least squares, and return its azimuth.

    A linear array cannot distinguish its two sides. The side to the left of the line from the first microphone to
    the last is returned.

    Args:
        microphone_positions: Shape `(channels, 3)`, in meters. The z coordinate is ignored.
        tdoas: Shape `(channels,)`, in samples.

    Returns:
        Degrees from the x axis toward the y axis, in `range(360)`.
    """
    positions = microphone_positions[:, :2] - microphone_positions[:, :2].mean(axis=0)
    path_advances_m = -SPEED_OF_SOUND_M_PER_SAMPLE * (tdoas - tdoas.mean())
    direction, _, rank, _ = np.linalg.lstsq(positions, path_advances_m, rcond=RANK_TOLERANCE)
    if rank == 1:
        axis = positions[-1] - positions[0]
        left_normal = np.array([-axis[1], axis[0]]) / np.linalg.norm(axis)
        direction += np.sqrt(max(0.0, 1 - float(direction @ direction))) * left_normal
    return round(float(np.degrees(np.arctan2(direction[1], direction[0])))) % 360

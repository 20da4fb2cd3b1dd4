"""The spectrogram in which learned sounds are detected."""

import math
from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import POWER_FLOOR
from earmark.dsp.types import BandLevels, FloatArray

MIN_BAND = 32  # 125 Hz: hum and footsteps lie below it, and no doorbell does
SILENCE_LEVEL = math.log(POWER_FLOOR) / 2
DILATION_RADIUS = 2  # bands


class Spectrogram(NamedTuple):
    """Levels in nepers. Time is the last axis, so that the envelope of a band is contiguous."""

    levels: FloatArray  # (BAND_COUNT, frames)
    dilated_levels: FloatArray  # (BAND_COUNT, frames): see `dilate_levels`
    total_levels: FloatArray  # (frames,)


def create_spectrogram(levels: BandLevels) -> Spectrogram:
    return Spectrogram(levels.T.copy(), dilate_levels(levels).T.copy(), compute_total_levels(levels))


def dilate_levels(levels: BandLevels) -> BandLevels:
    """Return the maximum over `DILATION_RADIUS` bands to each side, which tolerates a slight detuning."""
    dilated = levels.copy()
    for distance in range(1, DILATION_RADIUS + 1):
        np.maximum(dilated[:, distance:], levels[:, :-distance], out=dilated[:, distance:])
        np.maximum(dilated[:, :-distance], levels[:, distance:], out=dilated[:, :-distance])
    return dilated


def compute_total_levels(levels: BandLevels) -> FloatArray:
    """Return the level of each frame's summed power from `MIN_BAND` up."""
    return np.asarray(np.log(np.exp(2 * levels[:, MIN_BAND:]).sum(axis=1)) / 2, np.float32)

"""What a segment's envelopes may look like in an unknown room. Levels are in nepers."""

from typing import NamedTuple

import numpy as np

from earmark.dsp.sounds.template import SoundSegment
from earmark.dsp.types import FloatArray

TYPICAL_DECAY = 1.1  # per frame: a reverberation time of 0.4 s
SLOWEST_DECAY = 0.55  # per frame: 0.8 s
VISIBLE_RANGE = 2.5  # below a partial's maximum; the background usually hides the rest
ON_RANGE = 1.5  # below a partial's maximum, over which a frame's weight as "on" falls to 0
MIN_OFF_WEIGHT = 0.01  # so that a partial that is never off has a defined mean
IMPORTANCE_EXPONENT = 0.3  # of a partial's energy; weak partials count too, since a room may favor them
CHANGE_LAG = 2  # frames over which onsets and decays are measured
NORM_FLOOR = 1e-3


class EnvelopeModel(NamedTuple):
    """Arrays are `(partials, frames)` unless noted, and levels are relative to each partial's maximum."""

    segment: SoundSegment
    peak_levels: FloatArray  # (partials,): relative to the strongest
    importances: FloatArray  # (partials,): they sum to 1
    levels: FloatArray  # without further reverberation
    typical_levels: FloatArray  # with typical reverberation
    upper_levels: FloatArray  # with the longest reverberation
    unit_envelopes: FloatArray  # the visible part of `typical_levels`, with zero mean and unit norm
    on_weights: FloatArray  # each row sums to 1
    off_weights: FloatArray  # each row sums to 1


def create_envelope_model(segment: SoundSegment) -> EnvelopeModel:
    peak_levels = segment.levels.max(axis=1)
    levels = segment.levels - peak_levels[:, None]
    typical_levels = _add_decay(levels, TYPICAL_DECAY)
    importances = np.exp(2 * segment.levels).sum(axis=1) ** IMPORTANCE_EXPONENT
    return EnvelopeModel(
        segment=segment,
        peak_levels=peak_levels,
        importances=importances / importances.sum(),
        levels=levels,
        typical_levels=typical_levels,
        upper_levels=_add_decay(levels, SLOWEST_DECAY),
        unit_envelopes=normalize_envelopes(np.maximum(typical_levels, -VISIBLE_RANGE)),
        on_weights=_normalize_weights(np.maximum(1 + levels / ON_RANGE, 0)),
        off_weights=_normalize_weights(np.clip(-typical_levels / ON_RANGE - 1, MIN_OFF_WEIGHT, 1)),
    )


def normalize_envelopes(envelopes: FloatArray) -> FloatArray:
    """Give the last axis zero mean and unit norm."""
    centered = envelopes - envelopes.sum(axis=-1, keepdims=True) / envelopes.shape[-1]
    normalized: FloatArray = centered / (np.sqrt(np.vecdot(centered, centered))[..., None] + NORM_FLOOR)
    return normalized


def _add_decay(levels: FloatArray, decay: float) -> FloatArray:
    """Limit the fall of `levels` to `decay` per frame."""
    ramp = decay * np.arange(levels.shape[1], dtype=np.float32)
    decayed: FloatArray = np.maximum.accumulate(levels + ramp, axis=1) - ramp
    return decayed


def _normalize_weights(weights: FloatArray) -> FloatArray:
    normalized: FloatArray = weights / weights.sum(axis=1, keepdims=True)
    return normalized

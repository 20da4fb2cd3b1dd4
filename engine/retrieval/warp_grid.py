"""The warps that are tried on a query, the likeliest first. They cover changes of up to 10%."""

from collections.abc import Iterator
from itertools import cycle, islice

from earmark.engine.retrieval.candidate import Warp

# A hash query tolerates a pitch error of 0.2% and a tempo error of 1.25%, so the grid steps are twice that.
PITCH_STEP = 0.004
TEMPO_STEP = 0.025
BLURRED_PITCH_STEP = 0.01  # of the cross-correlation, whose template tolerates half of this
BLURRED_TEMPO_STEP = 0.04
MAX_DEVIATION = 0.1
SMALL_RESAMPLING_COUNT = 10  # up to 2%, the speed error of a turntable
REMOTE_STRIDE = 3  # coprime to the lengths of both lists


def _list_factors(step: float) -> list[float]:
    """Return 1 + step, 1 - step, 1 + 2 * step and so on."""
    step_count = int(round(MAX_DEVIATION / step, 6))
    return [round(1 + sign * step * index, 3) for index in range(1, step_count + 1) for sign in (1, -1)]


_PITCH_FACTORS = _list_factors(PITCH_STEP)
_RESAMPLING_WARPS = [Warp(factor, factor) for factor in _PITCH_FACTORS]

SMALL_RESAMPLING_WARPS = _RESAMPLING_WARPS[:SMALL_RESAMPLING_COUNT]
WIDE_WARPS = [
    *(Warp(speed=factor) for factor in _list_factors(TEMPO_STEP)),
    *_RESAMPLING_WARPS[SMALL_RESAMPLING_COUNT:],
    *(Warp(pitch=factor) for factor in _PITCH_FACTORS),
]
BLURRED_WARPS = [
    *(warp for factor in _list_factors(BLURRED_PITCH_STEP) for warp in (Warp(factor, factor), Warp(pitch=factor))),
    *(Warp(speed=factor) for factor in _list_factors(BLURRED_TEMPO_STEP)),
]


def generate_live_warps(wide_warps_per_cycle: int) -> Iterator[Warp]:
    """Alternate endlessly between all small resampling warps and the next few wide ones."""
    wide_warps = cycle(WIDE_WARPS)
    while True:
        yield from SMALL_RESAMPLING_WARPS
        yield from islice(wide_warps, wide_warps_per_cycle)


def select_remote_warps(sequence_number: int) -> list[Warp]:
    """Return the two lists in turn, rotated further each time, since a query's budget covers only a few warps."""
    warps = WIDE_WARPS if sequence_number % 2 else SMALL_RESAMPLING_WARPS
    start = sequence_number // 2 * REMOTE_STRIDE % len(warps)
    return warps[start:] + warps[:start]

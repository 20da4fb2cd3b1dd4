"""Search budgets. Work is counted and never timed, so results do not depend on the machine.

One work unit is about a nanosecond of a desktop core.
"""

from typing import NamedTuple, Self

from earmark.dsp.constants import FRAMES_PER_BLOCK, HOP_S


class SearchBudget(NamedTuple):
    """The rate of each retrieval stage, in work units per second of audio."""

    hashes: float = 3e6
    correlation: float = 5e6
    warps: float = 3e6

    def divide_rates(self, divisor: float) -> Self:
        return type(self)(*(rate / divisor for rate in self))


class TokenBucket:
    """Saves unused work while a track is tracked, so that the next one is found sooner.

    The balance may become negative, which blocks the stage until it is repaid.

    Args:
        rate: Work units per second of audio. The bucket starts full.
        capacity_s: The largest balance, in seconds at `rate`.
        burst_factor: The multiple of `rate` at which savings are spent.
    """

    def __init__(self, rate: float, *, capacity_s: float, burst_factor: float) -> None:
        self._rate = rate
        self._capacity_s = capacity_s
        self._burst_factor = burst_factor
        self._balance = rate * capacity_s

    @property
    def work_limit(self) -> float:
        """The work units that a search may spend on the current frame block: 0 while the bucket is empty."""
        return self._rate * FRAMES_PER_BLOCK * HOP_S * self._burst_factor if self._balance > 0 else 0.0

    def add_tokens(self, rate: float, duration_s: float) -> None:
        """Credit `duration_s` of audio at `rate`, which replaces the previous rate."""
        self._rate = rate
        self._balance = min(self._balance + rate * duration_s, rate * self._capacity_s)

    def spend_tokens(self, work: float) -> None:
        self._balance -= work

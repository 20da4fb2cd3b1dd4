"""Decides which plays a jump of the wall clock proves to be misdated. All others keep their time."""

from collections.abc import Callable
from dataclasses import dataclass

REVERSAL_TOLERANCE_S = 5.0  # jumps whose sum is smaller cancel each other


@dataclass(frozen=True)
class TimeShift:
    """An offset to the start times of this run's plays from `first_sequence_number` on."""

    first_sequence_number: int
    offset_s: float


class ClockCorrector:
    """Corrects plays that precede the first synchronization, and plays between a jump and its reversal."""

    def __init__(self, is_clock_synchronized: Callable[[], bool]) -> None:
        self._is_clock_synchronized = is_clock_synchronized
        self._is_clock_trusted = False
        self._jumps: list[TimeShift] = []  # not reversed so far, each with the plays whose times include it

    def poll_synchronization(self) -> None:
        """Call it at the start of a play, after any jump has been handled."""
        self._is_clock_trusted = self._is_clock_trusted or self._is_clock_synchronized()

    def compute_shifts(self, jump_s: float, next_sequence_number: int) -> list[TimeShift]:
        """Return the corrections that follow from a jump by `jump_s`."""
        net_jump_s = jump_s
        for index in reversed(range(len(self._jumps))):
            net_jump_s += self._jumps[index].offset_s
            if abs(net_jump_s) < min(REVERSAL_TOLERANCE_S, abs(jump_s) / 2):
                shifts = [TimeShift(jump.first_sequence_number, -jump.offset_s) for jump in self._jumps[index:]]
                del self._jumps[index:]
                return shifts

        # A board without an RTC boots with a time in the past, so a first jump forward is taken as a synchronization
        # also where the system does not report one.
        is_first_forward_jump = jump_s > 0 and not self._jumps
        is_correction = not self._is_clock_trusted and (is_first_forward_jump or self._is_clock_synchronized())
        if not is_correction:
            self._jumps.append(TimeShift(next_sequence_number, jump_s))
            return []
        # Bring the plays from before each earlier jump onto the current clock too.
        shifts = [TimeShift(0, jump_s)]
        for jump in self._jumps:
            shifts += [TimeShift(0, jump.offset_s), TimeShift(jump.first_sequence_number, -jump.offset_s)]
        self._jumps = [TimeShift(0, jump.offset_s) for jump in self._jumps] + [TimeShift(0, jump_s)]
        return shifts

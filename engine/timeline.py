"""The relation between input time, real time and track position.

Input time counts the samples that the engine has consumed. It falls behind real time whenever audio is dropped.
"""

from collections import deque
from typing import NamedTuple

from earmark.engine.parameters import DropoutParameters

MAX_DROPOUT_COUNT = 1000  # bounds memory; only those within one play are ever needed


class PlaybackPosition(NamedTuple):
    """A track position at a known time, on any one time base."""

    time_s: float
    position_s: float
    speed: float = 1.0

    def extrapolate(self, time_s: float) -> float:
        """Return the track position at `time_s`, assuming constant speed."""
        return self.position_s + self.speed * (time_s - self.time_s)


class _Dropout(NamedTuple):
    time_s: float
    duration_s: float


class Timeline:
    """Detects dropouts as steps in the offset between the capture clock and input time."""

    def __init__(self, parameters: DropoutParameters) -> None:
        self._parameters = parameters
        self._clock_offset_s: float | None = None
        self._dropouts: deque[_Dropout] = deque(maxlen=MAX_DROPOUT_COUNT)
        self._recovery_end_s = -1.0

    def record_clock_offset(self, time_s: float, clock_offset_s: float) -> None:
        """Record that the input from `time_s` on was captured at `time_s + clock_offset_s`."""
        if self._clock_offset_s is None:
            self._clock_offset_s = clock_offset_s
        dropped_s = clock_offset_s - self._clock_offset_s
        if abs(dropped_s) > self._parameters.min_clock_step_s:
            self._dropouts.append(_Dropout(time_s, dropped_s))
            self._clock_offset_s = clock_offset_s
            if dropped_s > self._parameters.min_dropout_s:
                self._recovery_end_s = time_s + self._parameters.recovery_s

    def is_recovering(self, time_s: float) -> bool:
        """Return whether a dropout is so recent that a track may not have been found again yet."""
        return time_s <= self._recovery_end_s

    def sum_dropouts(self, start_s: float, end_s: float) -> float:
        """Return the seconds of audio dropped after input time `start_s`, up to and including `end_s`."""
        return sum(dropout.duration_s for dropout in self._dropouts if start_s < dropout.time_s <= end_s)

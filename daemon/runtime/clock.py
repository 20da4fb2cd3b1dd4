"""Monotonic and wall-clock time. A Raspberry Pi has no RTC battery, so its wall clock jumps at the first NTP sync."""

import ctypes
import os
import time
from collections.abc import Callable

MIN_JUMP_S = 1.0  # smaller differences are left to accumulate

_TIMESYNCD_MARKER_PATH = "/run/systemd/timesync/synchronized"
_TIMEX_BUFFER_BYTES = 512  # at least sizeof(struct timex); all zeros make adjtimex(2) a query
_TIME_ERROR = 5  # its result for an unsynchronized clock

Clock = Callable[[], float]


def get_monotonic_time() -> float:
    """Return seconds since boot. Unlike `time.monotonic`, this includes the time spent in suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def is_clock_synchronized() -> bool:
    """Return whether timesyncd or the kernel reports a synchronized clock. ProtectClock= denies the latter."""
    if os.path.exists(_TIMESYNCD_MARKER_PATH):
        return True
    return ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BUFFER_BYTES)) not in (-1, _TIME_ERROR)


class WallClock:
    """Converts monotonic time to Unix time. Only `update_offset` changes the offset, so no jump goes unreported."""

    def __init__(self, get_unix_time: Clock = time.time, get_monotonic_time: Clock = get_monotonic_time) -> None:
        self._get_unix_time = get_unix_time
        self.get_monotonic_time = get_monotonic_time
        self._offset_s = get_unix_time() - get_monotonic_time()

    def convert_to_unix_time(self, monotonic_time_s: float) -> float:
        return monotonic_time_s + self._offset_s

    def update_offset(self) -> float:
        """Adopt a jump of the system clock and return its size in seconds, or 0.0 if there was none."""
        start_time_s = self.get_monotonic_time()
        unix_time_s = self._get_unix_time()
        # The process may have been descheduled between the two readings, which is not a jump.
        uncertainty_s = self.get_monotonic_time() - start_time_s
        jump_s = unix_time_s - self.convert_to_unix_time(start_time_s)
        if abs(jump_s) < MIN_JUMP_S + uncertainty_s:
            return 0.0
        self._offset_s += jump_s
        return jump_s

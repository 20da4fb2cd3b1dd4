"""Flow control for a live source that can deliver audio faster than real time."""

import time
from collections.abc import Callable

from earmark.daemon.runtime.clock import Clock, get_monotonic_time

MAX_BURST_DURATION_S = 4.0  # well below the capacity of the ring buffer
MAX_SPEED = 1.1  # of real time, after the burst; above any sender's clock error, so that a backlog shrinks


class Pacer:
    """A token bucket. Without it, Icecast's initial burst or an HLS segment would overrun the ring buffer."""

    def __init__(self, get_time: Clock = get_monotonic_time, sleep: Callable[[float], None] = time.sleep) -> None:
        self._get_time = get_time
        self._sleep = sleep
        self._due_time_s = get_time()

    def wait_for_block(self, duration_s: float) -> None:
        """Block until `duration_s` more of audio may be delivered."""
        now_s = self._get_time()
        self._due_time_s = max(self._due_time_s, now_s) + duration_s / MAX_SPEED
        delay_s = self._due_time_s - now_s - MAX_BURST_DURATION_S
        if delay_s > 0:
            self._sleep(delay_s)

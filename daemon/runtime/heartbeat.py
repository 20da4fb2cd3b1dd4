"""The periodic service that polls the track count and the wall clock, and feeds the service manager's watchdog."""

import asyncio
import os
from collections.abc import Callable, Sized
from contextlib import suppress
from pathlib import Path

from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.state.messages import HealthChanged
from earmark.daemon.state.room_group import RoomGroup

HEARTBEAT_INTERVAL_S = 1.0
# Names a file in RAM that is touched with each heartbeat. A container's health check reads its age.
LIVENESS_FILE_VARIABLE = "LIVENESS_FILE"


class Heartbeat:
    """Reports readiness and status to the service manager, and liveness for as long as the daemon makes progress."""

    def __init__(
        self,
        rooms: RoomGroup,
        library: Sized,
        *,
        notify: Callable[[str], None] = lambda _: None,
        is_stalled: Callable[[], bool] = lambda: False,
        interval_s: float = HEARTBEAT_INTERVAL_S,
    ) -> None:
        """Subscribe to the health of `rooms`.

        Args:
            notify: Receives sd_notify assignments.
            is_stalled: While it returns True, the watchdog is not fed, so that systemd restarts the daemon.
        """
        self._rooms = rooms
        self._library = library
        self._notify = notify
        self._is_stalled = is_stalled
        self._interval_s = interval_s
        self._worker = WorkerThread("heartbeat")
        for room in rooms:
            room.bus.subscribe(HealthChanged, lambda _: self._notify_status())

    async def update_track_count(self) -> None:
        """Copy the library's length to the health. Await it before the outputs start, so that none reports 0."""
        track_count = await self._worker.call(len, self._library)
        self._rooms.health.update_fields(track_count=track_count)

    async def run(self, shutdown: asyncio.Event) -> None:
        self._notify("READY=1")
        try:
            await wait_first(self._send_heartbeats(), shutdown.wait())
        finally:
            await self._worker.close()

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self._interval_s)
            await self.update_track_count()
            for room in self._rooms:
                room.state.check_clock()
            if not self._is_stalled():
                self._notify("WATCHDOG=1")
                _touch_liveness_file()

    def _notify_status(self) -> None:
        states = ", ".join(room.health.current.microphone_state for room in self._rooms)
        self._notify(f"STATUS=Microphone: {states}. Tracks: {self._rooms.health.current.track_count}.")


def _touch_liveness_file() -> None:
    if path := os.environ.get(LIVENESS_FILE_VARIABLE):
        with suppress(OSError):  # the health check then fails
            Path(path).touch()

"""A room's privacy switch. While it is off, the input is closed."""

import asyncio

from earmark.daemon.runtime.tasks import WorkerThread, run_in_daemon_thread, wait_first
from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.messages import PrivacySwitchChanged
from earmark.daemon.state.switch_storage import SwitchStorage

POLL_INTERVAL_S = 0.5  # the longest that another process with the same state directory keeps listening after an OFF

_STATES_BY_PAYLOAD = {b"ON": True, b"OFF": False}
_WARNING_SUBJECT = "privacy switch"


def parse_switch_state(payload: bytes) -> bool | None:
    """Return True for ON and False for OFF, ignoring case and surrounding whitespace, or None for anything else."""
    return _STATES_BY_PAYLOAD.get(payload.strip().upper())


class PrivacySwitch:
    """The state of the switch, and a service that keeps it equal to `storage`. Without storage, it starts on."""

    def __init__(
        self,
        bus: EventBus,
        health: HealthMonitor,
        storage: SwitchStorage | None = None,
        *,
        poll_interval_s: float = POLL_INTERVAL_S,
    ) -> None:
        self.storage = storage
        self._bus = bus
        self._health = health
        self._poll_interval_s = poll_interval_s
        self._state_events = {True: asyncio.Event(), False: asyncio.Event()}  # exactly one is set
        self._save_task: asyncio.Task[None] | None = None
        self._command_count = 0
        self._is_saved = storage is None or not storage.has_volatile_off()
        self._state_events[storage is None or storage.read_state() is not False].set()

    @property
    def is_on(self) -> bool:
        return self._state_events[True].is_set()

    @property
    def is_saved(self) -> bool:
        """Whether the current state would survive a reboot. It is final after `wait_until_saved`."""
        return self._is_saved

    def set_state(self, *, is_on: bool) -> None:
        """Change the state at once, and persist it in the background, so that a slow disk cannot delay it."""
        self._command_count += 1
        self._start_saving()
        self._apply_state(is_on)

    async def wait_for_state(self, *, is_on: bool) -> None:
        await self._state_events[is_on].wait()

    async def wait_until_saved(self) -> None:
        """Wait until the current state is on disk, or the attempt to write it has failed."""
        if self._save_task:
            await asyncio.shield(self._save_task)

    async def run(self, shutdown: asyncio.Event) -> None:
        """Adopt what other processes store, and retry a failed write."""
        if self.storage is None:
            return
        reader_thread = WorkerThread("privacy-switch")
        try:
            await wait_first(self._poll_storage(self.storage, reader_thread), shutdown.wait())
        finally:
            await reader_thread.close()

    async def _poll_storage(self, storage: SwitchStorage, reader_thread: WorkerThread) -> None:
        while True:
            if self._is_saved:
                command_count = self._command_count
                stored_state = await reader_thread.call(storage.read_state)
                if stored_state is not None and command_count == self._command_count:
                    self._apply_state(stored_state)
            else:
                self._start_saving()
            await asyncio.sleep(self._poll_interval_s)

    def _apply_state(self, is_on: bool) -> None:
        if is_on != self.is_on:
            self._state_events[not is_on].clear()
            self._state_events[is_on].set()
            self._bus.publish(PrivacySwitchChanged(is_on))

    def _start_saving(self) -> None:
        if self.storage and (self._save_task is None or self._save_task.done()):
            self._is_saved = False
            self._save_task = asyncio.create_task(self._save_state(self.storage))

    async def _save_state(self, storage: SwitchStorage) -> None:
        """Write the state, and again if it has changed during the write."""
        written_state: bool | None = None
        warning = None
        while written_state != self.is_on:
            written_state = self.is_on
            warning = None
            try:
                await run_in_daemon_thread(storage.write_state, written_state)
            except OSError as error:
                warning = (
                    f"The privacy switch is {'on' if written_state else 'off'}, but cannot be saved in "
                    f"{storage.state_directory}, so a reboot may reset it: {error.strerror}."
                )
        self._is_saved = warning is None
        self._health.set_warning(_WARNING_SUBJECT, warning)

"""The periodic check of the library and the history. A worn SD card corrupts data without reporting an error."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from earmark.daemon.runtime.subprocesses import run_cli_command
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.health import HealthMonitor

INITIAL_DELAY_S = 600.0  # start-up already loads the disk
CHECK_INTERVAL_S = 7 * 86_400.0


async def run_check_command(library_directory: Path, state_directory: Path) -> bool:
    """Run `earmark check` in a child process, and return whether it passed."""
    environment = {"EARMARK_STATE": str(state_directory)}
    return await run_cli_command("check", library_directory, quiet=True, environment=environment)


class IntegrityChecker:
    """A service that shows a failed check as a health warning."""

    def __init__(
        self,
        health: HealthMonitor,
        library_directory: Path,
        state_directory: Path,
        *,
        initial_delay_s: float = INITIAL_DELAY_S,
        check_interval_s: float = CHECK_INTERVAL_S,
        run_check: Callable[[Path, Path], Awaitable[bool]] = run_check_command,
    ) -> None:
        self._health = health
        self._library_directory = library_directory
        self._state_directory = state_directory
        self._initial_delay_s = initial_delay_s
        self._check_interval_s = check_interval_s
        self._run_check = run_check

    async def run(self, shutdown: asyncio.Event) -> None:
        await wait_first(self._check_periodically(), shutdown.wait())

    async def _check_periodically(self) -> None:
        await asyncio.sleep(self._initial_delay_s)
        while True:
            with suppress(OSError):  # a check that cannot start says nothing about the library
                is_valid = await self._run_check(self._library_directory, self._state_directory)
                warning = None if is_valid else "The integrity check failed. For details, run: earmark check"
                self._health.set_warning("integrity", warning)
            await asyncio.sleep(self._check_interval_s)

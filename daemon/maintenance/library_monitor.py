"""The service that notices a replaced library, and reports the tracks whose files are unavailable."""

import asyncio
import logging
from collections.abc import Callable

from earmark.daemon.runtime.tasks import WorkerThread, run_in_daemon_thread, wait_first
from earmark.daemon.state.health import HealthMonitor
from earmark.index.errors import describe_unavailable_tracks
from earmark.index.library import DATA_FILE_NAME, Library, is_library_complete

POLL_INTERVAL_S = 2.0
MAX_COMMIT_POLL_COUNT = 5  # a slower commit causes a warning and, if it stalls, a needless reload

logger = logging.getLogger(__name__)


class LibraryMonitor:
    """Polls an open library. Until a replacement is complete, the daemon keeps using the file that it has mapped."""

    def __init__(
        self,
        health: HealthMonitor,
        library: Library,
        reopen_library: Callable[[], None] | None = None,
        *,
        poll_interval_s: float = POLL_INTERVAL_S,
    ) -> None:
        """Configure the service.

        Args:
            reopen_library: Called once the directory holds another complete library. None if that needs a restart.
        """
        self._health = health
        self._library = library
        self._reopen_library = reopen_library
        self._poll_interval_s = poll_interval_s
        self._counted_revision: int | None = None
        self._unavailable_tracks_warning: str | None = None
        self._polled_revision: int | None = None
        self._commit_time_ns = 0  # the file's modification time when that revision was first seen
        self._inconsistent_poll_count = 0
        self._previous_signature: tuple[int, ...] | None = None
        self._verified_signature: tuple[int, ...] | None = None

    async def run(self, shutdown: asyncio.Event) -> None:
        worker = WorkerThread("library")
        try:
            await wait_first(self._poll_library(worker), shutdown.wait())
        finally:
            await worker.close()

    async def _poll_library(self, worker: WorkerThread) -> None:
        while True:
            self._health.set_warning("unavailable tracks", await worker.call(self._describe_unavailable_tracks))
            if await worker.call(self._is_library_replaced):
                await self._handle_replacement()
            else:
                self._health.set_warning("library", None)
            await asyncio.sleep(self._poll_interval_s)

    def _is_library_replaced(self) -> bool:
        """Return whether the path leads to another file, or the file was overwritten other than by a commit."""
        revision = self._library.revision  # read first, so that its commit has set the modification time
        try:
            modification_time_ns = (self._library.directory / DATA_FILE_NAME).stat().st_mtime_ns
        except OSError:
            return True
        if self._library.is_replaced:
            return True
        if revision != self._polled_revision:
            self._polled_revision = revision
            self._commit_time_ns = modification_time_ns
            self._inconsistent_poll_count = 0
            return False
        is_consistent = modification_time_ns == self._commit_time_ns and self._library.readable_revision == revision
        # A commit in progress looks the same, but ends with a new revision.
        self._inconsistent_poll_count = 0 if is_consistent else self._inconsistent_poll_count + 1
        return self._inconsistent_poll_count > MAX_COMMIT_POLL_COUNT

    def _describe_unavailable_tracks(self) -> str | None:
        revision = self._library.revision
        if revision != self._counted_revision:
            self._unavailable_tracks_warning = describe_unavailable_tracks(self._library.count_unavailable_tracks())
            self._counted_revision = revision
        return self._unavailable_tracks_warning

    async def _handle_replacement(self) -> None:
        until = "a complete one is there" if self._reopen_library else "Earmark is restarted"
        warning = f"The library in {self._library.directory} was moved or replaced. The former is used until {until}."
        self._health.set_warning("library", warning)
        if self._reopen_library is None:
            return
        if await run_in_daemon_thread(self._is_replacement_ready):
            logger.info("Opening the new library in %s.", self._library.directory)
            self._reopen_library()

    def _is_replacement_ready(self) -> bool:
        """Return whether the new file is complete. It is verified once, after it stayed unchanged between two polls."""
        try:
            status = (self._library.directory / DATA_FILE_NAME).stat()
        except OSError:
            return False
        signature = (status.st_ino, status.st_size, status.st_ctime_ns)
        is_settled = signature == self._previous_signature
        self._previous_signature = signature
        if not is_settled or signature == self._verified_signature:
            return False
        self._verified_signature = signature
        return is_library_complete(self._library.directory)

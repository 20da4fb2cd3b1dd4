"""The service that keeps the library synchronized with the music directories.

It polls, because inotify does not report the changes that other machines make on a network file system.
"""

import asyncio
import hashlib
import logging
import math
import os
import shlex
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from earmark.daemon.maintenance.indexing_progress import ProgressHandler, ProgressReport, open_progress_pipe
from earmark.daemon.runtime.backoff import ExponentialBackoff
from earmark.daemon.runtime.subprocesses import run_cli_command
from earmark.daemon.runtime.tasks import run_in_daemon_thread, wait_first
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.indexing_failures import FileFailure, IndexingFailures
from earmark.index.ingest.scanner import scan_paths
from earmark.index.media.sidecar_files import SidecarFinder

# The poll interval grows with the cost of a scan, so that a large or remote collection is scanned less often.
MIN_POLL_INTERVAL_S = 10.0
MAX_CPU_FRACTION = 0.002
MAX_SCANNING_FRACTION = 0.05  # of real time, including the wait for I/O
MAX_IO_BOUND_INTERVAL_S = 600.0  # so that one stall of a mount does not suspend polling for hours

SETTLE_INTERVAL_S = 2.0  # without a change, before a copy counts as complete
SETTLE_TIMEOUT_S = 60.0  # indexing starts after this even if files are still changing
INITIAL_RETRY_DELAY_S = 300.0  # after an `add` that failed, while nothing changes
MAX_RETRY_DELAY_S = 86_400.0

logger = logging.getLogger(__name__)


class _ScanSummary(NamedTuple):
    digest: bytes  # of every path and stat signature that `add` would compare
    unreachable_roots: list[str]
    cpu_time_s: float


async def index_directories(
    music_directories: Sequence[Path],
    library_directory: Path,
    options: Sequence[str],
    handle_progress: ProgressHandler = lambda _: None,
    *,
    environment: Mapping[str, str] | None = None,
) -> bool:
    """Run `earmark add` with `options` in a child process, and return whether it succeeded.

    Args:
        environment: The settings that must not appear in the process list, as variables.

    Raises:
        OSError: The process cannot be started.
    """
    paths = [str(directory) for directory in music_directories]
    with open_progress_pipe(handle_progress) as descriptor:
        arguments = [*options, "--no-progress", f"--progress-fd={descriptor}", "--", *paths]
        return await run_cli_command(
            "add", library_directory, *arguments, pass_fds=[descriptor], environment=environment
        )


@asynccontextmanager
async def report_indexing(
    health: HealthMonitor, indexing_lock: asyncio.Lock, failures: IndexingFailures, source: str
) -> AsyncIterator[ProgressHandler]:
    """Show one run of `earmark add` in `health` and `failures`. The lock keeps the runs of several watchers apart."""

    def handle_report(report: ProgressReport) -> None:
        if isinstance(report, FileFailure):
            failures.add_failure(source, report)
        else:
            health.update_fields(indexing_progress=report)

    async with indexing_lock:
        failures.clear_source(source)  # every run tries those files again
        health.update_fields(is_indexing=True)
        try:
            yield handle_report
        finally:
            health.update_fields(is_indexing=False, indexing_progress=None)


class DirectoryWatcher:
    """Runs `earmark add --prune` at start-up and after each change."""

    def __init__(
        self,
        health: HealthMonitor,
        music_directories: Sequence[Path],
        library_directory: Path,
        add_options: Sequence[str] = (),
        *,
        exclude_patterns: Sequence[str] = (),
        indexing_lock: asyncio.Lock | None = None,
        failures: IndexingFailures | None = None,
        min_poll_interval_s: float = MIN_POLL_INTERVAL_S,
        settle_interval_s: float = SETTLE_INTERVAL_S,
        initial_retry_delay_s: float = INITIAL_RETRY_DELAY_S,
        run_indexer: Callable[
            [Sequence[Path], Path, Sequence[str], ProgressHandler], Awaitable[bool]
        ] = index_directories,
    ) -> None:
        self._health = health
        self._music_directories = music_directories
        self._library_directory = library_directory
        self._exclude_patterns = exclude_patterns
        self._indexing_lock = indexing_lock or asyncio.Lock()
        self._failures = failures or IndexingFailures()
        self._selection_options = add_options
        self._add_options = ("--prune", "--keep-other-parts", *add_options)  # other daemons may share the library
        self._min_poll_interval_s = min_poll_interval_s
        self._poll_interval_s = min_poll_interval_s
        self._settle_interval_s = settle_interval_s
        self._backoff = ExponentialBackoff(initial_retry_delay_s, MAX_RETRY_DELAY_S)
        self._run_indexer = run_indexer

    async def run(self, shutdown: asyncio.Event) -> None:
        await wait_first(self._poll_directories(), shutdown.wait())

    async def _poll_directories(self) -> None:
        logger.info("Watching %s.", ", ".join(map(str, self._music_directories)))
        indexed_digest: bytes | None = None
        retry_time_s = math.inf
        while True:
            digest = await self._scan_directories()
            has_changed = digest != indexed_digest
            if has_changed:
                self._backoff.reset()
            if has_changed or time.monotonic() > retry_time_s:
                is_first_run = indexed_digest is None
                indexed_digest = digest if is_first_run else await self._wait_until_settled(digest)
                has_succeeded = await self._update_library()
                retry_time_s = math.inf if has_succeeded else time.monotonic() + self._backoff.get_next_delay_s()
            await asyncio.sleep(self._poll_interval_s)

    async def _wait_until_settled(self, digest: bytes) -> bytes:
        """Scan until two successive digests are equal or `SETTLE_TIMEOUT_S` has passed, and return the last."""
        deadline_s = time.monotonic() + SETTLE_TIMEOUT_S
        previous_digest = None
        while digest != previous_digest and time.monotonic() < deadline_s:
            await asyncio.sleep(self._settle_interval_s)
            previous_digest = digest
            digest = await self._scan_directories()
        return digest

    async def _scan_directories(self) -> bytes:
        """Return the directories' digest, and adapt the poll interval to what the scan cost."""
        start_time_s = time.monotonic()
        summary = await run_in_daemon_thread(_summarize_directories, self._music_directories, self._exclude_patterns)
        elapsed_s = time.monotonic() - start_time_s
        cpu_bound_interval_s = summary.cpu_time_s / MAX_CPU_FRACTION
        io_bound_interval_s = min(elapsed_s / MAX_SCANNING_FRACTION, MAX_IO_BOUND_INTERVAL_S)
        self._poll_interval_s = max(self._min_poll_interval_s, cpu_bound_interval_s, io_bound_interval_s)

        warning = None
        if summary.unreachable_roots:
            warning = f"Unreachable music directories, whose tracks are kept: {', '.join(summary.unreachable_roots)}."
        self._health.set_warning("music", warning)
        return summary.digest

    async def _update_library(self) -> bool:
        try:
            async with report_indexing(self._health, self._indexing_lock, self._failures, "music") as handle_progress:
                has_succeeded = await self._run_indexer(
                    self._music_directories, self._library_directory, self._add_options, handle_progress
                )
        except OSError as error:
            logger.warning("Cannot start `earmark add`: %s", error)
            has_succeeded = False
        paths = [str(directory.absolute()) for directory in self._music_directories]
        command = shlex.join(
            ["earmark", "add", f"--library={self._library_directory.absolute()}", *self._selection_options, *paths]
        )
        warning = None if has_succeeded else f"Some music could not be added. To see why, run: {command}"
        self._health.set_warning("indexing", warning)
        return has_succeeded


def _summarize_directories(music_directories: Sequence[Path], exclude_patterns: Sequence[str]) -> _ScanSummary:
    start_cpu_time_s = time.thread_time()
    scan = scan_paths(music_directories, exclude_patterns=exclude_patterns)
    sidecar_finder = SidecarFinder()
    digest = hashlib.blake2b()
    for path in scan.files:
        digest.update(os.fsencode(f"{path}\0{sidecar_finder.compute_stat_signature(path)}\0"))
    unreachable_roots = [root for root in scan.roots if root in scan.failures or not os.path.exists(root)]
    return _ScanSummary(digest.digest(), unreachable_roots, time.thread_time() - start_cpu_time_s)

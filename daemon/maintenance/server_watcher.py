"""The service that keeps the library synchronized with a music server.

It polls the listing itself, and starts `earmark add` only after a change, since that process is far more costly.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from earmark.daemon.maintenance.directory_watcher import (
    INITIAL_RETRY_DELAY_S,
    MAX_RETRY_DELAY_S,
    index_directories,
    report_indexing,
)
from earmark.daemon.maintenance.indexing_progress import ProgressHandler
from earmark.daemon.runtime.backoff import ExponentialBackoff
from earmark.daemon.runtime.tasks import run_in_daemon_thread, wait_first
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.indexing_failures import IndexingFailures
from earmark.index.servers.change_detection import compute_listing_digest
from earmark.index.servers.client import ServerClient
from earmark.index.servers.transport import LoginError, ServerError

MIN_POLL_INTERVAL_S = 300.0
MAX_POLL_INTERVAL_S = 3600.0
MAX_LISTING_FRACTION = 0.01  # of real time, so that a large collection is listed less often
INITIAL_RECONNECT_DELAY_S = 15.0  # after a power failure, the server may start later than the daemon
LOGIN_RETRY_DELAY_S = 86_400.0  # Jellyfin can lock an account after a few wrong passwords

ServerIndexer = Callable[[ProgressHandler], Awaitable[bool]]

logger = logging.getLogger(__name__)


def create_server_indexer(
    kind: str, library_directory: Path, add_options: Sequence[str], environment: Mapping[str, str]
) -> ServerIndexer:
    """Return a function that runs `earmark add --prune` for one server, whose settings are in `environment`."""
    options = ("--prune", "--keep-other-parts", f"--server={kind}", *add_options)
    return partial(index_directories, (), library_directory, options, environment=environment)


class ServerWatcher:
    """Calls `run_indexer` at start-up and after each change of the listing."""

    def __init__(
        self,
        health: HealthMonitor,
        client: ServerClient,
        run_indexer: ServerIndexer,
        indexing_lock: asyncio.Lock,
        *,
        failures: IndexingFailures | None = None,
        min_poll_interval_s: float = MIN_POLL_INTERVAL_S,
        max_poll_interval_s: float = MAX_POLL_INTERVAL_S,
        initial_retry_delay_s: float = INITIAL_RETRY_DELAY_S,
    ) -> None:
        self._health = health
        self._client = client
        self._run_indexer = run_indexer
        self._indexing_lock = indexing_lock
        self._failures = failures or IndexingFailures()
        self._min_poll_interval_s = min_poll_interval_s
        self._max_poll_interval_s = max_poll_interval_s
        self._retry_backoff = ExponentialBackoff(initial_retry_delay_s, MAX_RETRY_DELAY_S)
        initial_reconnect_delay_s = min(INITIAL_RECONNECT_DELAY_S, min_poll_interval_s)
        self._reconnect_backoff = ExponentialBackoff(initial_reconnect_delay_s, min_poll_interval_s)
        self._indexed_digest: int | None = None
        self._retry_time_s = math.inf

    async def run(self, shutdown: asyncio.Event) -> None:
        await wait_first(self._poll_server(), shutdown.wait())

    async def _poll_server(self) -> None:
        logger.info("Watching %s.", self._client.url)
        while True:
            try:
                delay_s = await self._synchronize_once()
            except ServerError as error:
                message = f"The music server {self._client.url} is unavailable, and its tracks are kept: {error}."
                self._health.set_warning(self._client.kind, message)
                if self._retry_time_s < math.inf:
                    self._retry_time_s = 0.0  # an interrupted run resumes as soon as the server has returned
                is_refused = isinstance(error, LoginError)
                delay_s = LOGIN_RETRY_DELAY_S if is_refused else self._reconnect_backoff.get_next_delay_s()
            await asyncio.sleep(delay_s)

    async def _synchronize_once(self) -> float:
        """Update the library if that is due, and return the delay until the next poll."""
        start_time_s = time.monotonic()
        digest = await run_in_daemon_thread(compute_listing_digest, self._client)
        listing_bound_interval_s = (time.monotonic() - start_time_s) / MAX_LISTING_FRACTION
        self._reconnect_backoff.reset()
        self._health.set_warning(self._client.kind, None)

        has_changed = digest != self._indexed_digest
        if has_changed:
            self._retry_backoff.reset()
        if has_changed or time.monotonic() > self._retry_time_s:
            self._indexed_digest = digest
            has_succeeded = await self._update_library()
            retry_delay_s = math.inf if has_succeeded else self._retry_backoff.get_next_delay_s()
            self._retry_time_s = time.monotonic() + retry_delay_s
        return max(self._min_poll_interval_s, min(listing_bound_interval_s, self._max_poll_interval_s))

    async def _update_library(self) -> bool:
        try:
            async with report_indexing(
                self._health, self._indexing_lock, self._failures, self._client.kind
            ) as handle_progress:
                has_succeeded = await self._run_indexer(handle_progress)
        except OSError as error:
            logger.warning("Cannot start `earmark add`: %s", error)
            has_succeeded = False
        warning = f"Some music of {self._client.url} could not be synchronized. The log has the causes."
        self._health.set_warning(f"{self._client.kind} indexing", None if has_succeeded else warning)
        return has_succeeded

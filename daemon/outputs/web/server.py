"""The HTTP server. It limits the number of connections, so that idle ones cannot exhaust the file descriptors."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aiohttp import web

from earmark.daemon.outputs.history.store import HistoryStore
from earmark.daemon.outputs.web.library_routes import LibraryRoutes
from earmark.daemon.outputs.web.routes import FeedLimits, Routes
from earmark.daemon.runtime.clock import get_monotonic_time
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.library import Library

_WARNING_SUBJECT = "web"

logger = logging.getLogger(__name__)
# aiohttp's error messages quote the request, including the token.
_disabled_logger = logging.Logger("web", logging.CRITICAL + 1)


@dataclass(frozen=True)
class ServerLimits:
    max_connection_count: int = 128  # excluding feeds; above it, the oldest connections are aborted
    listen_backlog: int = 32
    keepalive_timeout_s: float = 30.0
    shutdown_timeout_s: float = 0.1  # for the requests in progress
    bind_retry_interval_s: float = 10.0
    feeds: FeedLimits = field(default_factory=FeedLimits)


DEFAULT_LIMITS = ServerLimits()


class WebServer:
    """The service that serves the page. While the address cannot be bound, it sets a warning and retries.

    Args:
        history_store: None if the history is disabled.
        token: The bearer token that requests must carry. If None, only an owner's same-origin requests are served.
        proxy_address: The IP address of a proxy that authenticates users itself. Its requests need no token.
        state_directory: If it is shared with a group, that group's members are owners too.
        library_routes: If None, the library can be neither listed nor changed.
    """

    def __init__(
        self,
        rooms: RoomGroup,
        library: Library,
        history_store: HistoryStore | None,
        *,
        host: str,
        port: int,
        token: str | None = None,
        proxy_address: str | None = None,
        state_directory: Path | None = None,
        library_routes: LibraryRoutes | None = None,
        limits: ServerLimits = DEFAULT_LIMITS,
        get_monotonic_time: Callable[[], float] = get_monotonic_time,
    ) -> None:
        self._health = rooms.health
        self._host = host
        self._port = port
        self._limits = limits
        self._routes = Routes(
            rooms,
            library,
            history_store,
            token=token,
            proxy_address=proxy_address,
            state_directory=state_directory,
            library_routes=library_routes,
            feed_limits=limits.feeds,
            get_monotonic_time=get_monotonic_time,
        )

    async def run(self, shutdown: asyncio.Event) -> None:
        address = f"[{self._host}]:{self._port}" if ":" in self._host else f"{self._host}:{self._port}"
        while not shutdown.is_set():
            try:
                async with self._open_listener(self._routes.create_application(shutdown)):
                    logger.info("The page is at http://%s/", address)
                    self._health.set_warning(_WARNING_SUBJECT, None)
                    await shutdown.wait()
            except OSError as error:
                warning = f"Cannot serve the page at {address}, the web setting: {error.strerror}."
                self._health.set_warning(_WARNING_SUBJECT, warning)
                await wait_first(asyncio.sleep(self._limits.bind_retry_interval_s), shutdown.wait())
        await self._routes.close()

    @asynccontextmanager
    async def _open_listener(self, application: web.Application) -> AsyncIterator[None]:
        """Serve `application` for the duration of the context.

        Raises:
            OSError: The address cannot be bound.
        """
        runner = web.AppRunner(
            application,
            access_log=None,
            logger=_disabled_logger,
            keepalive_timeout=self._limits.keepalive_timeout_s,
            shutdown_timeout=self._limits.shutdown_timeout_s,
            handler_cancellation=True,
            auto_decompress=False,  # a compressed body would be inflated on the event loop, before any check
        )
        await runner.setup()
        try:
            assert runner.server
            listener = await asyncio.get_running_loop().create_server(
                partial(self._accept_connection, runner.server),
                self._host,
                self._port,
                backlog=self._limits.listen_backlog,
            )
            with closing(listener):
                yield
        finally:
            await runner.cleanup()

    def _accept_connection(self, server: web.Server) -> web.RequestHandler:
        """Abort the oldest connections above the limit, and return the protocol for a new one."""
        evictable_connections = [
            connection for connection in server.connections if not self._routes.is_feed_connection(connection)
        ]
        for connection in evictable_connections[: -self._limits.max_connection_count]:
            if connection.transport:
                connection.transport.abort()
        return server()

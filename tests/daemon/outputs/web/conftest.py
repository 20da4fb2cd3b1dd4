from contextlib import asynccontextmanager

import aiohttp
import pytest

from earmark.daemon.outputs.web.server import WebServer
from earmark.daemon.state.room_group import RoomGroup
from tests.support.event_bus import run_in_background
from tests.support.servers import is_port_open, wait_until


@pytest.fixture
def serve_room(room, library, port):
    """A context manager that serves the `room` fixture and yields an HTTP client for it."""

    @asynccontextmanager
    async def run_server(history_store=None, **options):
        async with run_in_background(
            WebServer(RoomGroup([room]), library, history_store, host="127.0.0.1", port=port, **options)
        ):
            await wait_until(lambda: is_port_open(port))
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
                yield client

    return run_server

"""Access to the rooms' inputs for `doctor` and `learn`, with or without a running daemon."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from earmark.config.settings import Settings
from earmark.daemon.application.inputs import InputFactory, create_rooms
from earmark.daemon.control.client import ControlClient
from earmark.daemon.control.protocol import is_socket_listening
from earmark.daemon.control.server import ControlServer
from earmark.daemon.inputs.protocols import DiscardingConsumer
from earmark.daemon.runtime.lifecycle import run_services
from earmark.daemon.runtime.tasks import wait_first


@asynccontextmanager
async def open_control_client(settings: Settings, *, bypass_daemon: bool) -> AsyncIterator[ControlClient]:
    """Yield a client of the running daemon, or else of a capture-only daemon that lasts as long as the context.

    Args:
        bypass_daemon: Ignore a running daemon, in order to try an input other than those that it holds. A daemon
            with a switch that is off and not saved is never ignored, since no other process can obey that.
    """
    if is_socket_listening(settings.control_socket_path):
        daemon_client = ControlClient(settings.control_socket_path)
        if not bypass_daemon:
            yield daemon_client
            return
        if room_name := await daemon_client.find_room_with_unsaved_off():
            yield daemon_client.select_room(room_name)
            return
    with tempfile.TemporaryDirectory() as temporary_directory:
        socket_path = Path(temporary_directory, "control.sock")
        rooms = create_rooms(settings)
        server = ControlServer(rooms, socket_path)
        input_factory = InputFactory()
        inputs = [
            input_factory.create_input(room, room_settings, partial(server.write_block, room))
            for room, room_settings in zip(rooms, settings.split_by_room(), strict=True)
        ]
        stop_requested = asyncio.Event()
        capture_task = asyncio.create_task(
            run_services(
                [server, *(room.privacy_switch for room in rooms)],
                rooms.health,
                main=lambda: wait_first(*(audio_input.run(DiscardingConsumer()) for audio_input in inputs)),
                terminated=stop_requested,
            )
        )
        try:
            await server.wait_until_started()
            yield ControlClient(socket_path)
        finally:
            stop_requested.set()
            await capture_task

"""Creates the web server, with the parts of other services that the page needs to manage the library."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path

from earmark.config.settings import Settings
from earmark.daemon.control.client import ControlClient, enroll_next_sound
from earmark.daemon.control.protocol import ControlError
from earmark.daemon.maintenance.job_runner import ProcessJobRunner
from earmark.daemon.outputs.history.store import HistoryStore
from earmark.daemon.outputs.web.library_routes import LibraryRoutes
from earmark.daemon.outputs.web.server import WebServer
from earmark.daemon.state.library_jobs import JobError, RoomFingerprint
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.ingest.enrollment import MAX_ENROLLMENT_DURATION_S, MAX_SOUND_DURATION_S
from earmark.index.library import Library


def create_web_server(
    rooms: RoomGroup, settings: Settings, library: Library, history_store: HistoryStore | None, *, is_live: bool
) -> WebServer:
    """Create the server at `settings.web`. Unless `is_live`, there is no control socket through which to record."""
    assert settings.web
    record_room = partial(_record_room, settings.control_socket_path if is_live else None)
    return WebServer(
        rooms,
        library,
        history_store,
        host=settings.web.host,
        port=settings.web.port,
        token=settings.web_token,
        proxy_address=str(settings.web_proxy) if settings.web_proxy else None,
        state_directory=settings.state,
        library_routes=LibraryRoutes(rooms, library, ProcessJobRunner(library.directory), record_room),
    )


async def _record_room(
    socket_path: Path | None,
    room: Room,
    *,
    is_music: bool,
    on_stage: Callable[[str], None],
    stop_requested: asyncio.Event,
) -> RoomFingerprint:
    if socket_path is None:
        raise JobError("Nothing was learned: the input is a recording, not a live room.")
    try:
        reply = await enroll_next_sound(
            ControlClient(socket_path, room.name),
            MAX_ENROLLMENT_DURATION_S if is_music else MAX_SOUND_DURATION_S,
            is_music=is_music,
            on_stage=on_stage,
            stop_requested=stop_requested,
        )
    except ControlError as error:
        raise JobError(f"Nothing was learned: {error}.") from error
    return RoomFingerprint(reply.peaks, reply.duration_s, reply.encoded_template)

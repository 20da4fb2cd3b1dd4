"""The client of the control socket."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from pathlib import Path

from earmark.daemon.control.protocol import (
    MAX_LINE_BYTES,
    ControlError,
    EnrollmentReply,
    EnrollmentRequest,
    ErrorReply,
    LevelsReply,
    LevelsRequest,
    Reply,
    Request,
    StageReply,
    StatusReply,
    StatusRequest,
    decode_reply,
    encode_message,
    open_socket_address,
)

STATUS_POLL_INTERVAL_S = 0.1
STATUS_TIMEOUT_S = 30.0  # longer than the microphone's open timeout

# A longer silence ends the recording. Music gets more, since a record has gaps between its songs.
MAX_SOUND_PAUSE_S = 3
MAX_MUSIC_PAUSE_S = 20


class ControlClient:
    """Sends each request on a connection of its own. Every method raises `ControlError` on failure."""

    def __init__(
        self, socket_path: Path, room_name: str | None = None, *, status_timeout_s: float = STATUS_TIMEOUT_S
    ) -> None:
        self.socket_path = socket_path
        self.room_name = room_name  # None for the daemon's first room
        self._status_timeout_s = status_timeout_s

    def select_room(self, room_name: str) -> "ControlClient":
        """Return a client for that room of the same daemon."""
        return ControlClient(self.socket_path, room_name, status_timeout_s=self._status_timeout_s)

    async def list_rooms(self) -> tuple[str, ...]:
        return (await self.get_status(wait_for_input=False)).room_names

    async def find_room_with_unsaved_off(self) -> str | None:
        for room_name in await self.list_rooms():
            status = await self.select_room(room_name).get_status(wait_for_input=False)
            if not status.is_switch_on and not status.is_switch_saved:
                return room_name
        return None

    async def get_status(self, *, wait_for_input: bool = True) -> StatusReply:
        """Return the room's status; if `wait_for_input`, once its first attempt to open the input has ended."""
        try:
            async with asyncio.timeout(self._status_timeout_s):
                while True:
                    for reply in [reply async for reply in self._send_request(StatusRequest(self.room_name))]:
                        if isinstance(reply, StatusReply) and (
                            not wait_for_input or reply.health.microphone_state != "starting"
                        ):
                            return reply
                    await asyncio.sleep(STATUS_POLL_INTERVAL_S)
        except TimeoutError:
            raise ControlError(f"the daemon did not report its status within {self._status_timeout_s:g} s") from None

    async def stream_levels(self, duration_s: float) -> AsyncIterator[LevelsReply]:
        """Yield the microphone's levels for `duration_s`."""
        async with aclosing(self._send_request(LevelsRequest(duration_s, self.room_name))) as replies:
            async for reply in replies:
                if isinstance(reply, LevelsReply):
                    yield reply

    async def enroll(
        self,
        max_duration_s: float,
        max_pause_s: float,
        *,
        is_music: bool = False,
        on_stage: Callable[[str], None],
        stop_requested: asyncio.Event | None = None,
    ) -> EnrollmentReply:
        """Have the daemon record a sound from the microphone, and return its fingerprint.

        Args:
            max_pause_s: A longer silence ends the recording.
            is_music: Whether to omit the trimming, the template and the self-test of a sound.
            on_stage: Called with the name of each stage as it begins.
            stop_requested: Setting it ends the recording with what has been captured so far.
        """
        request = EnrollmentRequest(max_duration_s, max_pause_s, is_music, self.room_name)
        async with aclosing(self._send_request(request, stop_requested)) as replies:
            async for reply in replies:
                if isinstance(reply, EnrollmentReply):
                    return reply
                if isinstance(reply, StageReply):
                    on_stage(reply.stage)
        raise ControlError("the daemon closed the connection before the recording ended")

    async def _send_request(
        self, request: Request, stop_requested: asyncio.Event | None = None
    ) -> AsyncGenerator[Reply, None]:
        """Yield the replies to `request` until the server closes the connection."""
        try:
            with open_socket_address(self.socket_path) as address:
                reader, writer = await asyncio.open_unix_connection(address, limit=MAX_LINE_BYTES)
        except OSError as error:
            raise ControlError(f"the daemon is not reachable at {self.socket_path}: {error.strerror}") from error
        stop_task = asyncio.create_task(_write_eof_when_set(stop_requested, writer)) if stop_requested else None
        try:
            writer.write(encode_message(request))
            while reply := await _read_reply(reader):
                yield reply
        finally:
            if stop_task:
                stop_task.cancel()
            writer.close()


async def enroll_next_sound(
    client: ControlClient,
    max_duration_s: float,
    *,
    is_music: bool,
    on_stage: Callable[[str], None],
    stop_requested: asyncio.Event,
) -> EnrollmentReply:
    """Enroll the next sound in the client's room. Raise `ControlError` if that fails, or the room is not listening."""
    health = (await client.get_status()).health
    if health.microphone_state != "listening":
        raise ControlError(health.microphone_error or "the privacy switch is off")
    return await client.enroll(
        max_duration_s, get_max_pause_s(is_music), is_music=is_music, on_stage=on_stage, stop_requested=stop_requested
    )


def get_max_pause_s(is_music: bool) -> float:
    return MAX_MUSIC_PAUSE_S if is_music else MAX_SOUND_PAUSE_S


async def _read_reply(reader: asyncio.StreamReader) -> Reply | None:
    """Return the next reply, or None at the end of the connection."""
    try:
        line = await reader.readline()
        reply = decode_reply(line) if line else None
    except OSError as error:
        raise ControlError(f"the connection to the daemon was lost: {error.strerror}") from error
    except ValueError as error:
        raise ControlError(f"the daemon sent an invalid reply: {error}") from error
    if isinstance(reply, ErrorReply):
        raise ControlError(reply.message)
    return reply


async def _write_eof_when_set(event: asyncio.Event, writer: asyncio.StreamWriter) -> None:
    await event.wait()
    writer.write_eof()

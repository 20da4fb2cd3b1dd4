"""The server of the control socket."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from earmark.daemon.control.audio_tap import AudioTap, BlockAccumulator
from earmark.daemon.control.level_meter import stream_levels
from earmark.daemon.control.protocol import (
    ControlError,
    EnrollmentReply,
    EnrollmentRequest,
    ErrorReply,
    LevelsRequest,
    Reply,
    StageReply,
    StatusReply,
    StatusRequest,
    decode_request,
    encode_message,
    is_socket_listening,
    open_socket_address,
)
from earmark.daemon.runtime.tasks import run_in_daemon_thread, wait_first
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup, UnknownRoomError
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.polarity import correct_polarity
from earmark.dsp.samples import resample_to_mono
from earmark.dsp.types import Samples
from earmark.index.errors import EnrollmentError

SOCKET_MODE = 0o660  # the owner and the service's group

ReplySender = Callable[[Reply], None]


class ControlServer:
    """A service that answers control requests. Wire `write_block` to the tap of each room's input."""

    def __init__(self, rooms: RoomGroup, socket_path: Path, *, create_tap: Callable[[], AudioTap] = AudioTap) -> None:
        self._rooms = rooms
        self._socket_path = socket_path
        self._create_tap = create_tap
        self._taps: dict[Room, set[AudioTap]] = {room: set() for room in rooms}
        self._accumulators = {room: BlockAccumulator() for room in rooms}
        self._started = asyncio.Event()

    def write_block(self, room: Room, block: Samples, sample_rate_hz: int) -> None:
        """Pass a block of the room's input to the requests in progress."""
        if not self._taps[room]:
            self._accumulators[room].clear()
        elif (joined_block := self._accumulators[room].push_block(block, sample_rate_hz)) is not None:
            for tap in self._taps[room]:
                tap.write_block(joined_block, sample_rate_hz)

    async def wait_until_started(self) -> None:
        """Wait until `run` has bound the socket, or has given up."""
        await self._started.wait()

    async def run(self, shutdown: asyncio.Event) -> None:
        with ExitStack() as stack:
            try:
                if not is_socket_listening(self._socket_path):  # otherwise another daemon owns it
                    self._socket_path.parent.mkdir(parents=True, exist_ok=True)
                    # The address must outlive the server: from Python 3.13 on, closing a server unlinks it.
                    address = stack.enter_context(open_socket_address(self._socket_path))
                    server = await asyncio.start_unix_server(partial(self._handle_connection, shutdown), address)
                    stack.callback(server.close)
                    self._socket_path.chmod(SOCKET_MODE)
            except OSError as error:
                self._rooms.health.set_warning("control", f"doctor and learn cannot reach this daemon: {error}")
            self._started.set()
            await shutdown.wait()

    async def _handle_connection(
        self, shutdown: asyncio.Event, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            # An invalid request or a broken connection only ends this connection. Python 3.11 logs an error
            # if the task of a connection handler ends cancelled.
            with suppress(ValueError, OSError, asyncio.CancelledError):
                await wait_first(self._handle_request(reader, writer), shutdown.wait())
        finally:
            writer.close()

    async def _handle_request(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()

        def write_reply(reply: Reply) -> None:
            if not writer.is_closing():
                writer.write(encode_message(reply))

        def write_reply_from_thread(reply: Reply) -> None:
            loop.call_soon_threadsafe(write_reply, reply)

        request = decode_request(await reader.readline())
        try:
            room = self._rooms.get_room(request.room)
        except UnknownRoomError as error:
            write_reply(ErrorReply(str(error)))
            return
        if isinstance(request, StatusRequest):
            write_reply(self._build_status(room))
            return

        tap = self._create_tap()
        self._taps[room].add(tap)
        end_of_request = asyncio.create_task(_close_tap_at_eof(reader, tap))
        try:
            await run_in_daemon_thread(_process_audio_request, request, tap, write_reply_from_thread)
        finally:
            end_of_request.cancel()
            self._taps[room].remove(tap)
            tap.close()

    def _build_status(self, room: Room) -> StatusReply:
        return StatusReply(
            room.name,
            room.privacy_switch.is_on,
            room.health.current,
            room.state.device,
            is_switch_saved=room.privacy_switch.is_saved,
            room_names=tuple(other_room.name for other_room in self._rooms),
        )


async def _close_tap_at_eof(reader: asyncio.StreamReader, tap: AudioTap) -> None:
    with suppress(OSError):
        await reader.read(1)
    tap.close()


def _process_audio_request(request: LevelsRequest | EnrollmentRequest, tap: AudioTap, send_reply: ReplySender) -> None:
    try:
        if isinstance(request, LevelsRequest):
            for reply in stream_levels(tap, request.duration_s):
                send_reply(reply)
        else:
            send_reply(_enroll_from_tap(request, tap, send_reply))
    except (ControlError, EnrollmentError) as error:
        send_reply(ErrorReply(str(error)))


def _enroll_from_tap(request: EnrollmentRequest, tap: AudioTap, send_reply: ReplySender) -> EnrollmentReply:
    # These load numba, which `doctor` does not need.
    from earmark.engine.sounds.self_test import find_sound_problem
    from earmark.index.ingest.enrollment import enroll_audio

    blocks = iter(tap)
    next(blocks, None)  # the sample rate is known from the first block on
    sample_rate_hz = tap.sample_rate_hz or SAMPLE_RATE_HZ
    mono_blocks = resample_to_mono(correct_polarity(blocks, sample_rate_hz), sample_rate_hz)
    enrollment = enroll_audio(
        mono_blocks,
        request.max_duration_s,
        request.max_pause_s,
        lambda stage: send_reply(StageReply(stage)),
        sound_test=None if request.is_music else find_sound_problem,
    )
    return EnrollmentReply(enrollment.peaks.tobytes(), enrollment.duration_s, enrollment.encoded_template)

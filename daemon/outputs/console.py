"""The service that prints events to standard output, and logs the state of the microphone."""

import asyncio
import io
import logging
import sys
from collections import deque
from typing import TextIO

from earmark.daemon.runtime.files import write_all
from earmark.daemon.runtime.lifecycle import FatalServiceError
from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.state.event_schema import build_event_payload, encode_json
from earmark.daemon.state.health import Health
from earmark.daemon.state.messages import HealthChanged, TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.engine.events import Event, Started, Stopped, Stream, Streams
from earmark.index.formatting import format_duration, format_track, make_printable

MAX_PENDING_LINE_COUNT = 1000  # about one day of music

_WARNING_SUBJECT = "console"

logger = logging.getLogger(__name__)


class ConsoleOutput:
    """Prints one line per event. The writes run on a thread, so a stalled reader does not block the event loop.

    Args:
        json_output: Print JSON instead of text.
        is_live: Whether the input is a microphone. Lines then carry the wall-clock time, and lines that cannot be
            written are dropped with a warning. For a recording they carry the input time, and none is dropped: the
            caller applies back-pressure with `wait_until_drained`, and a write error ends the daemon.
        stream: Receives the events instead of standard output.
        show_room_name: Name the room in text lines and log messages, because there are several.
        max_pending_line_count: Lines of a live input that are kept for a stalled reader.
    """

    def __init__(
        self,
        room: Room,
        *,
        json_output: bool,
        is_live: bool,
        stream: TextIO | None = None,
        show_room_name: bool = False,
        max_pending_line_count: int = MAX_PENDING_LINE_COUNT,
    ) -> None:
        self._room = room
        self._json_output = json_output
        self._is_live = is_live
        self._room_prefix = make_printable(f"{room.name}: ") if show_room_name else ""
        self._stream = stream or sys.stdout
        # A service's log must neither wear out an SD card nor keep a lasting record of when somebody spoke.
        self._omits_streams_events = is_live and not json_output and not self._stream.isatty()
        self._previous_health = room.health.current
        self._pending_lines: deque[str] = deque(maxlen=max_pending_line_count if is_live else None)
        self._line_enqueued = asyncio.Event()
        self._drained = asyncio.Event()
        self._drained.set()
        self._writer_thread = WorkerThread("console")
        room.bus.subscribe(TimestampedEvent, self._handle_event)
        room.bus.subscribe(HealthChanged, self._handle_health_change)

    async def run(self, shutdown: asyncio.Event) -> None:
        while self._pending_lines or not shutdown.is_set():
            if self._pending_lines:
                await self._print_pending_lines()
            else:
                self._line_enqueued.clear()
                await wait_first(self._line_enqueued.wait(), shutdown.wait())
        await self._writer_thread.close()

    async def wait_until_drained(self) -> None:
        """Wait until every event published so far has been written."""
        await self._drained.wait()

    async def _print_pending_lines(self) -> None:
        text = "".join(self._pending_lines)
        self._pending_lines.clear()
        try:
            await self._writer_thread.call(_write_text, self._stream, text)
        except (OSError, ValueError) as error:  # the latter: a closed stream, or text that it cannot encode
            if not self._is_live or isinstance(error, BrokenPipeError):
                raise FatalServiceError(error) from error
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            self._room.health.set_warning(_WARNING_SUBJECT, f"Cannot print events: {cause}.")
        else:
            self._room.health.set_warning(_WARNING_SUBJECT, None)
        if not self._pending_lines:
            self._drained.set()

    def _handle_event(self, message: TimestampedEvent[Event]) -> None:
        if isinstance(message.event, Streams) and self._omits_streams_events:
            return
        if len(self._pending_lines) == self._pending_lines.maxlen:
            warning = "The reader of the printed events has stalled, so the oldest are dropped."
            self._room.health.set_warning(_WARNING_SUBJECT, warning)
        self._pending_lines.append(self._format_line(message) + "\n")
        self._drained.clear()
        self._line_enqueued.set()

    def _format_line(self, message: TimestampedEvent[Event]) -> str:
        if self._json_output:
            return encode_json(build_event_payload(message.event, message.room, message.time))
        if self._is_live:
            time_text = f"{message.time.astimezone():%H:%M:%S}"
        else:
            time_text = f"{format_duration(message.event.at):>8}"
        return make_printable(f"{time_text}  {self._room_prefix}{_format_event(message.event)}")

    def _handle_health_change(self, message: HealthChanged) -> None:
        health = message.health
        previous = self._previous_health
        self._previous_health = health
        if health.microphone_state != previous.microphone_state or health.microphone_error != previous.microphone_error:
            self._log_microphone_state(health)
        if health.overrun_count.bit_length() > previous.overrun_count.bit_length():  # at powers of two
            logger.warning(
                "%sAudio was dropped because this machine fell behind (overruns so far: %d).",
                self._room_prefix,
                health.overrun_count,
            )

    def _log_microphone_state(self, health: Health) -> None:
        privacy_switch = self._room.privacy_switch
        if health.microphone_state == "listening" and self._is_live:
            logger.info("Listening in %s. Press Ctrl-C to stop.", self._room.name)
        elif health.microphone_state == "unavailable":
            logger.warning("%sWaiting for the microphone. %s.", self._room_prefix, health.microphone_error)
        elif health.microphone_state == "off" and not privacy_switch.is_on:
            storage = privacy_switch.storage
            alternative = ""
            if storage and not self._room_prefix:  # with several rooms, that would turn all of them on
                alternative = f", or delete {storage.state_directory}/*.off and restart"
            logger.info(
                "%sThe privacy switch is off. To listen again, use the page or publish ON to listening/set%s.",
                self._room_prefix,
                alternative,
            )


def _write_text(stream: TextIO, text: str) -> None:
    """Write to the stream's file descriptor if it has one, so that a stalled write does not hold the buffer's lock."""
    try:
        file_descriptor = stream.fileno()
    except io.UnsupportedOperation:
        stream.write(text)
        stream.flush()
    else:
        stream.flush()  # keeps the order of what was printed before
        write_all(file_descriptor, text.encode(stream.encoding, stream.errors or "strict"))


def _format_event(event: Event) -> str:
    if isinstance(event, Streams):
        return f"hearing  {'; '.join(map(_format_stream, event.streams)) or 'nothing'}"
    track_text = format_track(event.track)
    if isinstance(event, Stopped):
        return f"stopped  {track_text}, heard for {format_duration(event.heard)}"
    verb = "playing" if isinstance(event, Started) else "jumped "
    return f"{verb}  {track_text}, at {format_duration(event.position)} of {format_duration(event.track.duration)}"


def _format_stream(stream: Stream) -> str:
    direction_text = "" if stream.direction_deg is None else f" from {stream.direction_deg:.0f}°"
    return f"{stream.kind}{direction_text} at {stream.level_db:.0f} dB"

"""The feed of /api/feed: its schema, and the writer for one client. A slow client skips messages and blocks nothing."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from msgspec import Struct, field

from earmark.daemon.state.event_schema import HealthPayload, StreamPayload
from earmark.daemon.state.messages import SpectrogramColumn
from earmark.index.json_schema import TrackPayload

MAX_PENDING_COLUMN_COUNT = 8  # 4 s of spectrogram

_ENCODER = msgspec.json.Encoder()


class LyricsPayload(Struct):
    lines: tuple[str, ...]
    start_times_s: tuple[float, ...] = field(name="times")  # empty for unsynchronized lyrics


class CurrentTrackPayload(Struct):
    track: TrackPayload
    cover_key: str | None = field(name="cover")  # changes whenever /api/cover does
    lyrics: LyricsPayload
    position_s: float = field(name="position")  # when the message was built
    speed: float


class RoomSummaryPayload(Struct):
    name: str
    is_switch_on: bool = field(name="on")
    microphone_state: str = field(name="microphone")
    track: TrackPayload | None = field(name="playing")


class StatePayload(Struct):
    room: str
    is_switch_on: bool = field(name="on")
    current_track: CurrentTrackPayload | None = field(name="playing")
    streams: list[StreamPayload]
    health: HealthPayload
    device_name: str | None = field(name="device")
    library_size_bytes: int = field(name="library_bytes")
    is_history_enabled: bool = field(name="history")
    stop_count: int = field(name="stops")  # the page reloads the history when it changes
    uptime_s: float = field(name="uptime")
    version: str
    rooms: list[RoomSummaryPayload]  # all of the daemon's, including this one
    is_music_audible: bool = field(name="music_audible")


class _ColumnPayload(Struct):
    time_s: float = field(name="at")
    levels_db: list[int]
    matched_peaks: list[tuple[float, float]] = field(name="peaks")


class _StateMessage(Struct):
    state: StatePayload


class _ColumnMessage(Struct):
    column: _ColumnPayload = field(name="glimpse")


class FeedWriter:
    """Sends newline-delimited JSON to one client: the latest state, and the most recent spectrogram columns.

    Args:
        build_state: Returns the current state. Changes that occur during a write are coalesced into one call.
        heartbeat_interval_s: Maximum time between two state messages.
        write_timeout_s: Limit for one write.
    """

    def __init__(
        self,
        build_state: Callable[[], Awaitable[StatePayload]],
        *,
        heartbeat_interval_s: float,
        write_timeout_s: float,
    ) -> None:
        self._build_state = build_state
        self._heartbeat_interval_s = heartbeat_interval_s
        self._write_timeout_s = write_timeout_s
        self._pending_columns: deque[SpectrogramColumn] = deque(maxlen=MAX_PENDING_COLUMN_COUNT)
        self._is_state_stale = True
        self._heartbeat_deadline_s = 0.0  # on the event loop's clock
        self._write_requested = asyncio.Event()

    def invalidate_state(self) -> None:
        self._is_state_stale = True
        self._write_requested.set()

    def enqueue_column(self, column: SpectrogramColumn) -> None:
        self._pending_columns.append(column)
        self._write_requested.set()

    async def stream_messages(self, write_bytes: Callable[[bytes], Awaitable[None]]) -> None:
        """Write messages until cancelled.

        Raises:
            TimeoutError: A write took longer than `write_timeout_s`, because the client has stopped reading.
        """
        while True:
            self._write_requested.clear()
            messages = await self._collect_messages()
            async with asyncio.timeout(self._write_timeout_s):
                await write_bytes(_ENCODER.encode_lines(messages))
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._heartbeat_deadline_s):
                    await self._write_requested.wait()

    async def _collect_messages(self) -> list[_ColumnMessage | _StateMessage]:
        messages: list[_ColumnMessage | _StateMessage] = [
            _ColumnMessage(_ColumnPayload(column.time_s, column.levels_db, column.matched_peaks))
            for column in self._pending_columns
        ]
        self._pending_columns.clear()
        now_s = asyncio.get_running_loop().time()
        if self._is_state_stale or now_s >= self._heartbeat_deadline_s:
            self._is_state_stale = False
            self._heartbeat_deadline_s = now_s + self._heartbeat_interval_s
            messages.append(_StateMessage(await self._build_state()))
        return messages

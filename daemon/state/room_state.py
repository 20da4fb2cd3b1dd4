"""What currently plays in a room, derived from the engine's events."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TypeVar

from earmark.daemon.runtime.clock import WallClock
from earmark.daemon.state.device import DeviceInfo
from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.messages import (
    ClockJumped,
    LyricLineChanged,
    MusicAudibilityChanged,
    PositionCorrected,
    TimestampedEvent,
)
from earmark.engine.events import EngineEvent, Event, Moved, PositionCorrection, Started, Stopped, Stream, Streams
from earmark.engine.timeline import PlaybackPosition

EventT = TypeVar("EventT", bound=Event)

logger = logging.getLogger(__name__)


class RoomState:
    """Applies each change and then publishes it, so that subscribers find the state that matches a message."""

    def __init__(self, room_name: str, bus: EventBus, health: HealthMonitor, wall_clock: WallClock) -> None:
        self._room_name = room_name
        self._bus = bus
        self._health = health
        self._wall_clock = wall_clock
        self._plays: dict[str, TimestampedEvent[Started | Moved]] = {}  # by track id, most recently updated last
        self._streams: tuple[Stream, ...] = ()
        self._lyric_line = ""
        self._is_music_audible = False
        self._viewer_count = 0
        self.device: DeviceInfo | None = None  # as the capture process last reported it

    @property
    def now_playing(self) -> TimestampedEvent[Started | Moved] | None:
        """The last position of the music in the loudest stream; among equals, of the most recently updated."""
        levels_db = {stream.track.id: stream.level_db for stream in self._streams if stream.track}
        music_plays = [play for play in reversed(self._plays.values()) if play.event.track.kind == "music"]
        return max(music_plays, key=lambda play: levels_db.get(play.event.track.id, -math.inf), default=None)

    @property
    def streams(self) -> tuple[Stream, ...]:
        return self._streams

    @property
    def is_music_audible(self) -> bool:
        """Whether music plays, known or not."""
        return self._is_music_audible

    @property
    def lyric_line(self) -> str:
        return self._lyric_line

    @property
    def viewer_count(self) -> int:
        """The number of open pages. The spectrogram is computed only while there is one."""
        return self._viewer_count

    def get_position_s(self) -> float:
        """Return the track position of `now_playing`, extrapolated to the present, or 0.0 if nothing plays."""
        play = self.now_playing
        if play is None:
            return 0.0
        position = PlaybackPosition(play.monotonic_time_s, play.event.position, play.event.speed)
        return position.extrapolate(self._wall_clock.get_monotonic_time())

    def publish_event(self, event: EngineEvent, monotonic_time_s: float | None = None) -> None:
        """Apply and publish `event`, whose last audio was captured at `monotonic_time_s` (default: now)."""
        self.check_clock()
        if monotonic_time_s is None:
            monotonic_time_s = self._wall_clock.get_monotonic_time()
        match event:
            case PositionCorrection():
                self._update_play(Moved(**vars(event)), monotonic_time_s)
                self._bus.publish(PositionCorrected())
                return
            case Started() | Moved():
                self._update_play(event, monotonic_time_s)
            case Stopped():
                self._plays.pop(event.track.id, None)
            case Streams():
                self._streams = event.streams
        self._bus.publish(self._add_timestamp(event, monotonic_time_s))

    def set_music_audible(self, is_audible: bool) -> None:
        if is_audible != self._is_music_audible:
            self._is_music_audible = is_audible
            self._bus.publish(MusicAudibilityChanged(is_audible))

    def set_lyric_line(self, line: str) -> None:
        if line != self._lyric_line:
            self._lyric_line = line
            self._bus.publish(LyricLineChanged(line))

    def check_clock(self) -> None:
        """If the wall clock has jumped, correct the timestamps of the current plays and publish `ClockJumped`."""
        offset_s = self._wall_clock.update_offset()
        if not offset_s:
            return
        logger.info("The clock jumped by %+.0f s.", offset_s)
        for track_id, play in self._plays.items():
            self._plays[track_id] = self._add_timestamp(play.event, play.monotonic_time_s)
        self._bus.publish(ClockJumped(offset_s))
        self._health.update_fields(clock_jump_count=self._health.current.clock_jump_count + 1)

    @contextmanager
    def register_viewer(self) -> Iterator[None]:
        """Count the caller in `viewer_count` for the duration of the context."""
        self._viewer_count += 1
        try:
            yield
        finally:
            self._viewer_count -= 1

    def _update_play(self, event: Started | Moved, monotonic_time_s: float) -> None:
        self._plays.pop(event.track.id, None)
        self._plays[event.track.id] = self._add_timestamp(event, monotonic_time_s)

    def _add_timestamp(self, event: EventT, monotonic_time_s: float) -> TimestampedEvent[EventT]:
        unix_time_s = self._wall_clock.convert_to_unix_time(monotonic_time_s)
        return TimestampedEvent(event, self._room_name, datetime.fromtimestamp(unix_time_s, UTC), monotonic_time_s)

"""The service that keeps `RoomState.lyric_line` synchronized with the playback position."""

import asyncio
import math
from contextlib import suppress
from typing import Protocol

from earmark.daemon.runtime.tasks import run_in_daemon_thread, wait_first
from earmark.daemon.state.messages import PositionCorrected, TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.index.media.lyrics import Lyrics
from earmark.index.track import Track


class LyricsProvider(Protocol):
    def get_lyrics(self, track: Track) -> Lyrics: ...


class LyricsSynchronizer:
    """Sleeps until the next line begins, or until the track or its position changes."""

    def __init__(self, room: Room, library: LyricsProvider) -> None:
        self._state = room.state
        self._library = library
        self._track: Track | None = None
        self._lyrics = Lyrics()  # of `_track`
        self._playback_changed = asyncio.Event()
        room.bus.subscribe(TimestampedEvent, self._handle_playback_change)
        room.bus.subscribe(PositionCorrected, self._handle_playback_change)

    async def run(self, shutdown: asyncio.Event) -> None:
        await wait_first(self._follow_playback(), shutdown.wait())

    def _handle_playback_change(self, _message: object) -> None:
        # Synchronously, so that no output publishes the line of a track that has ended.
        if self._get_playing_track() != self._track:
            self._track = None
            self._lyrics = Lyrics()
        self._update_line()
        self._playback_changed.set()

    async def _follow_playback(self) -> None:
        while True:
            self._playback_changed.clear()
            track = self._get_playing_track()
            if track is not None and track != self._track:
                lyrics = await run_in_daemon_thread(self._library.get_lyrics, track)
                if track != self._get_playing_track():
                    continue
                self._track = track
                self._lyrics = lyrics
            with suppress(TimeoutError):
                async with asyncio.timeout(self._update_line()):
                    await self._playback_changed.wait()

    def _get_playing_track(self) -> Track | None:
        play = self._state.now_playing
        return play.event.track if play else None

    def _update_line(self) -> float | None:
        """Set the current line, and return the seconds until the next one, or None if none follows."""
        play = self._state.now_playing
        position_s = self._state.get_position_s()
        line, next_start_s = self._lyrics.get_line_at(position_s)
        self._state.set_lyric_line(line)
        if play is None or next_start_s == math.inf:
            return None
        return (next_start_s - position_s) / play.event.speed

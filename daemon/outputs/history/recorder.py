"""The service that writes each play to the history: periodically while it lasts, and when it stops."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from earmark.daemon.outputs.history.clock_corrections import ClockCorrector, TimeShift
from earmark.daemon.outputs.history.store import (
    HistoryError,
    HistoryStore,
    PlayKey,
    PlayRecord,
    ScrobbleService,
    ScrobbleStatus,
)
from earmark.daemon.runtime.clock import Clock, get_monotonic_time, is_clock_synchronized
from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.state.messages import ClockJumped, TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.engine.events import Event, Started, Stopped
from earmark.engine.timeline import PlaybackPosition
from earmark.index.paths import path_to_text
from earmark.index.track import Track

MAX_PENDING_WRITE_COUNT = 5000  # kept in memory while the disk is full: some weeks of music
RETRY_INTERVAL_S = 60.0
CHECKPOINT_INTERVAL_S = 30.0  # the most that a power failure loses; one small transaction each, only during a play
RUN_ID_BITS = 62  # fits SQLite's signed 64-bit integer

# A track that resumes where it stopped, after a pause or after noise masked it, continues the same play.
MAX_MERGE_GAP_S = 1800.0
MERGE_POSITION_TOLERANCE_S = 5.0

# Both services count a play after half of the track or four minutes, whichever is less.
SCROBBLE_TRACK_FRACTION = 0.5
SCROBBLE_DURATION_S = 240.0
LASTFM_TRACK_DURATION_THRESHOLD_S = 30.0  # Last.fm allows only longer tracks
RECENT_SCROBBLE_COUNT = 8  # per room; enough to span another room's play of the same music

_WARNING_SUBJECT = "history"


@dataclass(frozen=True)
class _Deletion:
    key: PlayKey


_Write = PlayRecord | TimeShift | _Deletion


@dataclass
class _Play:
    """A play of this run that may still change. A *segment* lasts from one `Started` event to its `Stopped`."""

    record: PlayRecord  # without the current segment
    segment_start_s: float  # monotonic
    is_resumed: bool = False
    is_checkpointed: bool = False
    last_position_s: float = 0.0
    last_detection_time_s: float = 0.0  # monotonic

    def is_resumed_by(self, started: Started, monotonic_time_s: float) -> bool:
        """Return whether `started` lies between the stop position and where uninterrupted playback would be."""
        if monotonic_time_s - self.last_detection_time_s >= MAX_MERGE_GAP_S:
            return False
        playback = PlaybackPosition(self.last_detection_time_s, self.last_position_s, started.speed)
        min_position_s = self.last_position_s - MERGE_POSITION_TOLERANCE_S
        max_position_s = playback.extrapolate(monotonic_time_s) + MERGE_POSITION_TOLERANCE_S
        return min_position_s < started.position < max_position_s


class HistoryBacklog:
    """The recorder's state that outlives a reload of the settings. Create one per room.

    Attributes:
        run_id: Identifies the plays that this process writes.
        play_count: The sequence number of the next play.
        pending_writes: Changes to the store, in order. When it is full, the oldest are dropped.
        active_plays: The plays in progress, by track id.
        resumable_plays: The music that stopped last, by track id. A reload stops every play, and it then resumes.
        recent_scrobbles: The plays that were last marked for scrobbling.
    """

    def __init__(
        self,
        max_write_count: int = MAX_PENDING_WRITE_COUNT,
        *,
        is_clock_synchronized: Callable[[], bool] = is_clock_synchronized,
    ) -> None:
        self.run_id = secrets.randbits(RUN_ID_BITS)
        self.play_count = 0
        self.pending_writes: deque[_Write] = deque(maxlen=max_write_count)
        self.active_plays: dict[str, _Play] = {}
        self.resumable_plays: dict[str, _Play] = {}
        self.recent_scrobbles: deque[PlayRecord] = deque(maxlen=RECENT_SCROBBLE_COUNT)
        self.clock_corrector = ClockCorrector(is_clock_synchronized)

    def get_provisional_keys(self) -> set[PlayKey]:
        """Return the plays whose stored row may be a checkpoint, which no scrobbler may submit yet."""
        active_keys = {play.record.key for play in self.active_plays.values()}
        return active_keys | {write.key for write in self.pending_writes if not isinstance(write, TimeShift)}


class HistoryRecorder:
    """Stores each play when it stops, and a checkpoint of the plays in progress every `checkpoint_interval_s`.

    Args:
        scrobbles_pending: The services for which plays are marked. Their events are set after each write.
        backlog: The backlog of the previous recorder, if the settings were reloaded.
        other_backlogs: Those of the daemon's other rooms. A playback that several rooms detect is scrobbled once.
        retry_interval_s: Time between attempts while the store cannot be written.
    """

    def __init__(
        self,
        room: Room,
        store: HistoryStore,
        *,
        scrobbles_pending: Mapping[ScrobbleService, asyncio.Event] | None = None,
        backlog: HistoryBacklog | None = None,
        other_backlogs: Sequence[HistoryBacklog] = (),
        retry_interval_s: float = RETRY_INTERVAL_S,
        checkpoint_interval_s: float = CHECKPOINT_INTERVAL_S,
        get_monotonic_time: Clock = get_monotonic_time,
    ) -> None:
        self._health = room.health
        self._store = store
        self._scrobbles_pending = scrobbles_pending or {}
        self._backlog = backlog or HistoryBacklog()
        self._other_backlogs = other_backlogs
        self._retry_interval_s = retry_interval_s
        self._checkpoint_interval_s = checkpoint_interval_s
        self._get_monotonic_time = get_monotonic_time
        self._writer_thread = WorkerThread("history-writer")
        self._write_requested = asyncio.Event()
        self._backlog.active_plays.clear()  # the previous room's engine will not stop them
        room.bus.subscribe(TimestampedEvent, self._handle_event)
        room.bus.subscribe(ClockJumped, self._correct_start_times)

    async def run(self, shutdown: asyncio.Event) -> None:
        await wait_first(self._write_until_shutdown(shutdown), self._enqueue_checkpoints())
        await self._writer_thread.close()

    async def _write_until_shutdown(self, shutdown: asyncio.Event) -> None:
        while True:
            is_final_attempt = shutdown.is_set()
            self._write_requested.clear()
            is_flushed = await self._flush_writes()
            if is_final_attempt:
                return
            retry_timer = [] if is_flushed else [asyncio.sleep(self._retry_interval_s)]
            await wait_first(self._write_requested.wait(), shutdown.wait(), *retry_timer)

    async def _enqueue_checkpoints(self) -> None:
        while True:
            await asyncio.sleep(self._checkpoint_interval_s)
            if self._backlog.pending_writes:
                continue  # while the store fails, checkpoints would push finished plays out of the queue
            for play in self._backlog.active_plays.values():
                play.is_checkpointed = True
                elapsed_s = max(0.0, self._get_monotonic_time() - play.segment_start_s)
                self._enqueue_write(self._add_segment(play.record, elapsed_s))

    def _handle_event(self, message: TimestampedEvent[Event]) -> None:
        event = message.event
        active_plays = self._backlog.active_plays
        if isinstance(event, Started):
            play = self._backlog.resumable_plays.pop(event.track.id, None)
            if play and event.track.kind == "music" and play.is_resumed_by(event, message.monotonic_time_s):
                active_plays[event.track.id] = _Play(play.record, message.monotonic_time_s, is_resumed=True)
            else:
                active_plays[event.track.id] = self._create_play(event.track, message)
        elif isinstance(event, Stopped):
            play = active_plays.pop(event.track.id, None) or self._create_play(event.track, message)
            if not event.superseded:
                self._finish_segment(play, event, message.monotonic_time_s - event.ago)
            elif play.is_checkpointed:
                self._enqueue_write(play.record if play.is_resumed else _Deletion(play.record.key))

    def _create_play(self, track: Track, message: TimestampedEvent[Event]) -> _Play:
        record = PlayRecord(
            run_id=self._backlog.run_id,
            sequence_number=self._backlog.play_count,
            start_unix_s=message.time.timestamp(),
            played_duration_s=0.0,
            room=path_to_text(message.room),
            track_id=track.id,
            kind=track.kind,
            title=track.title,
            artist=track.artist,
            album=track.album,
            track_duration_s=track.duration,
        )
        self._backlog.play_count += 1
        self._backlog.clock_corrector.poll_synchronization()
        return _Play(record, message.monotonic_time_s)

    def _finish_segment(self, play: _Play, stopped: Stopped, last_detection_time_s: float) -> None:
        play.record = self._add_segment(play.record, stopped.heard)
        if not play.is_resumed:
            # `heard` includes the audio that recognition needed before the `Started` event.
            latency_s = play.segment_start_s - (last_detection_time_s - stopped.heard)
            play.record = replace(play.record, start_unix_s=play.record.start_unix_s - latency_s)
        self._enqueue_write(play.record)
        if play.record.kind == "music":
            play.last_position_s = stopped.position
            play.last_detection_time_s = last_detection_time_s
            # Only music that played at the same time, in another stream, remains resumable.
            self._backlog.resumable_plays = {
                track_id: other_play
                for track_id, other_play in self._backlog.resumable_plays.items()
                if other_play.last_detection_time_s > play.segment_start_s
            } | {stopped.track.id: play}

    def _add_segment(self, record: PlayRecord, duration_s: float) -> PlayRecord:
        record = replace(record, played_duration_s=record.played_duration_s + duration_s)
        if not _qualifies_as_scrobble(record) or not self._claim_scrobble(record):
            return record
        services = self._scrobbles_pending
        if ScrobbleService.LISTENBRAINZ in services:
            record = replace(record, scrobble_status=ScrobbleStatus.PENDING)
        if ScrobbleService.LASTFM in services and record.track_duration_s > LASTFM_TRACK_DURATION_THRESHOLD_S:
            record = replace(record, lastfm_status=ScrobbleStatus.PENDING)
        return record

    def _claim_scrobble(self, record: PlayRecord) -> bool:
        """Return whether this room scrobbles `record`: the first room whose play qualifies does."""
        if any(record.key == claimed.key for claimed in self._backlog.recent_scrobbles):
            return True
        # The latest that a play can start after another play of the same playback, and still qualify.
        max_offset_s = record.track_duration_s - _get_min_scrobble_duration_s(record)
        for backlog in self._other_backlogs:
            for claimed in backlog.recent_scrobbles:
                offset_s = abs(claimed.start_unix_s - record.start_unix_s)
                if claimed.track_id == record.track_id and offset_s <= max_offset_s:
                    return False
        self._backlog.recent_scrobbles.append(record)
        return True

    def _correct_start_times(self, jump: ClockJumped) -> None:
        backlog = self._backlog
        for shift in backlog.clock_corrector.compute_shifts(jump.offset_s, backlog.play_count):
            self._enqueue_write(shift)
            for play in (*backlog.active_plays.values(), *backlog.resumable_plays.values()):
                if play.record.sequence_number >= shift.first_sequence_number:
                    play.record = replace(play.record, start_unix_s=play.record.start_unix_s + shift.offset_s)

    def _enqueue_write(self, write: _Write) -> None:
        self._backlog.pending_writes.append(write)
        self._write_requested.set()

    async def _flush_writes(self) -> bool:
        """Apply the pending writes in order. Return False if one failed; it then stays at the head of the queue."""
        pending_writes = self._backlog.pending_writes
        while pending_writes:
            write = pending_writes[0]
            try:
                await self._writer_thread.call(self._apply_write, write)
            except HistoryError as error:
                self._health.set_warning(_WARNING_SUBJECT, str(error))
                return False
            if pending_writes[0] is write:  # otherwise the queue overflowed during the write
                pending_writes.popleft()
            self._health.set_warning(_WARNING_SUBJECT, None)
        for scrobbles_pending in self._scrobbles_pending.values():
            scrobbles_pending.set()
        return True

    def _apply_write(self, write: _Write) -> None:
        match write:
            case PlayRecord():
                self._store.write_play(write)
            case TimeShift():
                self._store.shift_start_times(self._backlog.run_id, write.offset_s, write.first_sequence_number)
            case _Deletion():
                self._store.delete_play(write.key)


def _get_min_scrobble_duration_s(record: PlayRecord) -> float:
    return min(SCROBBLE_TRACK_FRACTION * record.track_duration_s, SCROBBLE_DURATION_S)


def _qualifies_as_scrobble(record: PlayRecord) -> bool:
    min_duration_s = _get_min_scrobble_duration_s(record)
    return record.kind == "music" and bool(record.artist) and record.played_duration_s >= min_duration_s

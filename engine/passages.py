"""The contents of a long recording, derived from the live pipeline's results: its plays and its unknown music."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from earmark.engine.events import EngineEvent, Match, Moved, PositionEvent, Started, Stopped, Streams
from earmark.engine.music_detector import MusicChange
from earmark.engine.timeline import PlaybackPosition

POSITION_ERROR_S = 0.1  # of the difference of two tracked positions
MIN_UNKNOWN_DURATION_S = 10.0  # a shorter remainder may be the fade of an adjacent track


@dataclass(frozen=True)
class Passage:
    """One play in a long recording, from second `begins` to second `ends`."""

    match: Match  # with the position at `begins`, and the mean speed of the whole play
    begins: float
    ends: float


@dataclass(frozen=True)
class Interval:
    """A part of a recording, from second `begins` to second `ends`."""

    begins: float
    ends: float


def create_passages(events: Iterable[EngineEvent]) -> list[Passage]:
    """Return the plays in the order of their starts. They overlap when a learned sound interrupts one."""
    positions_by_id: dict[str, list[PositionEvent]] = {}
    passages = []
    for event in events:
        if isinstance(event, Started):
            positions_by_id[event.track.id] = [event]
        elif isinstance(event, Stopped):
            positions = positions_by_id.pop(event.track.id)
            if not event.superseded:
                passages.append(_create_passage(positions, event))
        elif not isinstance(event, Streams):
            positions_by_id[event.track.id].append(event)
    return sorted(passages, key=lambda passage: passage.begins)


def find_unknown_music(changes: Sequence[MusicChange], passages: Sequence[Passage]) -> Iterator[Interval]:
    """Yield where music is audible outside `passages`. `changes` alternate, and the last one ends the music."""
    known = [passage for passage in passages if passage.match.track.kind == "music"]
    for onset, offset in zip(changes[::2], changes[1::2], strict=True):
        start_s = onset.since_s
        boundaries = [(passage.begins, passage.ends) for passage in known if passage.begins < offset.since_s]
        for end_s, next_start_s in [*boundaries, (offset.since_s, offset.since_s)]:
            if end_s - start_s >= MIN_UNKNOWN_DURATION_S:
                yield Interval(start_s, end_s)
            start_s = max(start_s, next_start_s)


def _create_passage(positions: list[PositionEvent], stopped: Stopped) -> Passage:
    started = positions[0]
    end_s = stopped.at - stopped.ago
    speed = _estimate_mean_speed(positions, stopped)
    pitch = min(positions, key=lambda event: abs(event.speed - speed)).pitch
    start_s = max(end_s - stopped.heard, started.at - started.position / speed, 0.0)
    position_s = PlaybackPosition(started.at, started.position, speed).extrapolate(start_s)
    return Passage(Match(started.track, position_s, speed, pitch, started.confidence), start_s, end_s)


def _estimate_mean_speed(positions: list[PositionEvent], stopped: Stopped) -> float:
    """Return the track time per input time between jumps, which a whole play gives more exactly than any event."""
    steps = [
        (later.at - earlier.at, later.position - earlier.position)
        for earlier, later in pairwise(positions)
        if not isinstance(later, Moved)
    ]
    last = positions[-1]
    final_duration_s = stopped.at - stopped.ago - last.at
    # The last position is extrapolated, and so less exact than a published one.
    if final_duration_s > sum(step[0] for step in steps):
        is_clipped = stopped.position >= stopped.track.duration
        final_advance_s = last.speed * final_duration_s if is_clipped else stopped.position - last.position
        steps.append((final_duration_s, final_advance_s))
    duration_s = sum(step[0] for step in steps)
    advance_s = sum(step[1] for step in steps)
    # A published speed that agrees may be more exact, since it is often nominal or derived from the pitch.
    agreeing = (event.speed for event in positions if abs(event.speed * duration_s - advance_s) <= POSITION_ERROR_S)
    return next(agreeing, advance_s / duration_s if duration_s else last.speed)

"""The published JSON objects for tracks and outcomes. Their keys and key order are a contract with users."""

import msgspec
from msgspec import field

from earmark.index.ingest.outcome import Outcome, OutcomeResult
from earmark.index.paths import path_to_text
from earmark.index.track import Track, TrackKind


class TrackPayload(msgspec.Struct, frozen=True, kw_only=True):
    """The `track` object of events and of `--json`."""

    track_id: str = field(name="id")
    path: str | None = field(name="path")
    title: str = field(name="title")
    artist: str | None = field(name="artist")
    album: str | None = field(name="album")
    duration_s: float = field(name="duration")
    kind: TrackKind = field(name="kind")
    disc_number: int | None = field(name="disc")
    track_number: int | None = field(name="number")
    start_s: float = field(name="start")


class OutcomePayload(msgspec.Struct, frozen=True, kw_only=True):
    """One line of `add --json` or `remove --json`."""

    path: str = field(name="file")
    result: OutcomeResult = field(name="result")
    track: TrackPayload | None = field(name="track")
    problem: str | None = field(name="problem")


def build_track_payload(track: Track) -> TrackPayload:
    """Convert `track` for publication, with its path as valid Unicode and without its attachment keys."""
    return TrackPayload(
        track_id=track.id,
        path=None if track.path is None else path_to_text(track.path),
        title=track.title,
        artist=track.artist,
        album=track.album,
        duration_s=track.duration,
        kind=track.kind,
        disc_number=track.disc,
        track_number=track.number,
        start_s=track.start,
    )


def build_outcome_payload(outcome: Outcome) -> OutcomePayload:
    """Convert `outcome` for publication, with its paths as valid Unicode."""
    return OutcomePayload(
        path=path_to_text(outcome.file),
        result=outcome.result,
        track=build_track_payload(outcome.track) if outcome.track else None,
        problem=outcome.problem,
    )

"""JSON schemas of the published events, matches and daemon state.

The keys, their order and the rounding are a public format of `--json`, MQTT and the HTTP API. They are spelled out
here, so that renaming a field of the engine or the daemon cannot change them.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from earmark.engine.events import Event, Match, Moved, Started, Stopped, Stream, Streams
from earmark.index.digest import compute_digest
from earmark.index.json_schema import TrackPayload, build_track_payload

if TYPE_CHECKING:  # needed only as types; the first would load numba
    from earmark.daemon.state.health import Health
    from earmark.engine.identification import Identification
    from earmark.engine.passages import Passage

TIME_DECIMALS = 3
RATIO_DECIMALS = 4  # of speed and pitch
CONFIDENCE_DECIMALS = 6
LEVEL_DECIMALS = 1


class MatchPayload(Struct):
    track: TrackPayload
    position_s: float = field(name="position")
    speed: float
    pitch: float
    confidence: float


class PassagePayload(MatchPayload):
    start_s: float = field(name="from")
    end_s: float = field(name="to")


class IdentificationPayload(Struct):
    file: str
    match: MatchPayload | None
    plays: list[PassagePayload] | UnsetType = UNSET  # present only for a long recording


class StreamPayload(Struct):
    id: str
    kind: str
    level_db: float
    direction_deg: int | None
    track: TrackPayload | None


class StreamListPayload(Struct):
    streams: list[StreamPayload]


class _EventHeader(Struct):
    room: str
    timestamp: str = field(name="time")
    input_time_s: float = field(name="at")


class PlaybackPayload(_EventHeader):
    """The `now_playing` object while a track plays: a `started` or `moved` event without its `event` key."""

    track: TrackPayload
    position_s: float = field(name="position")
    speed: float
    pitch: float
    confidence: float
    stream_id: str = field(name="stream")
    ambiguities: list[str] = field(name="undecided")


class IdlePayload(Struct):
    """The `now_playing` object while no track plays."""

    track: None = None


class StartedPayload(PlaybackPayload, tag_field="event", tag="started"):
    event_id: str = field(name="id", default="")


class MovedPayload(PlaybackPayload, tag_field="event", tag="moved"):
    event_id: str = field(name="id", default="")


class StoppedPayload(_EventHeader, tag_field="event", tag="stopped"):
    track: TrackPayload
    position_s: float = field(name="position")
    played_duration_s: float = field(name="heard")
    time_since_detection_s: float = field(name="ago")
    stream_id: str = field(name="stream")
    is_superseded: bool = field(name="superseded")
    event_id: str = field(name="id", default="")


class StreamsPayload(_EventHeader, tag_field="event", tag="streams"):
    streams: list[StreamPayload]
    event_id: str = field(name="id", default="")


class ProgressPayload(Struct):
    processed_file_count: int = field(name="done")
    file_count: int = field(name="total")


class HealthPayload(Struct):
    microphone_state: str = field(name="microphone")
    microphone_error: str | None = field(name="problem")
    overrun_count: int = field(name="overruns")
    shed_work: tuple[str, ...] = field(name="shed")
    track_count: int = field(name="tracks")
    is_indexing: bool = field(name="indexing")
    clock_jump_count: int = field(name="clock_jumps")
    shard_count: int = field(name="shards")
    lost_shards: tuple[str, ...]
    warnings: tuple[str, ...]
    dropped_event_count: int | UnsetType = field(name="dropped_events", default=UNSET)  # present only on MQTT
    indexing_progress: ProgressPayload | UnsetType = UNSET  # present only while files are read


EventPayload = StartedPayload | MovedPayload | StoppedPayload | StreamsPayload
_PlaybackPayloadT = TypeVar("_PlaybackPayloadT", bound=PlaybackPayload)

_PAYLOAD_TYPES: dict[type[Event], type[EventPayload]] = {
    Started: StartedPayload,
    Moved: MovedPayload,
    Stopped: StoppedPayload,
    Streams: StreamsPayload,
}
_NAMES_BY_EVENT_TYPE = {
    event_type: str(payload_type.__struct_config__.tag) for event_type, payload_type in _PAYLOAD_TYPES.items()
}
EVENT_NAMES = tuple(_NAMES_BY_EVENT_TYPE.values())


def encode_json(payload: object) -> str:
    """Encode a payload, or a container of payloads, as one line of ASCII JSON."""
    return json.dumps(msgspec.to_builtins(payload))


def get_event_name(event: Event) -> str:
    """Return the value of the `event` key."""
    return _NAMES_BY_EVENT_TYPE[type(event)]


def build_event_payload(event: Event, room: str, time: datetime) -> EventPayload:
    """Build the JSON object of an event that occurred at `time`, which must be in UTC.

    Its id is a digest of the other fields, so every output gives one event the same id.
    """
    payload = _build_event_fields(event, room, time)
    payload.event_id = compute_digest(encode_json(payload).encode())
    return payload


def _build_event_fields(event: Event, room: str, time: datetime) -> EventPayload:
    match event:
        case Started():
            return _build_playback_payload(StartedPayload, event, room, time)
        case Moved():
            return _build_playback_payload(MovedPayload, event, room, time)
        case Stopped():
            return StoppedPayload(
                room=room,
                timestamp=_format_timestamp(time),
                input_time_s=_round_float(event.at, TIME_DECIMALS),
                track=build_track_payload(event.track),
                position_s=_round_float(event.position, TIME_DECIMALS),
                played_duration_s=_round_float(event.heard, TIME_DECIMALS),
                time_since_detection_s=_round_float(event.ago, TIME_DECIMALS),
                stream_id=event.stream,
                is_superseded=event.superseded,
            )
        case Streams():
            return StreamsPayload(
                room=room,
                timestamp=_format_timestamp(time),
                input_time_s=_round_float(event.at, TIME_DECIMALS),
                streams=[build_stream_payload(stream) for stream in event.streams],
            )


def build_now_playing_payload(event: Started | Moved, room: str, time: datetime) -> PlaybackPayload:
    return _build_playback_payload(PlaybackPayload, event, room, time)


def build_stream_payload(stream: Stream) -> StreamPayload:
    direction_deg = stream.direction_deg
    return StreamPayload(
        id=stream.id,
        kind=stream.kind,
        level_db=_round_float(stream.level_db, LEVEL_DECIMALS),
        direction_deg=None if direction_deg is None else round(direction_deg),
        track=build_track_payload(stream.track) if stream.track else None,
    )


def build_stream_list_payload(streams: Iterable[Stream]) -> StreamListPayload:
    return StreamListPayload([build_stream_payload(stream) for stream in streams])


def build_match_payload(match: Match) -> MatchPayload:
    return MatchPayload(
        track=build_track_payload(match.track),
        position_s=_round_float(match.position, TIME_DECIMALS),
        speed=_round_float(match.speed, RATIO_DECIMALS),
        pitch=_round_float(match.pitch, RATIO_DECIMALS),
        confidence=_round_float(match.confidence, CONFIDENCE_DECIMALS),
    )


def build_identification_payload(identification: Identification, file: str) -> IdentificationPayload:
    """Build the output of `identify --json`. `file` must be valid Unicode."""
    plays = identification.plays
    return IdentificationPayload(
        file=file,
        match=build_match_payload(identification.match) if identification.match else None,
        plays=UNSET if plays is None else [_build_passage_payload(passage) for passage in plays],
    )


def build_health_payload(health: Health, dropped_event_count: int | UnsetType = UNSET) -> HealthPayload:
    return HealthPayload(
        microphone_state=health.microphone_state,
        microphone_error=health.microphone_error,
        overrun_count=health.overrun_count,
        shed_work=health.shed_work,
        track_count=health.track_count,
        is_indexing=health.is_indexing,
        indexing_progress=ProgressPayload(*health.indexing_progress) if health.indexing_progress else UNSET,
        clock_jump_count=health.clock_jump_count,
        shard_count=health.shard_count,
        lost_shards=health.lost_shards,
        warnings=health.warnings,
        dropped_event_count=dropped_event_count,
    )


def _build_playback_payload(
    payload_type: type[_PlaybackPayloadT], event: Started | Moved, room: str, time: datetime
) -> _PlaybackPayloadT:
    return payload_type(
        room=room,
        timestamp=_format_timestamp(time),
        input_time_s=_round_float(event.at, TIME_DECIMALS),
        track=build_track_payload(event.track),
        position_s=_round_float(event.position, TIME_DECIMALS),
        speed=_round_float(event.speed, RATIO_DECIMALS),
        pitch=_round_float(event.pitch, RATIO_DECIMALS),
        confidence=_round_float(event.confidence, CONFIDENCE_DECIMALS),
        stream_id=event.stream,
        ambiguities=list(event.undecided),
    )


def _build_passage_payload(passage: Passage) -> PassagePayload:
    return PassagePayload(
        **msgspec.structs.asdict(build_match_payload(passage.match)),
        start_s=_round_float(passage.begins, TIME_DECIMALS),
        end_s=_round_float(passage.ends, TIME_DECIMALS),
    )


def _round_float(value: float, decimals: int) -> float:
    """Round to a built-in float, since msgspec does not encode NumPy scalars."""
    return round(float(value), decimals)


def _format_timestamp(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")

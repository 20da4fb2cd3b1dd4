"""The topics and messages between rooms and shards, with the limits that each side enforces when decoding.

Every tag and key on the wire is spelled out here, so renaming a class or an attribute does not change the protocol.
A status is JSON, for people and other programs to read too. Requests and responses are MessagePack.
"""

import json
import math
import sys
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from earmark.dsp.constants import (
    BAND_COUNT,
    FRAMES_PER_BLOCK,
    FRAMES_PER_GROUP,
    HOP_S,
    MAX_TRACK_DURATION_S,
    QUERY_PEAKS_PER_BLOCK,
)
from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP, decode_peaks
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.parameters import RefinementParameters
from earmark.dsp.types import Peaks, QueryPeaks
from earmark.engine.verification.remote_candidates import MAX_QUERY_BLOCKS
from earmark.index.digest import compute_digest
from earmark.index.json_schema import build_track_payload
from earmark.index.library import FORMAT_VERSION
from earmark.index.media.cover_art import MAX_COVER_BYTES
from earmark.index.media.lyrics import MAX_LINE_COUNT
from earmark.index.storage.records import decode_lyrics, decode_track
from earmark.index.track import Track

# Increment the first number whenever a message changes its encoding or its meaning.
PROTOCOL_VERSION = f"2.{FORMAT_VERSION}"

STATUS_TOPIC_PREFIX = "earmark-shards/notices/"  # + shard name; retained, and the shard's will
SEARCH_TOPIC = "earmark-shards/questions"  # delivered to one replica of every shard
SHARD_TOPIC_PREFIX = "earmark-shards/desks/"  # + shard name; delivered to one of its replicas
RESPONSE_TOPIC_PREFIX = "earmark-shards/replies/"  # + room name

MAX_SHARD_COUNT = 100
MAX_CANDIDATES_PER_RESPONSE = 4
MAX_EXCERPT_GROUPS = 32  # 16 s
MAX_CACHED_TRACK_COUNT = 500
MAX_REQUEST_BYTES = 16 << 10  # fits the validation of a full cache
MAX_RESPONSE_BYTES = 16 << 20  # fits a track of 24 hours
MAX_TRACK_RECORD_BYTES = 64 << 10
MAX_LYRICS_RECORD_BYTES = 2 << 20
MAX_TRACK_GROUPS = math.ceil(MAX_TRACK_DURATION_S / HOP_S / FRAMES_PER_GROUP) + 2
MAX_EXCERPT_FRAMES = MAX_EXCERPT_GROUPS * FRAMES_PER_GROUP
MAX_FLOAT = sys.float_info.max  # unlike math.isfinite, a comparison also handles the unbounded integers of JSON
MAX_WARP = RefinementParameters().max_warp

QUERY_PEAK_DTYPE = np.dtype("<u2")
QUERY_BYTES_PER_BLOCK = QUERY_PEAK_DTYPE.itemsize * QUERY_PEAKS_PER_BLOCK

DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)  # what a malformed message raises

ShardName = Annotated[str, Meta(pattern=r"\A[\w.-]{1,100}\Z")]
TrackVersion = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
WarpFactor = Annotated[float, Meta(ge=1 - MAX_WARP, le=1 + MAX_WARP)]
UInt32 = Annotated[int, Meta(ge=0, lt=1 << 32)]
Count = Annotated[int, Meta(ge=0, le=1 << 50)]


class ShardStatus(Struct, frozen=True):
    """A shard's retained status. docs/rooms.md publishes its keys, and every protocol version must decode it."""

    is_online: bool = field(name="online")
    protocol_version: Annotated[str, Meta(max_length=20)] = field(name="dialect", default=PROTOCOL_VERSION)
    track_count: Count = field(name="tracks", default=0)
    frame_count: Count = field(name="frames", default=0)
    revision: Count = field(name="revision", default=0)  # of the library


OFFLINE_STATUS_PAYLOAD = b'{"online":false}'


class SearchRequest(Struct, tag="search"):
    """A query. It is all that a room discloses of its audio.

    Attributes:
        encoded_peaks: The result of `encode_query_peaks`.
        expected_speed: With `expected_pitch`, the warp of the room's last play.
        sequence_number: Counts the room's queries, so that any replica knows which warps to try next.
        can_wait: Set by a replay, which prefers a late response to the reduced search of an overloaded shard.
    """

    encoded_peaks: Annotated[
        bytes, Meta(min_length=QUERY_BYTES_PER_BLOCK, max_length=MAX_QUERY_BLOCKS * QUERY_BYTES_PER_BLOCK)
    ] = field(name="peaks")
    expected_speed: WarpFactor = field(name="speed", default=1.0)
    expected_pitch: WarpFactor = field(name="pitch", default=1.0)
    sequence_number: UInt32 = field(name="sequence", default=0)
    max_candidate_count: Annotated[int, Meta(ge=1, le=MAX_CANDIDATES_PER_RESPONSE)] = field(
        name="limit", default=MAX_CANDIDATES_PER_RESPONSE
    )
    can_wait: bool = field(name="can_wait", default=False)

    def __post_init__(self) -> None:
        max_peak = int(self.query_peaks.max())
        if max_peak >= BAND_COUNT * FRAMES_PER_BLOCK:
            raise ValueError(f"query peaks must be below {BAND_COUNT * FRAMES_PER_BLOCK}, got {max_peak}")

    @property
    def query_peaks(self) -> QueryPeaks:
        """The decoded peaks, with the shape (blocks, QUERY_PEAKS_PER_BLOCK)."""
        return np.frombuffer(self.encoded_peaks, QUERY_PEAK_DTYPE).reshape(-1, QUERY_PEAKS_PER_BLOCK).astype(np.int32)


class CandidateExcerpt(Struct):
    """A candidate, with enough of its reference peaks for the room to score it."""

    track_key: UInt32 = field(name="track_key")  # in the shard's library
    version: TrackVersion = field(name="version")
    start_group: Annotated[int, Meta(ge=0, le=MAX_TRACK_GROUPS)] = field(name="start_group")  # in the track
    encoded_peaks: Annotated[bytes, Meta(max_length=MAX_EXCERPT_GROUPS * PEAK_BYTES_PER_GROUP)] = field(name="peaks")
    offset_frames: Annotated[float, Meta(ge=-MAX_EXCERPT_FRAMES, le=MAX_EXCERPT_FRAMES)] = field(name="offset")
    speed: WarpFactor = field(name="speed")
    pitch: WarpFactor = field(name="pitch")

    def __post_init__(self) -> None:
        _validate_peaks(self.encoded_peaks)

    @property
    def peaks(self) -> Peaks:
        return decode_peaks(self.encoded_peaks)

    @property
    def alignment(self) -> Alignment:
        """The mapping from the query's frames to the excerpt's. Both count from their own first frame."""
        return Alignment(self.offset_frames, self.speed, self.pitch)


class SearchResponse(Struct, tag="candidates"):
    excerpts: Annotated[list[CandidateExcerpt], Meta(max_length=MAX_CANDIDATES_PER_RESPONSE)] = field(name="excerpts")


class FetchRequest(Struct, tag="fetch"):
    track_key: UInt32 = field(name="track_key")
    version: TrackVersion = field(name="version")


class TrackPayload(Struct, tag="track"):
    """A complete track, in the library's stored encodings. `cover` and `lyrics_record` are empty if it has none."""

    track_record: Annotated[bytes, Meta(max_length=MAX_TRACK_RECORD_BYTES)] = field(name="record")
    encoded_peaks: Annotated[bytes, Meta(max_length=MAX_TRACK_GROUPS * PEAK_BYTES_PER_GROUP)] = field(name="peaks")
    cover: Annotated[bytes, Meta(max_length=MAX_COVER_BYTES)] = field(name="cover", default=b"")
    lyrics_record: Annotated[bytes, Meta(max_length=MAX_LYRICS_RECORD_BYTES)] = field(name="lyrics", default=b"")

    def __post_init__(self) -> None:
        track = self.track
        _validate_peaks(self.encoded_peaks)
        _validate_track(track)
        _validate_attachment("cover", self.cover, track.cover)
        _validate_attachment("lyrics", self.lyrics_record, track.lyrics)
        if self.lyrics_record:
            _validate_lyrics(self.lyrics_record)

    @property
    def track(self) -> Track:
        return decode_track(self.track_record)

    @property
    def attachments(self) -> list[bytes]:
        return [content for content in (self.cover, self.lyrics_record) if content]

    @property
    def size_bytes(self) -> int:
        return len(self.track_record) + len(self.encoded_peaks) + len(self.cover) + len(self.lyrics_record)


class ValidationRequest(Struct, tag="validate"):
    """The tracks that a room has cached from one shard: the shard's track key for each version."""

    track_keys: Annotated[dict[TrackVersion, UInt32], Meta(max_length=MAX_CACHED_TRACK_COUNT)] = field(name="tracks")


class Invalidation(Struct, tag="invalidation"):
    """Those versions of a `ValidationRequest` or a `FetchRequest` that the shard no longer has."""

    versions: Annotated[list[TrackVersion], Meta(max_length=MAX_CACHED_TRACK_COUNT)] = field(name="versions")


Request = SearchRequest | FetchRequest | ValidationRequest
ResponseBody = SearchResponse | TrackPayload | Invalidation


class Response(Struct):
    shard: ShardName = field(name="shard")
    body: ResponseBody = field(name="body")


_REQUEST_DECODER: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_RESPONSE_DECODER = msgspec.msgpack.Decoder(Response)
_STATUS_DECODER = msgspec.json.Decoder(ShardStatus)


def encode_message(message: Request | Response) -> bytes:
    return msgspec.msgpack.encode(message)


def decode_request(payload: bytes) -> Request:
    """Decode and validate a request, or raise one of DECODE_ERRORS."""
    return _REQUEST_DECODER.decode(payload)


def decode_response(payload: bytes) -> Response:
    """Decode and validate a response, or raise one of DECODE_ERRORS."""
    return _RESPONSE_DECODER.decode(payload)


def encode_status(status: ShardStatus) -> bytes:
    return msgspec.json.encode(status)


def decode_status(payload: bytes) -> ShardStatus:
    """Decode and validate a status, or raise one of DECODE_ERRORS."""
    return _STATUS_DECODER.decode(payload)


def encode_query_peaks(query_peaks: QueryPeaks) -> bytes:
    return query_peaks.astype(QUERY_PEAK_DTYPE).tobytes()


def validate_shard_name(name: str) -> None:
    """Raise one of DECODE_ERRORS unless `name` is a `ShardName`."""
    msgspec.convert(name, ShardName)


def _validate_peaks(encoded_peaks: bytes) -> None:
    size_bytes = len(encoded_peaks)
    if size_bytes == 0 or size_bytes % PEAK_BYTES_PER_GROUP:
        raise ValueError(f"peaks must be a positive multiple of {PEAK_BYTES_PER_GROUP} bytes, got {size_bytes}")


def _validate_track(track: Track) -> None:
    # Every output must be able to publish the track. This raises for NaN, infinity and unpaired surrogates.
    json.dumps(msgspec.to_builtins(build_track_payload(track)), allow_nan=False, ensure_ascii=False).encode()
    if track.path is not None and (not track.path.startswith("/") or "\0" in track.path):
        raise ValueError(f"path must be absolute and contain no NUL, got {track.path!r}")
    if not all(0 <= time_s <= MAX_FLOAT for time_s in (track.duration, track.start)):
        raise ValueError(f"duration and start must be finite and not negative, got {track.duration} and {track.start}")


def _validate_attachment(name: str, content: bytes, expected_digest: str | None) -> None:
    actual_digest = compute_digest(content) if content else None
    if actual_digest != expected_digest:
        raise ValueError(f"{name} has the digest {actual_digest!r}, but the track record has {expected_digest!r}")


def _validate_lyrics(lyrics_record: bytes) -> None:
    lyrics = decode_lyrics(lyrics_record)
    line_count = len(lyrics.lines)
    time_count = len(lyrics.start_times_s)
    if line_count > MAX_LINE_COUNT:
        raise ValueError(f"lyrics must have at most {MAX_LINE_COUNT} lines, got {line_count}")
    if time_count not in (0, line_count):
        raise ValueError(f"lyrics of {line_count} lines must have 0 or {line_count} start times, got {time_count}")
    if not all(abs(time_s) <= MAX_FLOAT for time_s in lyrics.start_times_s):
        raise ValueError("lyrics must have finite start times")
    "".join(lyrics.lines).encode()  # raises for unpaired surrogates, which no output could publish

"""The stored records of library format 1.

Checksums, attachment keys and track versions are computed from the encoded bytes, so the keys, their order, the
separators and the ASCII escapes are all part of the format. The JSON itself is read and written by the standard
library, because msgspec rejects the surrogate escapes in a path that is not UTF-8.
"""

import json
import os
import struct
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import field

from earmark.index.digest import compute_digest
from earmark.index.media.lyrics import Lyrics
from earmark.index.track import Track, TrackKind

_Record = TypeVar("_Record", bound=msgspec.Struct)
_Number = int | float  # a stored `6` must be encoded as `6` again, not as `6.0`

_COMPACT_SEPARATORS = (",", ":")
_SPACED_SEPARATORS = (", ", ": ")
_DIRECTORY_IDENTITY_LAYOUT = struct.Struct(">I?")


@dataclass(frozen=True)
class FileIdentity:
    """The evidence by which a track's file is recognized at the next `add`.

    Attributes:
        stat_signature: Unchanged while the file and its sidecar files are unmodified.
        partial_hash: Unchanged by a move or copy. Empty if a cue sheet splits the file.
        audio_hash: The digest of the stored peaks. Also unchanged by retagging, but known only after decoding.
        filesystem_id: The file system that held the file.
    """

    stat_signature: str
    partial_hash: str
    audio_hash: str
    filesystem_id: int | None = None


class DirectoryIdentity(NamedTuple):
    """What distinguishes a directory from another one at the same path.

    Attributes:
        digest: The CRC-32 of its file system's id and its inode number.
    """

    digest: int
    is_mount_point: bool


Ancestry = tuple[DirectoryIdentity, ...]  # of the directories above a file, from `/` down


class Tombstone(msgspec.Struct, frozen=True, array_like=True):
    """The id of a removed track, and the values of its `FileIdentity`. It is stored as a JSON array of these fields.

    Attributes:
        location_hash: The digest of the track's path and of its offset in the file.
    """

    track_id: str
    location_hash: str
    stat_signature: str
    partial_hash: str
    audio_hash: str


class ServerOrigin(msgspec.Struct, frozen=True, array_like=True, kw_only=True):
    """The item of a music server that a track was read from. It is stored as a JSON array of these fields.

    Attributes:
        url: The server's, which holds no credentials.
        size_bytes: As the server listed it, like `duration_s`.
        version: The digest of the listed values, or empty if the cover or the lyrics have yet to be fetched.
        audio_hash: The digest of the stored peaks.
    """

    kind: str
    url: str
    item_id: str
    size_bytes: int
    duration_s: float
    version: str
    audio_hash: str


@dataclass(frozen=True)
class CacheEntry:
    """The source and usage of a track that was fetched from a shard.

    Attributes:
        track_key: The track's key in the shard's library.
        version: See `compute_track_version`.
        used_at: When the track was fetched or last recognized, in Unix time.
        validated_at: When the shard last confirmed that it has the track, in Unix time.
    """

    shard: str
    track_key: int
    version: str
    size_bytes: int
    used_at: float
    validated_at: float


class _TrackRecord(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    track_id: str = field(name="id")
    path: str | None = field(name="path")
    title: str = field(name="title")
    artist: str | None = field(name="artist", default=None)
    album: str | None = field(name="album", default=None)
    duration_s: _Number = field(name="duration", default=0.0)
    kind: TrackKind = field(name="kind", default="music")
    disc_number: int | None = field(name="disc", default=None)
    track_number: int | None = field(name="number", default=None)
    cover_key: str | None = field(name="cover", default=None)
    start_s: _Number = field(name="start", default=0.0)
    lyrics_key: str | None = field(name="lyrics", default=None)


# The other records are JSON arrays, in the order of these fields.
class _FileIdentityRecord(msgspec.Struct, kw_only=True, array_like=True, forbid_unknown_fields=True):
    stat_signature: str
    partial_hash: str
    audio_hash: str
    filesystem_id: int | None = None


class _CacheEntryRecord(msgspec.Struct, kw_only=True, array_like=True, forbid_unknown_fields=True):
    shard: str
    track_key: int
    version: str
    size_bytes: int
    used_at: _Number
    validated_at: _Number


class _LyricsRecord(msgspec.Struct, kw_only=True, array_like=True, forbid_unknown_fields=True):
    lines: tuple[str, ...]
    start_times_s: tuple[_Number, ...]


def encode_track(track: Track) -> bytes:
    """Encode `track` as a compact JSON object."""
    record = _TrackRecord(
        track_id=track.id,
        path=track.path,
        title=track.title,
        artist=track.artist,
        album=track.album,
        duration_s=track.duration,
        kind=track.kind,
        disc_number=track.disc,
        track_number=track.number,
        cover_key=track.cover,
        start_s=track.start,
        lyrics_key=track.lyrics,
    )
    return _encode_record(record, _COMPACT_SEPARATORS)


def decode_track(encoded: bytes | memoryview) -> Track:
    """Invert `encode_track`, or raise ValueError."""
    record = _decode_record(encoded, _TrackRecord)
    return Track(
        id=record.track_id,
        path=record.path,
        title=record.title,
        artist=record.artist,
        album=record.album,
        duration=record.duration_s,
        kind=record.kind,
        disc=record.disc_number,
        number=record.track_number,
        cover=record.cover_key,
        start=record.start_s,
        lyrics=record.lyrics_key,
    )


def compute_track_id(track_key: int, audio_hash: str) -> str:
    """Return the public id for a new track. Copies of one recording differ in `track_key`, and so in their ids."""
    return compute_digest(f"{track_key} {audio_hash}".encode())


def compute_track_version(track: Track) -> str:
    """Return a digest that changes with the id, the path, the tags, the cover and the lyrics."""
    return compute_digest(encode_track(track))


def encode_file_identity(identity: FileIdentity) -> bytes:
    """Encode `identity` as a JSON array."""
    record = _FileIdentityRecord(
        stat_signature=identity.stat_signature,
        partial_hash=identity.partial_hash,
        audio_hash=identity.audio_hash,
        filesystem_id=identity.filesystem_id,
    )
    return _encode_record(record, _SPACED_SEPARATORS)


def decode_file_identity(encoded: bytes | memoryview) -> FileIdentity:
    """Invert `encode_file_identity`, or raise ValueError."""
    record = _decode_record(encoded, _FileIdentityRecord)
    return FileIdentity(
        stat_signature=record.stat_signature,
        partial_hash=record.partial_hash,
        audio_hash=record.audio_hash,
        filesystem_id=record.filesystem_id,
    )


def encode_ancestry(ancestry: Ancestry) -> bytes:
    """Encode `ancestry` in five bytes per directory."""
    return b"".join(_DIRECTORY_IDENTITY_LAYOUT.pack(*identity) for identity in ancestry)


def decode_ancestry(encoded: bytes) -> Ancestry:
    """Invert `encode_ancestry`."""
    return tuple(map(DirectoryIdentity._make, _DIRECTORY_IDENTITY_LAYOUT.iter_unpack(encoded)))


def create_tombstone(track: Track, identity: FileIdentity) -> Tombstone:
    """Return what is kept of a removed track, which includes neither its path nor its tags."""
    location_hash = compute_digest(os.fsencode(f"{track.start:.3f} {track.path}"))
    return Tombstone(track.id, location_hash, identity.stat_signature, identity.partial_hash, identity.audio_hash)


def encode_tombstone(tombstone: Tombstone) -> bytes:
    """Encode `tombstone` as a compact JSON array."""
    return _encode_record(tombstone, _COMPACT_SEPARATORS)


def decode_tombstone(encoded: bytes) -> Tombstone:
    """Invert `encode_tombstone`, or raise ValueError."""
    return _decode_record(encoded, Tombstone)


def encode_server_origin(origin: ServerOrigin) -> bytes:
    """Encode `origin` as a compact JSON array."""
    return _encode_record(origin, _COMPACT_SEPARATORS)


def decode_server_origin(encoded: bytes | memoryview) -> ServerOrigin:
    """Invert `encode_server_origin`, or raise ValueError."""
    return _decode_record(encoded, ServerOrigin)


def encode_cache_entry(entry: CacheEntry) -> bytes:
    """Encode `entry` as a JSON array."""
    record = _CacheEntryRecord(
        shard=entry.shard,
        track_key=entry.track_key,
        version=entry.version,
        size_bytes=entry.size_bytes,
        used_at=entry.used_at,
        validated_at=entry.validated_at,
    )
    return _encode_record(record, _SPACED_SEPARATORS)


def decode_cache_entry(encoded: bytes | memoryview) -> CacheEntry:
    """Invert `encode_cache_entry`, or raise ValueError."""
    record = _decode_record(encoded, _CacheEntryRecord)
    return CacheEntry(
        shard=record.shard,
        track_key=record.track_key,
        version=record.version,
        size_bytes=record.size_bytes,
        used_at=record.used_at,
        validated_at=record.validated_at,
    )


def encode_lyrics(lyrics: Lyrics) -> bytes | None:
    """Encode `lyrics` as a compact JSON array, or return None if every line is empty."""
    if not any(lyrics.lines):
        return None
    record = _LyricsRecord(lines=lyrics.lines, start_times_s=lyrics.start_times_s)
    return _encode_record(record, _COMPACT_SEPARATORS)


def decode_lyrics(encoded: bytes | memoryview) -> Lyrics:
    """Invert `encode_lyrics`, or raise ValueError."""
    record = _decode_record(encoded, _LyricsRecord)
    return Lyrics(lines=record.lines, start_times_s=record.start_times_s)


def _encode_record(record: msgspec.Struct, separators: tuple[str, str]) -> bytes:
    return json.dumps(msgspec.to_builtins(record), separators=separators).encode()


def _decode_record(encoded: bytes | memoryview, record_type: type[_Record]) -> _Record:
    try:
        return msgspec.convert(json.loads(bytes(encoded)), record_type)
    except msgspec.ValidationError as error:
        raise ValueError(f"the record does not match its schema: {error}") from error

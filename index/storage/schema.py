"""The LMDB databases and keys of library format 1. Every byte string here is stored on disk."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

import lmdb

# Keys of the `meta` database, which also holds the checksums.
FORMAT_VERSION_KEY = b"format"  # the version, in decimal digits
LAST_TRACK_KEY = b"last"  # the highest track key that was ever assigned
UNHASHED_FLAG_KEY = b"unhashed"  # present from the insertion of a track until all tracks are in segments

_META_DATABASE_NAME = b"meta"
_UINT32_BYTES = 4


class ChecksumKind(Enum):
    """The values that have a checksum, each with its key prefix. An attachment needs none: its key is its digest."""

    TRACK = b"track"
    PEAKS = b"peaks"
    SEGMENT = b"segment"


class AnnotationKind(Enum):
    """The optional values per track in `meta`, each with its key prefix. Release 0.1.0 ignores them."""

    ANCESTRY = b"ancestry"
    UNAVAILABLE_DIRECTORY = b"unavailable"  # present while the file is missing without evidence of its deletion
    READER_VERSION = b"reader"  # of the code that read the file, in decimal; absent for release 0.1.0
    SERVER_ORIGIN = b"server"  # of a track from a music server; `records.ServerOrigin` defines it
    SOUND_TEMPLATE = b"template"  # of a learned sound; `dsp.sounds.template` defines it
    TOMBSTONE = b"tombstone"  # present after the track was removed, until its file returns


@dataclass(frozen=True, kw_only=True)
class Databases:
    """Handles of the named databases in a library's LMDB file. `records` defines the records."""

    meta: lmdb._Database
    tracks: lmdb._Database  # track key -> track record
    peaks: lmdb._Database  # track key -> packed peaks
    file_identities: lmdb._Database  # track key -> file identity record, for a track that was read from a file
    attachments: lmdb._Database  # digest -> cover image or lyrics record, which several tracks may share
    segments: lmdb._Database  # segment key -> members; see `segments`
    hash_tables: lmdb._Database  # segment key -> packed hash table
    cache_entries: lmdb._Database  # track key -> cache entry record, for a track that was fetched from a shard


def open_databases(environment: lmdb.Environment, transaction: lmdb.Transaction[bytes] | None = None) -> Databases:
    """Open all databases. Given a write `transaction`, create those that are missing.

    Raises:
        lmdb.NotFoundError: A database is missing, and there is no `transaction`.
    """

    def open_database(name: bytes) -> lmdb._Database:
        return environment.open_db(name, transaction, create=transaction is not None)

    return Databases(
        meta=open_database(_META_DATABASE_NAME),
        tracks=open_database(b"tracks"),
        peaks=open_database(b"peaks"),
        file_identities=open_database(b"origins"),
        attachments=open_database(b"attachments"),
        segments=open_database(b"segments"),
        hash_tables=open_database(b"hashes"),
        cache_entries=open_database(b"loans"),
    )


def read_format_version(environment: lmdb.Environment) -> int | None:
    """Return the stored format version, or None if it is missing. Only `meta` is opened, which every format has."""
    with environment.begin(environment.open_db(_META_DATABASE_NAME, create=False)) as transaction:
        digits = transaction.get(FORMAT_VERSION_KEY, b"")
    return int(digits) if digits.isdigit() else None


def encode_key(key: int) -> bytes:
    """Encode a track or segment key as big-endian, so that LMDB sorts keys numerically."""
    return key.to_bytes(_UINT32_BYTES, "big")


def decode_key(encoded_key: bytes | memoryview) -> int:
    """Invert `encode_key`."""
    return int.from_bytes(encoded_key, "big")


def encode_checksum_key(kind: ChecksumKind, encoded_key: bytes | memoryview) -> bytes:
    """Return the `meta` key of the checksum of a track or segment."""
    return kind.value + bytes(encoded_key)


def encode_annotation_key(kind: AnnotationKind, track_key: int) -> bytes:
    """Return the `meta` key of a track's annotation."""
    return kind.value + encode_key(track_key)


def iter_annotations(
    transaction: lmdb.Transaction[bytes] | lmdb.Transaction[memoryview], databases: Databases, kind: AnnotationKind
) -> Iterator[tuple[int, bytes]]:
    """Yield the track key and the value of each annotation of one kind."""
    cursor = transaction.cursor(databases.meta)
    if cursor.set_range(kind.value):
        for key, value in cursor:
            if not bytes(key).startswith(kind.value):
                return
            yield decode_key(key[len(kind.value) :]), bytes(value)


def compute_checksum(*values: bytes | memoryview) -> bytes:
    """Concatenate the big-endian CRC-32 of each value."""
    return b"".join(zlib.crc32(value).to_bytes(_UINT32_BYTES, "big") for value in values)

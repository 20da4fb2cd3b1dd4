"""Verification of a library's pages, records and checksums."""

from __future__ import annotations

from collections.abc import Iterator

import lmdb

from earmark.dsp.sounds.template import decode_template
from earmark.index.digest import compute_digest
from earmark.index.library import Library
from earmark.index.storage.records import decode_file_identity, decode_server_origin, decode_track
from earmark.index.storage.schema import (
    AnnotationKind,
    ChecksumKind,
    Databases,
    compute_checksum,
    decode_key,
    encode_annotation_key,
    encode_checksum_key,
)


def find_integrity_errors(library: Library) -> Iterator[str]:
    """Read every byte that is in use, and yield a message for each corrupt track or segment.

    LMDB's pages are verified first, because reading through a corrupt page can crash the process.
    """
    if page_error := library.find_page_error():
        yield f"its LMDB pages are corrupt: {page_error}"
        return
    with library.begin_read() as transaction:
        yield from _RecordVerifier(transaction, library.databases).find_errors()


class _RecordVerifier:
    def __init__(self, transaction: lmdb.Transaction[memoryview], databases: Databases) -> None:
        self._transaction = transaction
        self._databases = databases

    def find_errors(self) -> Iterator[str]:
        for encoded_key, record in self._transaction.cursor(self._databases.tracks):
            if error := self._find_track_error(encoded_key, record):
                yield error
        for encoded_key, members in self._transaction.cursor(self._databases.segments):
            table = self._transaction.get(encoded_key, b"", db=self._databases.hash_tables)
            if not self._matches_checksum(ChecksumKind.SEGMENT, encoded_key, members, table):
                yield f"hash table {decode_key(encoded_key)} has changed"

    def _find_track_error(self, encoded_key: memoryview, record: memoryview) -> str | None:
        try:
            track = decode_track(record)
            if identity_record := self._transaction.get(encoded_key, db=self._databases.file_identities):
                decode_file_identity(identity_record)
            origin_key = encode_annotation_key(AnnotationKind.SERVER_ORIGIN, decode_key(encoded_key))
            if origin_record := self._transaction.get(origin_key, db=self._databases.meta):
                decode_server_origin(origin_record)
        except ValueError:
            return f"the record of track {decode_key(encoded_key)} cannot be read"
        if not self._matches_checksum(ChecksumKind.TRACK, encoded_key, record):
            return f"the tags of {track} have changed"
        peaks = self._transaction.get(encoded_key, b"", db=self._databases.peaks)
        if not self._matches_checksum(ChecksumKind.PEAKS, encoded_key, peaks):
            return f"the fingerprint of {track} has changed"
        template_key = encode_annotation_key(AnnotationKind.SOUND_TEMPLATE, decode_key(encoded_key))
        if template := self._transaction.get(template_key, db=self._databases.meta):
            try:
                decode_template(bytes(template))
            except ValueError:
                return f"the template of {track} has changed"
        for attachment_key in track.attachment_keys:
            content = self._transaction.get(attachment_key.encode(), b"", db=self._databases.attachments)
            if compute_digest(content) != attachment_key:
                return f"the cover or the lyrics of {track} have changed"
        return None

    def _matches_checksum(self, kind: ChecksumKind, encoded_key: memoryview, *values: bytes | memoryview) -> bool:
        stored_checksum = self._transaction.get(encode_checksum_key(kind, encoded_key), b"", db=self._databases.meta)
        return bytes(stored_checksum) == compute_checksum(*values)

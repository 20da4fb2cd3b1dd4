"""The changes that can be made to a library."""

from __future__ import annotations

from collections.abc import Iterable

import lmdb

from earmark.index.digest import compute_digest
from earmark.index.storage.records import (
    CacheEntry,
    FileIdentity,
    create_tombstone,
    decode_file_identity,
    decode_track,
    encode_cache_entry,
    encode_file_identity,
    encode_tombstone,
    encode_track,
)
from earmark.index.storage.schema import (
    LAST_TRACK_KEY,
    UNHASHED_FLAG_KEY,
    AnnotationKind,
    ChecksumKind,
    Databases,
    compute_checksum,
    decode_key,
    encode_annotation_key,
    encode_checksum_key,
    encode_key,
)
from earmark.index.storage.segments import SegmentBuilder
from earmark.index.track import Track


class WriteTransaction:
    """Changes that are committed atomically. Obtain one from `Library.begin_write`."""

    def __init__(self, transaction: lmdb.Transaction[bytes], databases: Databases) -> None:
        self._transaction = transaction
        self._databases = databases
        self._released_attachment_keys: set[str] = set()

    def add_peaks(self, peaks: bytes) -> int:
        """Store a fingerprint and return its track key, which was never used before. `put_metadata` must follow."""
        last_key = decode_key(self._transaction.get(LAST_TRACK_KEY, encode_key(0), db=self._databases.meta))
        track_key = last_key + 1
        self._transaction.put(LAST_TRACK_KEY, encode_key(track_key), db=self._databases.meta)
        self._transaction.put(UNHASHED_FLAG_KEY, b"", db=self._databases.meta)
        self._put_peaks(track_key, peaks)
        return track_key

    def replace_peaks(self, track_key: int, peaks: bytes) -> None:
        """Replace a track's fingerprint by a nearly identical one.

        The track's segment keeps the previous hashes until it is next rebuilt. They only generate candidates, which
        are verified against the new peaks.

        Raises:
            ValueError: `peaks` differs in length from the stored fingerprint, which fixes the segment's timeline.
        """
        stored_bytes = len(self._transaction.get(encode_key(track_key), b"", db=self._databases.peaks))
        if len(peaks) != stored_bytes:
            raise ValueError(f"peaks has {len(peaks)} bytes, but must have the {stored_bytes} of track_key={track_key}")
        self._put_peaks(track_key, peaks)

    def put_metadata(
        self, track_key: int, track: Track, *, identity: FileIdentity | None = None, attachments: Iterable[bytes] = ()
    ) -> None:
        """Store or replace a track's metadata.

        Args:
            identity: The identity of the track's file, if it has one.
            attachments: The cover image and the lyrics record, whose digests are `track.attachment_keys`.
        """
        encoded_key = encode_key(track_key)
        record = encode_track(track)
        if previous_record := self._transaction.replace(encoded_key, record, db=self._databases.tracks):
            previous_track = decode_track(previous_record)
            self._released_attachment_keys |= previous_track.attachment_keys - track.attachment_keys
            if previous_track.path != track.path:
                self._delete_location(track_key)
        self._put_checksum(ChecksumKind.TRACK, track_key, record)
        if identity:
            self._transaction.put(encoded_key, encode_file_identity(identity), db=self._databases.file_identities)
        for content in attachments:
            attachment_key = compute_digest(content).encode()
            self._transaction.put(attachment_key, content, overwrite=False, db=self._databases.attachments)

    def put_cache_entry(self, track_key: int, entry: CacheEntry) -> None:
        """Record that the local track `track_key` is a copy of a shard's track."""
        self._transaction.put(encode_key(track_key), encode_cache_entry(entry), db=self._databases.cache_entries)

    def put_annotation(self, kind: AnnotationKind, track_key: int, value: bytes | None) -> None:
        """Store an annotation of a track, or delete it if `value` is None."""
        annotation_key = encode_annotation_key(kind, track_key)
        if value is None:
            self._transaction.delete(annotation_key, db=self._databases.meta)
        else:
            self._transaction.put(annotation_key, value, db=self._databases.meta)

    def remove_track(self, track_key: int) -> None:
        """Delete a track, if it exists. Its hashes remain until `update_segments` rebuilds their segment."""
        encoded_key = encode_key(track_key)
        record = self._transaction.pop(encoded_key, db=self._databases.tracks)
        if not record:
            return
        track = decode_track(record)
        if identity_record := self._transaction.pop(encoded_key, db=self._databases.file_identities):
            tombstone = create_tombstone(track, decode_file_identity(identity_record))
            self.put_annotation(AnnotationKind.TOMBSTONE, track_key, encode_tombstone(tombstone))
        self._delete_location(track_key)
        for annotation_kind in (
            AnnotationKind.READER_VERSION,
            AnnotationKind.SERVER_ORIGIN,
            AnnotationKind.SOUND_TEMPLATE,
        ):
            self.put_annotation(annotation_kind, track_key, None)
        for database in self._databases.peaks, self._databases.cache_entries:
            self._transaction.delete(encoded_key, db=database)
        for kind in ChecksumKind.TRACK, ChecksumKind.PEAKS:
            self._transaction.delete(encode_checksum_key(kind, encoded_key), db=self._databases.meta)
        self._released_attachment_keys |= track.attachment_keys

    def update_segments(self, *, full_segments_only: bool = False) -> None:
        """Make new tracks available to the hash search. Until then, only the cross-correlation search finds them.

        Args:
            full_segments_only: See `SegmentBuilder.update_segments`.
        """
        SegmentBuilder(self._transaction, self._databases).update_segments(full_segments_only=full_segments_only)
        if not full_segments_only:
            self._transaction.delete(UNHASHED_FLAG_KEY, db=self._databases.meta)

    def delete_orphaned_attachments(self) -> None:
        """Delete the attachments whose last reference this transaction removed."""
        if not self._released_attachment_keys:
            return
        for _, record in self._transaction.cursor(self._databases.tracks):
            self._released_attachment_keys -= decode_track(record).attachment_keys
        for attachment_key in self._released_attachment_keys:
            self._transaction.delete(attachment_key.encode(), db=self._databases.attachments)

    def _delete_location(self, track_key: int) -> None:
        for kind in AnnotationKind.ANCESTRY, AnnotationKind.UNAVAILABLE_DIRECTORY:
            self.put_annotation(kind, track_key, None)

    def _put_peaks(self, track_key: int, peaks: bytes) -> None:
        self._transaction.put(encode_key(track_key), peaks, db=self._databases.peaks)
        self._put_checksum(ChecksumKind.PEAKS, track_key, peaks)

    def _put_checksum(self, kind: ChecksumKind, track_key: int, value: bytes) -> None:
        checksum_key = encode_checksum_key(kind, encode_key(track_key))
        self._transaction.put(checksum_key, compute_checksum(value), db=self._databases.meta)

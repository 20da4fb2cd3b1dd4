"""Read-only views of a library for recognition, whose arrays point into LMDB's memory map."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Self

import lmdb
import numpy as np

from earmark.dsp.constants import FRAMES_PER_GROUP
from earmark.dsp.fingerprint.hash_table import HashSegment
from earmark.dsp.fingerprint.peaks import decode_peaks
from earmark.dsp.sounds.template import SoundTemplate, decode_template
from earmark.dsp.types import Peaks
from earmark.index.storage.records import CacheEntry, compute_track_version, decode_cache_entry, decode_track
from earmark.index.storage.schema import AnnotationKind, Databases, decode_key, encode_key, iter_annotations
from earmark.index.storage.segments import SegmentMembers, compute_start_frames, decode_members
from earmark.index.track import Track

if TYPE_CHECKING:
    from earmark.index.library import Library


class Snapshot:
    """One revision of a library, as the engine's `FingerprintIndex`.

    Use it from one thread at a time. Its arrays are not copies, and are invalid after `close`.
    """

    def __init__(self, transaction: lmdb.Transaction[memoryview], databases: Databases) -> None:
        self._transaction = transaction
        self._databases = databases
        self._peaks_by_key: dict[int, Peaks] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.track_keys)

    def close(self) -> None:
        """End the read transaction, which lets LMDB reuse this revision's pages."""
        self._transaction.abort()

    @cached_property
    def track_keys(self) -> list[int]:
        """The keys of all tracks, in ascending order."""
        return list(map(decode_key, self._transaction.cursor(self._databases.tracks).iternext(values=False)))

    @cached_property
    def frame_count(self) -> int:
        """The total length of all tracks, in STFT frames."""
        # The segments record the lengths of their tracks, which saves reading a page of each fingerprint.
        frame_counts: SegmentMembers = {}
        for members in self._members_by_segment.values():
            frame_counts |= members
        return sum(frame_counts.get(key) or len(self.get_peaks(key)) * FRAMES_PER_GROUP for key in self.track_keys)

    @cached_property
    def segments(self) -> list[HashSegment]:
        """The hash tables. They may omit the newest tracks and still hold removed ones."""
        segments = []
        for segment_key, members in self._members_by_segment.items():
            encoded_table = self._transaction.get(encode_key(segment_key), b"", db=self._databases.hash_tables)
            table = np.frombuffer(encoded_table, np.uint32)
            segments.append(HashSegment(table, list(members), compute_start_frames(members)))
        return segments

    @cached_property
    def cache_entries(self) -> dict[int, CacheEntry]:
        """The entry of each track that was fetched from a shard, by local track key."""
        cursor = self._transaction.cursor(self._databases.cache_entries)
        return {decode_key(encoded_key): decode_cache_entry(record) for encoded_key, record in cursor}

    @cached_property
    def sound_templates(self) -> dict[int, SoundTemplate]:
        """The templates of the learned sounds that have one, by track key."""
        templates = {}
        for track_key, encoded in iter_annotations(self._transaction, self._databases, AnnotationKind.SOUND_TEMPLATE):
            if self.get_track(track_key):  # release 0.1.0 removes a sound without its template
                with suppress(ValueError):  # `check` reports it, and the sound is still found by its peaks
                    templates[track_key] = decode_template(encoded)
        return templates

    def get_track(self, track_key: int) -> Track | None:
        """Return the metadata of a track, or None if the key is absent."""
        record = self._transaction.get(encode_key(track_key), db=self._databases.tracks)
        return decode_track(record) if record else None

    def get_peaks(self, track_key: int) -> Peaks:
        """Return the fingerprint of a track, which has no rows if the key is absent."""
        peaks = self._peaks_by_key.get(track_key)
        if peaks is None:
            peaks = decode_peaks(self._transaction.get(encode_key(track_key), b"", db=self._databases.peaks))
            self._peaks_by_key[track_key] = peaks
        return peaks

    def find_track_version(self, remote_track_key: int, version: str) -> int | None:
        """Return the local key of a shard's track, or None if this library does not hold that `version` of it.

        The track is here if it was cached, or if this is the library that the shard serves.
        """
        track = self.get_track(remote_track_key)
        if track and compute_track_version(track) == version:
            return remote_track_key
        return next((key for key, entry in self.cache_entries.items() if entry.version == version), None)

    @cached_property
    def _members_by_segment(self) -> dict[int, SegmentMembers]:
        cursor = self._transaction.cursor(self._databases.segments)
        return {decode_key(encoded_key): decode_members(record) for encoded_key, record in cursor}


class SnapshotRefresher:
    """Follows a library that other processes may change. Use it from one thread at a time."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._snapshot: Snapshot | None = None
        self._revision = 0

    def get_snapshot(self) -> Snapshot:
        """Return a snapshot of the latest revision: the same object for as long as the library is unchanged.

        When it returns a new snapshot, it has closed the previous one, whose arrays must not be read again.
        """
        # Read the revision first, so that a concurrent commit causes one more refresh and is never missed.
        revision = self._library.revision
        if self._snapshot is None or revision != self._revision:
            snapshot = self._library.open_snapshot()
            self.close()
            self._snapshot = snapshot
            self._revision = revision
        return self._snapshot

    def close(self) -> None:
        """Close the current snapshot, if there is one."""
        if self._snapshot is not None:
            self._snapshot.close()
            self._snapshot = None

"""Hash segments: the pair hashes of many tracks, concatenated on one timeline and packed into one hash table.

A segment is immutable, and is rebuilt from the stored peaks. Small segments merge like the digits of a binary counter,
as in a log-structured merge tree, so that there are few of them and each hash is packed only a few times.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import lmdb
import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import FRAMES_PER_GROUP
from earmark.dsp.fingerprint import hash_table
from earmark.dsp.fingerprint.hash_table import MAX_SEGMENT_FRAMES, HashTable
from earmark.dsp.fingerprint.pair_hashes import compute_reference_hashes
from earmark.dsp.fingerprint.peaks import decode_peaks
from earmark.dsp.types import Hashes, Peaks
from earmark.index.storage.schema import (
    ChecksumKind,
    Databases,
    compute_checksum,
    decode_key,
    encode_checksum_key,
    encode_key,
)

SegmentMembers = dict[int, int]
"""The frame count of each track in a segment, by track key, in timeline order. Stored as pairs of uint32."""

MIN_LIVE_FRACTION = 0.75  # of a segment's frames; the segment is rebuilt when removed tracks leave less
MAX_MERGE_RATIO = 2  # a segment is merged with the pending tracks if it has at most this multiple of their frames


def decode_members(encoded: bytes | memoryview) -> SegmentMembers:
    """Decode a value of the `segments` database."""
    track_keys, frame_counts = np.frombuffer(encoded, np.uint32).reshape(-1, 2).T.tolist()
    return dict(zip(track_keys, frame_counts, strict=True))


def compute_start_frames(members: SegmentMembers) -> list[int]:
    """Return the frame of the segment's timeline at which each member begins."""
    frame_counts = np.array(list(members.values()), np.int64)
    start_frames: list[int] = (np.cumsum(frame_counts) - frame_counts).tolist()
    return start_frames


class SegmentBuilder:
    """Keeps the segments consistent with the tracks, within one write transaction."""

    def __init__(self, transaction: lmdb.Transaction[bytes], databases: Databases) -> None:
        self._transaction = transaction
        self._databases = databases

    def update_segments(self, *, full_segments_only: bool) -> None:
        """Hash the tracks that are in no segment, merge small segments and compact those with removed tracks.

        Args:
            full_segments_only: Leave the tracks that do not fill a segment for a later call. A long `add` sets it,
                because every segment that is merged again leaves unused pages in the file.
        """
        live_keys = set(map(decode_key, self._transaction.cursor(self._databases.tracks).iternext(values=False)))
        segments = {
            decode_key(encoded_key): decode_members(encoded_members)
            for encoded_key, encoded_members in self._transaction.cursor(self._databases.segments)
        }
        unhashed_keys = live_keys.difference(*segments.values())
        pending = {track_key: len(self._read_peaks(track_key)) * FRAMES_PER_GROUP for track_key in unhashed_keys}
        if full_segments_only and _count_frames(pending) < MAX_SEGMENT_FRAMES:
            return

        for segment_key in sorted(segments, key=lambda key: _count_frames(segments[key])):
            members = segments[segment_key]
            live_members = {key: frame_count for key, frame_count in members.items() if key in live_keys}
            if _should_rebuild(_count_frames(members), _count_frames(live_members), _count_frames(pending)):
                self._delete_segment(segment_key)
                pending |= live_members

        new_segments = _split_into_segments(pending)
        for members in new_segments[:-1] if full_segments_only else new_segments:
            self._put_segment(members)

    def _delete_segment(self, segment_key: int) -> None:
        encoded_key = encode_key(segment_key)
        self._transaction.delete(encoded_key, db=self._databases.segments)
        self._transaction.delete(encoded_key, db=self._databases.hash_tables)
        self._transaction.delete(encode_checksum_key(ChecksumKind.SEGMENT, encoded_key), db=self._databases.meta)

    def _put_segment(self, members: SegmentMembers) -> None:
        encoded_key = encode_key(next(iter(members)))  # unique, because a track is in only one segment
        encoded_members = np.array(list(members.items()), np.uint32).tobytes()
        encoded_table = self._build_hash_table(members).data
        self._transaction.put(encoded_key, encoded_members, db=self._databases.segments)
        self._transaction.put(encoded_key, encoded_table, db=self._databases.hash_tables)
        self._transaction.put(
            encode_checksum_key(ChecksumKind.SEGMENT, encoded_key),
            compute_checksum(encoded_members, encoded_table),
            db=self._databases.meta,
        )

    def _build_hash_table(self, members: SegmentMembers) -> HashTable:
        """Build the table by a counting sort. Each pass recomputes the hashes, which is cheaper than storing them."""
        table = hash_table.allocate_table(sum(len(hashes) for hashes, _ in self._iter_hashes(members)))
        for hashes, _ in self._iter_hashes(members):
            hash_table.count_postings(table, hashes)
        hash_table.compute_bucket_offsets(table)
        start_frames = compute_start_frames(members)
        for (hashes, frames), start_frame in zip(self._iter_hashes(members), start_frames, strict=True):
            hash_table.insert_postings(table, hashes, frames + np.uint32(start_frame))
        hash_table.sort_buckets(table)
        return table

    def _iter_hashes(self, members: SegmentMembers) -> Iterator[tuple[Hashes, NDArray[np.uint32]]]:
        for track_key in members:
            yield compute_reference_hashes(self._read_peaks(track_key))

    def _read_peaks(self, track_key: int) -> Peaks:
        return decode_peaks(self._transaction.get(encode_key(track_key), b"", db=self._databases.peaks))


def _count_frames(members: Mapping[int, int]) -> int:
    return sum(members.values())


def _should_rebuild(segment_frames: int, live_frames: int, pending_frames: int) -> bool:
    """Return whether a segment is mostly removed tracks, or small enough to merge with the pending tracks."""
    if live_frames < MIN_LIVE_FRACTION * segment_frames:
        return True
    free_frames = -pending_frames % MAX_SEGMENT_FRAMES  # in the last segment of the pending tracks
    return segment_frames <= min(MAX_MERGE_RATIO * pending_frames, free_frames)


def _split_into_segments(frame_counts: Mapping[int, int]) -> list[SegmentMembers]:
    """Assign tracks to segments in key order, keeping each segment below `MAX_SEGMENT_FRAMES`."""
    segments: list[SegmentMembers] = []
    free_frames = 0
    for track_key, frame_count in sorted(frame_counts.items()):
        if frame_count >= free_frames:
            segments.append({})
            free_frames = MAX_SEGMENT_FRAMES
        segments[-1][track_key] = frame_count
        free_frames -= frame_count
    return segments

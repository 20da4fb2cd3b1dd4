"""A room's cache of tracks from shards. They are stored in its own library, where it recognizes them locally."""

import threading
from collections.abc import Collection, Mapping
from dataclasses import replace

from earmark.daemon.shards.protocol import MAX_CACHED_TRACK_COUNT, TrackPayload
from earmark.index.library import Library
from earmark.index.storage.records import CacheEntry, compute_track_version

MAX_CACHE_BYTES = 100 << 20
LEASE_DURATION_S = 7 * 86_400  # a track expires this long after its shard last validated it
TIMESTAMP_RESOLUTION_S = 86_400  # smaller changes of an entry's times are not written, to limit SD card wear

_WRITE_LOCK = threading.Lock()  # the rooms of one daemon share the library, and each change first reads the entries


class TrackCache:
    """A least-recently-used cache with leases. `now_s` is Unix time."""

    def __init__(
        self, library: Library, *, max_track_count: int = MAX_CACHED_TRACK_COUNT, max_size_bytes: int = MAX_CACHE_BYTES
    ) -> None:
        self._library = library
        self._max_track_count = max_track_count
        self._max_size_bytes = max_size_bytes

    def get_entries(self) -> Mapping[int, CacheEntry]:
        """Return the entries by local track key. `CacheEntry.track_key` is the key in the shard's library."""
        with self._library.open_snapshot() as snapshot:
            return snapshot.cache_entries

    def put_track(self, shard: str, remote_track_key: int, payload: TrackPayload, now_s: float) -> None:
        """Store a track unless this version is cached. It replaces its previous version, and may evict other tracks."""
        with _WRITE_LOCK:
            track = payload.track
            version = compute_track_version(track)
            entries = self.get_entries()
            if any(entry.version == version for entry in entries.values()):
                return
            new_entry = CacheEntry(
                shard, remote_track_key, version, payload.size_bytes, used_at=now_s, validated_at=now_s
            )
            with self._library.begin_write() as transaction:
                for evicted_key in self._select_evictions(entries, new_entry):
                    transaction.remove_track(evicted_key)
                track_key = transaction.add_peaks(payload.encoded_peaks)
                transaction.put_metadata(track_key, track, attachments=payload.attachments)
                transaction.put_cache_entry(track_key, new_entry)
                transaction.update_segments()

    def record_use(self, version: str, now_s: float) -> None:
        """Mark the track with `version` as recently used, if it is cached."""
        with _WRITE_LOCK:
            entries = self._find_entries([version])
            if any(abs(now_s - entry.used_at) > TIMESTAMP_RESOLUTION_S for entry in entries.values()):
                self._write_entries({track_key: replace(entry, used_at=now_s) for track_key, entry in entries.items()})

    def record_validation(
        self, requested_versions: Collection[str], invalid_versions: Collection[str], now_s: float
    ) -> None:
        """Remove the requested versions that are invalid, and renew the leases of the other requested ones.

        An invalid version that was not requested is ignored, because it may belong to another shard.
        """
        with _WRITE_LOCK:
            self._remove_tracks(self._find_entries(set(requested_versions) & set(invalid_versions)).keys())
            entries = self._find_entries(requested_versions)
            if any(abs(now_s - entry.validated_at) > TIMESTAMP_RESOLUTION_S for entry in entries.values()):
                self._write_entries(
                    {track_key: replace(entry, validated_at=now_s) for track_key, entry in entries.items()}
                )

    def remove_expired_tracks(self, now_s: float) -> None:
        with _WRITE_LOCK:
            entries = self.get_entries()
            self._remove_tracks(
                [key for key, entry in entries.items() if now_s - entry.validated_at > LEASE_DURATION_S]
            )

    def clear(self) -> None:
        """Remove every cached track. The library's own tracks stay."""
        with _WRITE_LOCK:
            self._remove_tracks(self.get_entries().keys())

    def _select_evictions(self, entries: Mapping[int, CacheEntry], new_entry: CacheEntry) -> list[int]:
        """Return the keys of the tracks that `new_entry` supersedes, or that do not fit beside more recent ones."""
        free_bytes = self._max_size_bytes - new_entry.size_bytes
        free_track_count = self._max_track_count - 1
        evicted_keys = []
        for track_key, entry in sorted(entries.items(), key=lambda item: item[1].used_at, reverse=True):
            is_superseded = entry.shard == new_entry.shard and entry.track_key == new_entry.track_key
            if is_superseded or entry.size_bytes > free_bytes or free_track_count == 0:
                evicted_keys.append(track_key)
            else:
                free_bytes -= entry.size_bytes
                free_track_count -= 1
        return evicted_keys

    def _find_entries(self, versions: Collection[str]) -> dict[int, CacheEntry]:
        return {track_key: entry for track_key, entry in self.get_entries().items() if entry.version in versions}

    def _write_entries(self, entries: Mapping[int, CacheEntry]) -> None:
        with self._library.begin_write() as transaction:
            for track_key, entry in entries.items():
                transaction.put_cache_entry(track_key, entry)

    def _remove_tracks(self, track_keys: Collection[int]) -> None:
        if not track_keys:
            return
        with self._library.begin_write() as transaction:
            for track_key in track_keys:
                transaction.remove_track(track_key)
            transaction.update_segments()

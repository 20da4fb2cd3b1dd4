"""Restoration of a removed track's id when its file returns, so that automations and the history still match it."""

from collections import defaultdict
from collections.abc import Mapping

from earmark.index.storage.records import FileIdentity, Tombstone, create_tombstone
from earmark.index.track import Track


class TombstoneIndex:
    """Matches new tracks to removed ones. Each removed track is matched at most once, so ids stay unique."""

    def __init__(self, tombstones: Mapping[int, Tombstone]) -> None:
        self._tombstones = dict(tombstones)
        self._keys_by_lookup: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for track_key, tombstone in tombstones.items():
            for lookup in _list_lookups(tombstone):
                self._keys_by_lookup[lookup].append(track_key)

    def pop_match(self, track: Track, identity: FileIdentity) -> tuple[int, str] | None:
        """Return the former key and id of `track`, or None if it was never removed."""
        for lookup in _list_lookups(create_tombstone(track, identity)):
            for track_key in self._keys_by_lookup.get(lookup, ()):
                if tombstone := self._tombstones.pop(track_key, None):
                    return track_key, tombstone.track_id
        return None


def _list_lookups(tombstone: Tombstone) -> list[tuple[str, ...]]:
    """Return what identifies the track, strongest first. The file's bytes do so if its peaks differ by rounding."""
    lookups: list[tuple[str, ...]] = [
        ("location and audio", tombstone.location_hash, tombstone.audio_hash),
        ("location and stat", tombstone.location_hash, tombstone.stat_signature),
        ("audio", tombstone.audio_hash),
    ]
    if tombstone.partial_hash:
        lookups.append(("content", tombstone.partial_hash))
    return lookups

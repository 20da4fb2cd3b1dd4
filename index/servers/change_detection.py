"""Matching of a server's items to the tracks of a library, so that no fingerprint is computed twice."""

import json
from collections import defaultdict
from collections.abc import Iterable

from earmark.index.digest import compute_digest
from earmark.index.servers.client import EMPTY_LISTING_MESSAGE, ServerClient, ServerItem
from earmark.index.servers.transport import LoginError, ServerError
from earmark.index.storage.records import ServerOrigin, encode_track
from earmark.index.track import Track


def compute_item_version(item: ServerItem) -> str:
    """Return a digest that changes with anything that the server lists for `item`."""
    listed_values = [item.item_id, item.size_bytes, item.cover_id, item.revision]
    return compute_digest(encode_track(item.track) + json.dumps(listed_values).encode())


def compute_listing_digest(client: ServerClient) -> int:
    """Log in, and return a digest of the whole listing that does not depend on its order.

    Raises:
        LoginError: The credentials are wrong.
        ServerError: The server is unavailable, or lists no tracks.
    """
    client.log_in()
    try:
        digest = sum(int(compute_item_version(item), 16) for item in client.iter_items())
    except LoginError:  # another daemon on this machine has logged in as the same device
        raise ServerError("the session ended during the listing") from None
    if not digest:
        raise ServerError(EMPTY_LISTING_MESSAGE)
    return digest


class ItemMatcher:
    """Matches each stored track to at most one item.

    Args:
        url: The server's. The tracks of other URLs match too, so that a change of its address streams nothing.
        origins: Of the tracks from servers of its kind, by track key.
    """

    def __init__(self, url: str, tracks: dict[int, Track], origins: dict[int, ServerOrigin]) -> None:
        self._url = url
        self._tracks = tracks
        self._origins = origins
        self._matched_keys: set[int] = set()
        self._keys_by_item_id: dict[str, list[int]] = defaultdict(list)
        self._keys_by_file: dict[tuple[int, float], list[int]] = defaultdict(list)
        self._keys_by_audio_hash: dict[str, list[int]] = defaultdict(list)
        for track_key, origin in origins.items():
            if origin.url == url:
                self._keys_by_item_id[origin.item_id].append(track_key)
            self._keys_by_file[origin.size_bytes, origin.duration_s].append(track_key)
            self._keys_by_audio_hash[origin.audio_hash].append(track_key)

    def match_same_item(self, item: ServerItem) -> int | None:
        """Match the track that was stored for this item id, if the file is the same or is unavailable."""
        track_keys = self.get_unmatched_keys(item)
        return self.match_first(key for key in track_keys if item.size_bytes < 0 or self._is_same_file(key, item))

    def match_moved_item(self, item: ServerItem) -> int | None:
        """Match a track of the same file and tags, whose id or server has changed."""
        track_keys = self._keys_by_file.get((item.size_bytes, item.track.duration), ())
        return self.match_first(key for key in track_keys if _get_tags(self._tracks[key]) == _get_tags(item.track))

    def match_audio(self, item: ServerItem, audio_hash: str) -> int | None:
        """Match a track with an identical fingerprint, preferably that of the same item id."""
        track_keys = self._keys_by_audio_hash.get(audio_hash, [])
        return self.match_first(sorted(track_keys, key=lambda key: self._origins[key].item_id != item.item_id))

    def match_first(self, track_keys: Iterable[int]) -> int | None:
        """Match the first of `track_keys` that is still unmatched."""
        for track_key in track_keys:
            if track_key not in self._matched_keys:
                self._matched_keys.add(track_key)
                return track_key
        return None

    def get_unmatched_keys(self, item: ServerItem) -> list[int]:
        """Return the keys of the unmatched tracks that were stored for this item id."""
        return [key for key in self._keys_by_item_id.get(item.item_id, ()) if key not in self._matched_keys]

    def get_unmatched_item_ids(self) -> dict[int, str]:
        """Return the item id of each unmatched track of this server, by track key."""
        return {
            track_key: origin.item_id
            for track_key, origin in self._origins.items()
            if origin.url == self._url and track_key not in self._matched_keys
        }

    def _is_same_file(self, track_key: int, item: ServerItem) -> bool:
        """Require some tags to agree too: a rebuilt database reuses ids, and uncompressed files can share a size."""
        origin = self._origins[track_key]
        if (origin.size_bytes, origin.duration_s) != (item.size_bytes, item.track.duration):
            return False
        stored = self._tracks[track_key]
        listed = item.track
        has_same_position = (stored.album, stored.disc, stored.number) == (listed.album, listed.disc, listed.number)
        return stored.title == listed.title or (has_same_position and listed.number is not None)


def _get_tags(track: Track) -> tuple[str | None, ...]:
    return track.title, track.artist, track.album

"""A compact list of a library's tracks in display order, which is searched without decoding any track record."""

from collections.abc import Sequence

import msgspec

from earmark.index.formatting import fold_text
from earmark.index.library import Library
from earmark.index.track import Track


class Catalog(msgspec.Struct, frozen=True):
    """The learned tracks, followed by all others.

    Attributes:
        search_texts: The title, artist and album for each of `track_keys`, as `fold_text` returns them.
    """

    track_keys: list[int]
    search_texts: list[str]
    learned_count: int

    def find_rows(self, words: Sequence[str], *, learned_only: bool = False) -> Sequence[int]:
        """Return the indices into `track_keys` of the tracks that contain all `words`, in ascending order."""
        rows: Sequence[int] = range(self.learned_count if learned_only else len(self.track_keys))
        search_texts = self.search_texts
        for word in set(map(fold_text, words)):
            rows = [row for row in rows if word in search_texts[row]]
        return rows


def build_catalog(library: Library) -> Catalog:
    """Read every track, and sort by artist, album, disc, track number and title."""
    tracks = library.tracks()
    learned_keys = library.select_learned_tracks(tracks).keys()
    track_keys = sorted(tracks, key=lambda key: (key not in learned_keys, _get_sort_key(tracks[key])))
    search_texts = [_get_search_text(tracks[key]) for key in track_keys]
    return Catalog(track_keys, search_texts, len(learned_keys))


def _get_sort_key(track: Track) -> tuple[str, str, int, int, str]:
    artist = fold_text(track.artist or "")
    return artist, fold_text(track.album or ""), track.disc or 0, track.number or 0, fold_text(track.title)


def _get_search_text(track: Track) -> str:
    return fold_text(f"{track.title} {track.artist or ''} {track.album or ''}")

"""Naming and storing the tracks of a record's side, given the fingerprint of the whole side."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from earmark.dsp.types import Peaks
from earmark.index.errors import DuplicateTrackError, MetadataError
from earmark.index.formatting import normalize_text
from earmark.index.ingest.add import put_enrolled_track
from earmark.index.ingest.side_splitting import Segment, split_side, split_side_at_times
from earmark.index.library import Library
from earmark.index.media.cover_art import get_cover_media_type, limit_cover_size
from earmark.index.media.cue_sheet import CueSheet
from earmark.index.track import Track


class TrackTags(NamedTuple):
    """What the user states about one track. The side's tags fill in what is None."""

    title: str | None = None
    artist: str | None = None
    number: int | None = None
    start_s: float | None = None  # from a cue sheet


@dataclass(frozen=True)
class SideTags:
    """What the user states about a side.

    Attributes:
        name: The title of a side that is one untitled track. Otherwise the default album, and the stem of the titles.
        cover: A result of `prepare_cover`.
    """

    name: str
    artist: str | None = None
    album: str | None = None
    tracks: tuple[TrackTags, ...] = ()
    cover: bytes | None = None

    def with_cue_sheet(self, sheet: CueSheet, file_name: str | None = None) -> Self:
        """Return these tags with the tracks of `sheet`, whose album and artist fill in those that are missing.

        Raises:
            MetadataError: The sheet describes several files, and `file_name` is none of them.
        """
        cue_tracks = sheet.find_tracks(file_name or "", belongs_to_file=True)
        if not cue_tracks:
            raise MetadataError(f"it describes {len(sheet.tracks_by_file)} files, and must describe only this side")
        tracks = tuple(
            TrackTags(normalize_text(track.title), normalize_text(track.performer), track.number, track.start_s)
            for track in cue_tracks
            if track.number  # the pregap of track 1 is the run-in groove
        )
        artist = self.artist or normalize_text(sheet.album_performer)
        return replace(self, artist=artist, album=self.album or normalize_text(sheet.album_title), tracks=tracks)


class StoredSide(NamedTuple):
    tracks: list[Track]
    warning: str | None  # why the titles were not used, or may be misplaced


def prepare_cover(image_data: bytes) -> bytes:
    """Return an image within the library's size limit, or raise `MetadataError`."""
    cover = limit_cover_size(image_data)
    if not cover or not get_cover_media_type(cover):
        raise MetadataError("it is not an image, or has too many pixels")
    return cover


def store_side(
    library: Library, peaks: Peaks, tags: SideTags, *, split: bool = True, replaces_existing: bool = False
) -> StoredSide:
    """Split a side at its gaps, and store its tracks in one transaction.

    If `tags.tracks` do not fit the gaps, the tracks get numbers as titles, so that none is misnamed.

    Args:
        split: If False, the side is one track, still without its run-in and run-out grooves.

    Raises:
        DuplicateTrackError: See `find_replaced_keys`.
    """
    segments, track_tags, warning = _match_tags(peaks, tags.tracks) if split else (split_side(peaks, 1), (), None)
    replaced_keys = find_replaced_keys(library, tags, replaces_existing)
    tracks = []
    with library.begin_write() as transaction:
        for track_key in replaced_keys:
            transaction.remove_track(track_key)
        for index, segment in enumerate(segments):
            track = Track("", None, tags.name, tags.artist, tags.album, segment.duration_s)
            if track_tags or len(segments) > 1:
                track = _apply_track_tags(track, track_tags[index] if track_tags else TrackTags(), index + 1)
            track_peaks = peaks[segment.start_group : segment.end_group].tobytes()
            tracks.append(put_enrolled_track(transaction, track, track_peaks, cover=tags.cover))
        transaction.update_segments()
    return StoredSide(tracks, warning)


def find_replaced_keys(library: Library, tags: SideTags, replaces_existing: bool) -> list[int]:
    """Return the keys of the learned tracks that an earlier `store_side` with `tags` may have produced.

    Raises:
        DuplicateTrackError: There is one, and `replaces_existing` is False.
    """
    titles = [tags.name, *(track.title for track in tags.tracks if track.title)]
    title_patterns = [*map(re.escape, titles), re.escape(tags.name) + r", track \d+"]
    title_pattern = re.compile("|".join(title_patterns), re.IGNORECASE)
    artists = {tags.artist, *(track.artist for track in tags.tracks if track.artist)}
    tracks = {
        track_key: track
        for track_key, track in library.find_learned_tracks().items()
        if title_pattern.fullmatch(track.title)
        and track.artist in artists
        and (track.album or tags.name) == (tags.album or tags.name)
    }
    if tracks and not replaces_existing:
        raise DuplicateTrackError(next(iter(tracks.values())))
    return list(tracks)


def _match_tags(
    peaks: Peaks, track_tags: tuple[TrackTags, ...]
) -> tuple[list[Segment], tuple[TrackTags, ...], str | None]:
    """Return the tracks, their tags if those fit, and a warning."""
    detected = split_side(peaks)
    if not track_tags:
        return detected, (), None
    start_times_s = [track.start_s for track in track_tags if track.start_s is not None]
    has_times = len(start_times_s) == len(track_tags)
    segments = split_side_at_times(peaks, start_times_s) if has_times else split_side(peaks, len(track_tags))
    if segments is None or len(segments) != len(track_tags):
        warning = (
            f"The titles do not fit the side (titles: {len(track_tags)}, detected tracks: {len(detected)}), "
            "and were not used. A cue sheet of this side also splits tracks that have no gap between them."
        )
        return detected, (), warning
    if len(detected) > len(segments):
        warning = (
            f"The side has more gaps than expected (titles: {len(track_tags)}, detected tracks: {len(detected)}). "
            "Check the durations of the tracks."
        )
        return segments, track_tags, warning
    return segments, track_tags, None


def _apply_track_tags(side: Track, tags: TrackTags, default_number: int) -> Track:
    number = tags.number or default_number
    return replace(
        side,
        title=tags.title or f"{side.title}, track {number}",
        artist=tags.artist or side.artist,
        album=side.album or side.title,
        number=number,
    )

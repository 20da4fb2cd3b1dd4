"""Storing, renaming and removing learned sounds and records, for `earmark learn` and the page.

None of this takes the library's writer lock, which `add` can hold for hours: `add` never changes a learned track.
"""

import math
from dataclasses import dataclass, replace
from typing import BinaryIO

from earmark.index.errors import DuplicateTrackError, EnrollmentError
from earmark.index.ingest.add import add_enrolled_track
from earmark.index.ingest.enrollment import Enrollment, SoundTest, enroll_audio
from earmark.index.ingest.record_side import SideTags, StoredSide, find_replaced_keys, store_side
from earmark.index.ingest.remove import remove_tracks
from earmark.index.library import Library
from earmark.index.media.decoder import open_audio
from earmark.index.track import Track


@dataclass(frozen=True)
class LearningOptions:
    """How an enrollment is stored. Of `tags`, a sound uses only the name, the artist and the album."""

    tags: SideTags
    is_music: bool
    split: bool = True
    replaces_existing: bool = False


def enroll_file(source: str | BinaryIO, max_duration_s: float, sound_test: SoundTest | None) -> Enrollment:
    """Fingerprint a recording, or raise `UnreadableError` or `EnrollmentError`. See `enroll_audio`."""
    with open_audio(source) as decoder:
        return enroll_audio(
            decoder.iter_mono_blocks(), max_duration_s, max_pause_s=math.inf, on_stage=None, sound_test=sound_test
        )


def check_name_available(library: Library, options: LearningOptions) -> None:
    """Raise the `DuplicateTrackError` that `store_enrollment` would raise, before anything is recorded in vain."""
    if options.is_music:
        find_replaced_keys(library, options.tags, options.replaces_existing)
    else:
        _find_replaced_sound_keys(library, options)


def store_enrollment(library: Library, enrollment: Enrollment, options: LearningOptions) -> StoredSide:
    """Store a sound, or the tracks of a side, in one transaction.

    Raises:
        DuplicateTrackError: The name is in use, and `options.replaces_existing` is False.
    """
    tags = options.tags
    if options.is_music:
        return store_side(
            library, enrollment.peaks, tags, split=options.split, replaces_existing=options.replaces_existing
        )
    metadata = Track("", None, tags.name, tags.artist, tags.album, enrollment.duration_s, kind="sound")
    track = add_enrolled_track(
        library,
        metadata,
        enrollment.peaks.tobytes(),
        enrollment.encoded_template,
        replaced_keys=_find_replaced_sound_keys(library, options),
    )
    return StoredSide([track], None)


def rename_learned_track(
    library: Library, track_id: str, title: str, artist: str | None, album: str | None, *, whole_record: bool = False
) -> list[Track]:
    """Set the tags of a learned track, which keeps its id. Return the changed tracks.

    Args:
        whole_record: Also give `artist` and `album` to the other tracks of its record.

    Raises:
        EnrollmentError: No learned track has `track_id`, or another one has the new tags.
    """
    with library.begin_write() as transaction:  # begun before the read, so that no other process removes the track
        learned_tracks = library.find_learned_tracks()
        renamed_tracks = {
            track_key: replace(track, title=title if track.id == track_id else track.title, artist=artist, album=album)
            for track_key, track in _select_tracks(learned_tracks, track_id, whole_record).items()
        }
        for track_key, track in renamed_tracks.items():
            if _get_name(track) != _get_name(learned_tracks[track_key]):
                other_tracks = (other for key, other in (learned_tracks | renamed_tracks).items() if key != track_key)
                if _get_name(track) in map(_get_name, other_tracks):
                    raise EnrollmentError(f"{track} already exists; choose another name")
            transaction.put_metadata(track_key, track)
    return list(renamed_tracks.values())


def remove_learned_track(library: Library, track_id: str, *, whole_record: bool = False) -> list[Track]:
    """Remove a learned track, or all those of its record, and return them. Raise `EnrollmentError` if there is none."""
    tracks = _select_tracks(library.find_learned_tracks(), track_id, whole_record)
    remove_tracks(library, tracks)
    return list(tracks.values())


def _find_replaced_sound_keys(library: Library, options: LearningOptions) -> list[int]:
    tags = options.tags
    tracks = {
        track_key: track
        for track_key, track in library.find_learned_tracks(tags.name).items()
        if (track.artist, track.album) == (tags.artist, tags.album)
    }
    if tracks and not options.replaces_existing:
        raise DuplicateTrackError(next(iter(tracks.values())))
    return list(tracks)


def _select_tracks(learned_tracks: dict[int, Track], track_id: str, whole_record: bool) -> dict[int, Track]:
    """Return the track with `track_id`, or its record: the music with the same artist and album."""
    for track_key, track in learned_tracks.items():
        if track.id != track_id:
            continue
        if not (whole_record and track.album and track.kind == "music"):
            return {track_key: track}
        return {
            key: other
            for key, other in learned_tracks.items()
            if (other.kind, other.artist, other.album) == (track.kind, track.artist, track.album)
        }
    raise EnrollmentError(f"no learned sound or record has the id {track_id}")


def _get_name(track: Track) -> tuple[str, str | None, str | None]:
    return track.title.casefold(), track.artist, track.album

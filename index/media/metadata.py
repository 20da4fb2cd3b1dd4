"""The metadata of an audio file, merged from its tags and its sidecar files."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from earmark.index.errors import MetadataError, UnreadableError
from earmark.index.formatting import normalize_text
from earmark.index.media.cover_art import limit_cover_size
from earmark.index.media.cue_sheet import CueSheet, CueTrack, parse_cue_sheet
from earmark.index.media.lyrics import Lyrics, select_lyrics
from earmark.index.media.sidecar_files import SidecarFiles, read_binary_file, read_text_file
from earmark.index.media.tags import Tags, read_tags
from earmark.index.track import Track

MAX_COVER_FILE_BYTES = 32 << 20


@dataclass(frozen=True)
class TrackMetadata:
    """The metadata of one track of a file.

    Attributes:
        track: Has no id, attachment keys or measured duration yet.
        end_s: Where the next track begins in the file, or infinity for the last track.
    """

    track: Track
    end_s: float
    cover: bytes | None
    lyrics: Lyrics


@dataclass(frozen=True)
class FileMetadata:
    """The metadata of a file: one track, or several if a cue sheet splits it."""

    tags: Tags
    tracks: tuple[TrackMetadata, ...]
    warnings: tuple[str, ...]


def read_metadata(path: str, sidecars: SidecarFiles) -> FileMetadata:
    """Read the metadata of the audio file at `path`. An unusable sidecar file only adds a warning.

    Raises:
        OSError: The audio file cannot be opened.
        UnreadableError: An I/O error occurs in reading it or a sidecar file.
    """
    return _MetadataReader(path, sidecars).read_metadata()


class _CueSheetCandidate(NamedTuple):
    sheet: CueSheet
    belongs_to_file: bool
    encoding_warning: str | None


class _MetadataReader:
    """Collects the warnings while the sources of one file's metadata are read."""

    def __init__(self, path: str, sidecars: SidecarFiles) -> None:
        self._path = path
        self._sidecars = sidecars
        self._tags = read_tags(path)
        self._warnings = [self._tags.warning]

    def read_metadata(self) -> FileMetadata:
        cover = self._tags.cover or self._read_cover_file() or self._tags.other_picture
        lyrics = self._select_lyrics()
        sheet, cue_tracks = self._find_cue_tracks()
        if sheet and len(cue_tracks) > 1:
            file_tracks = [_apply_cue_track(self._tags.track, sheet, cue_track) for cue_track in cue_tracks]
            end_times_s = [*(track.start for track in file_tracks[1:]), math.inf]
            tracks = tuple(
                TrackMetadata(track, end_s, cover, lyrics.extract_interval(track.start, end_s))
                for track, end_s in zip(file_tracks, end_times_s, strict=True)
            )
        else:
            track = _fill_missing_tags(self._tags, sheet, cue_tracks[0]) if sheet else self._tags.track
            tracks = (TrackMetadata(track, math.inf, cover, lyrics),)
        return FileMetadata(self._tags, tracks, tuple(filter(None, self._warnings)))

    def _read_cover_file(self) -> bytes | None:
        if cover_path := self._sidecars.cover_path:
            with self._warn_on_error(os.path.basename(cover_path)):
                return limit_cover_size(read_binary_file(cover_path, MAX_COVER_FILE_BYTES))
        return None

    def _select_lyrics(self) -> Lyrics:
        """Prefer timed lyrics to plain text, and then a file to a tag."""
        texts = list(self._tags.lyrics_texts)
        if lyrics_path := self._sidecars.lyrics_path:
            with self._warn_on_error(os.path.basename(lyrics_path)):
                text, encoding_warning = read_text_file(lyrics_path)
                texts.insert(0, text)
                self._warnings.append(encoding_warning)
        return select_lyrics(texts)

    def _find_cue_tracks(self) -> tuple[CueSheet | None, list[CueTrack]]:
        """Return the first cue sheet that splits this file, or else the first that describes it, with its tracks."""
        file_name = os.path.basename(self._path)
        selected = None
        selected_tracks: list[CueTrack] = []
        for candidate in self._iter_cue_sheets():
            cue_tracks = candidate.sheet.find_tracks(file_name, belongs_to_file=candidate.belongs_to_file)
            if len(cue_tracks) > len(selected_tracks):
                selected = candidate
                selected_tracks = cue_tracks
            if len(selected_tracks) > 1:
                break
        if selected is None:
            return None, []
        self._warnings.append(selected.encoding_warning)
        return selected.sheet, selected_tracks

    def _iter_cue_sheets(self) -> Iterator[_CueSheetCandidate]:
        """Yield the sheets that are named after the file, then the directory's others, then the embedded one."""
        audio_path = Path(self._path.casefold())
        own_stems = (audio_path.stem, audio_path.name)  # album.cue and album.flac.cue
        all_paths = self._sidecars.cue_sheet_paths
        own_paths = [path for path in all_paths if Path(path.casefold()).stem in own_stems]
        other_paths = [path for path in all_paths if path not in own_paths]
        for path in own_paths + other_paths:
            with self._warn_on_error(os.path.basename(path)):
                text, encoding_warning = read_text_file(path)
                yield _CueSheetCandidate(parse_cue_sheet(text), path in own_paths, encoding_warning)
        if self._tags.cue_sheet_text:
            with self._warn_on_error("its CUESHEET tag"):
                sheet = parse_cue_sheet(self._tags.cue_sheet_text)
                yield _CueSheetCandidate(sheet, belongs_to_file=True, encoding_warning=None)

    @contextmanager
    def _warn_on_error(self, source_name: str) -> Iterator[None]:
        try:
            yield
        except MetadataError as error:
            cause = error.__cause__
            if isinstance(cause, OSError) and not isinstance(cause, PermissionError | FileNotFoundError):
                # A result without this file would be stored for good, although the next read may succeed.
                raise UnreadableError(f"reading {source_name} failed: {error}") from error
            self._warnings.append(f"{source_name} was ignored: {error}")


def _fill_missing_tags(tags: Tags, sheet: CueSheet, cue_track: CueTrack) -> Track:
    """Describe a file that holds one track. Its own tags take precedence, since those are what users edit."""
    track = tags.track
    return replace(
        track,
        title=track.title if tags.has_title else normalize_text(cue_track.title) or track.title,
        artist=track.artist or normalize_text(cue_track.performer) or normalize_text(sheet.album_performer),
        album=track.album or normalize_text(sheet.album_title),
        disc=track.disc or sheet.disc_number,
        number=track.number or cue_track.number,
    )


def _apply_cue_track(file_track: Track, sheet: CueSheet, cue_track: CueTrack) -> Track:
    """Derive one track from the whole file's tags, which fill in what the sheet omits."""
    return replace(
        file_track,
        title=normalize_text(cue_track.title) or f"Track {cue_track.number}",
        artist=normalize_text(cue_track.performer) or normalize_text(sheet.album_performer) or file_track.artist,
        album=normalize_text(sheet.album_title) or file_track.album or file_track.title,
        disc=sheet.disc_number or file_track.disc,
        number=cue_track.number,
        start=cue_track.start_s,
    )

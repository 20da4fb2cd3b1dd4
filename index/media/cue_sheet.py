"""Cue sheets, which split an album that was ripped as one file into tracks."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PureWindowsPath

from earmark.index.errors import MetadataError

CD_FRAMES_PER_SECOND = 75
MAX_TRACK_COUNT = 999
MIN_HIDDEN_TRACK_S = 4.0  # the shortest track that a CD may have; an ordinary pregap lasts 2 s
HIDDEN_TRACK_TITLE = "Hidden track"

_START_INDEX = 1  # INDEX 00 is the pregap, which belongs to the previous track
_DATA_TRACK_TYPES = ("MODE", "CDI")  # prefixes, as in MODE1/2352; AUDIO and CDG tracks are audio
_DISC_NUMBER = re.compile(r'DISC(?:NUMBER)?\s+"?(\d{1,4})\b', re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,4}")
_TIMESTAMP = re.compile(r"(\d{1,5}):([0-5]?\d):(\d\d?)")  # minutes, seconds, CD frames


@dataclass(frozen=True)
class CueTrack:
    """One TRACK entry of a cue sheet. `start_s` counts from the start of its file."""

    number: int = 0
    title: str | None = None
    performer: str | None = None
    start_s: float = 0.0
    is_audio: bool = True


@dataclass(frozen=True)
class CueSheet:
    """A parsed cue sheet.

    Attributes:
        tracks_by_file: The audio tracks of each file, by its case-folded name without a directory. A long pregap
            before the first track is a track with the number 0.
    """

    album_title: str | None
    album_performer: str | None
    tracks_by_file: dict[str, list[CueTrack]]
    disc_number: int | None = None

    def find_tracks(self, file_name: str, *, belongs_to_file: bool) -> list[CueTrack]:
        """Return the tracks of the audio file `file_name`, or none if the sheet does not describe it.

        A sheet often names the WAV file of the original rip, which has since been compressed or renamed.

        Args:
            belongs_to_file: The sheet is named after the file or embedded in it, so its only FILE entry applies
                whatever that entry names.
        """
        file_name = file_name.casefold()
        if file_name in self.tracks_by_file:
            return self.tracks_by_file[file_name]
        accepts_any_name = belongs_to_file and len(self.tracks_by_file) == 1
        for listed_name, tracks in self.tracks_by_file.items():
            if accepts_any_name or PureWindowsPath(listed_name).stem == PureWindowsPath(file_name).stem:
                return tracks
        return []


def parse_cue_sheet(text: str) -> CueSheet:
    """Parse the FILE, TRACK, TITLE, PERFORMER, INDEX and REM DISCNUMBER commands of a cue sheet, and ignore the others.

    Raises:
        MetadataError: A command is malformed, or the tracks are missing or out of order.
    """
    entries = [CueTrack()]  # the first collects the album's TITLE and PERFORMER, which precede the first TRACK
    file_names: dict[int, str] = {}  # by index into `entries`: the FILE that was current at the track's INDEX 01
    current_file_name = ""
    disc_number = None
    for line_number, line in enumerate(text.splitlines(), start=1):
        command, argument = _split_first_word(line)
        match command.upper():
            case "FILE":
                current_file_name = _parse_file_name(argument)
            case "TRACK":
                number_text, track_type = _split_first_word(argument)
                is_audio = not track_type.upper().startswith(_DATA_TRACK_TYPES)
                entries.append(CueTrack(_parse_number(number_text, line_number), is_audio=is_audio))
            case "REM" if disc_comment := _DISC_NUMBER.match(argument):
                disc_number = int(disc_comment[1])
            case "TITLE":
                entries[-1] = replace(entries[-1], title=_parse_string(argument))
            case "PERFORMER":
                entries[-1] = replace(entries[-1], performer=_parse_string(argument))
            case "INDEX" if len(entries) > 1:
                number_text, timestamp_text = _split_first_word(argument)
                if _parse_number(number_text, line_number) == _START_INDEX:
                    entries[-1] = replace(entries[-1], start_s=_parse_timestamp(timestamp_text, line_number))
                    file_names[len(entries) - 1] = current_file_name

    album, *tracks = entries
    if not 1 <= len(tracks) <= MAX_TRACK_COUNT:
        raise MetadataError(f"it has {len(tracks)} tracks, not 1 to {MAX_TRACK_COUNT}")
    tracks_by_file: dict[str, list[CueTrack]] = {}
    for index, track in enumerate(tracks, start=1):
        if index in file_names:
            tracks_by_file.setdefault(file_names[index], []).append(track)
        elif track.is_audio:
            raise MetadataError(f"track {track.number} has no INDEX 01")
    audio_tracks_by_file = {
        name: audio_tracks
        for name, file_tracks in tracks_by_file.items()
        if (audio_tracks := _select_audio_tracks(file_tracks, is_first_file=file_tracks[0] is tracks[0]))
    }
    if not audio_tracks_by_file:
        raise MetadataError("it has no audio track")
    return CueSheet(album.title, album.performer, audio_tracks_by_file, disc_number)


def format_cue_sheet(start_times_s: dict[int, float]) -> str:
    """Return a cue sheet for one file, given the start time of each track by its number."""
    lines = []
    for number, start_s in start_times_s.items():
        lines += [f"TRACK {number} AUDIO", f"INDEX 01 {format_cue_timestamp(start_s)}"]
    return "\n".join(lines)


def format_cue_timestamp(time_s: float) -> str:
    """Convert seconds to `MM:SS:FF`, at the nearest CD frame."""
    total_seconds, cd_frames = divmod(round(time_s * CD_FRAMES_PER_SECOND), CD_FRAMES_PER_SECOND)
    minutes, seconds = divmod(total_seconds, 60)
    return f"{minutes:02}:{seconds:02}:{cd_frames:02}"


def _select_audio_tracks(file_tracks: list[CueTrack], *, is_first_file: bool) -> list[CueTrack]:
    """Omit the data tracks of one file, and add a track for a pregap that can hold a hidden song."""
    tracks = [track for track in file_tracks if track.is_audio]
    _check_track_order(tracks)
    first_track = file_tracks[0]
    # In a rip with one file per track, a later file may begin with its own track's pregap.
    if first_track.is_audio and first_track.start_s >= MIN_HIDDEN_TRACK_S and (is_first_file or len(tracks) > 1):
        return [CueTrack(0, HIDDEN_TRACK_TITLE), *tracks]
    return tracks


def _check_track_order(tracks: list[CueTrack]) -> None:
    for previous, track in pairwise(tracks):
        if track.start_s <= previous.start_s:
            raise MetadataError(f"track {track.number} does not begin after track {previous.number}")


def _split_first_word(text: str) -> tuple[str, str]:
    """Return the first word and the stripped remainder, either of which may be empty."""
    words = text.split(maxsplit=1)
    first_word = words[0] if words else ""
    remainder = words[1].strip() if len(words) > 1 else ""
    return first_word, remainder


def _extract_quoted(argument: str) -> str | None:
    """Return the text between the opening quote and the last quote. The format has no escape for inner quotes."""
    if argument.startswith('"') and argument.count('"') > 1:
        return argument[1 : argument.rindex('"')]
    return None


def _parse_string(argument: str) -> str | None:
    return _extract_quoted(argument) or argument.strip('"') or None


def _parse_file_name(argument: str) -> str:
    """Parse `name type`, in which the quotes around the name and the type are both optional."""
    without_type = argument.rpartition(" ")[0].strip()
    path = _extract_quoted(argument) or without_type or argument
    return PureWindowsPath(path).name.casefold()


def _parse_number(text: str, line_number: int) -> int:
    if not _NUMBER.fullmatch(text):
        raise MetadataError(f"line {line_number} lacks a number of 1 to 4 digits")
    return int(text)


def _parse_timestamp(text: str, line_number: int) -> float:
    """Convert `MM:SS:FF` to seconds."""
    timestamp = _TIMESTAMP.fullmatch(text)
    if not timestamp:
        raise MetadataError(f"line {line_number} lacks a time like 03:25:74")
    minutes, seconds, cd_frames = map(int, timestamp.groups())
    return round(60 * minutes + seconds + cd_frames / CD_FRAMES_PER_SECOND, 3)

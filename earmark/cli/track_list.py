"""The track list of a recording, as rows for a spreadsheet or as a cue sheet."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import msgspec

from earmark.daemon.state.event_schema import RATIO_DECIMALS, TIME_DECIMALS, build_match_payload
from earmark.engine.events import Match
from earmark.engine.identification import Identification, list_passages
from earmark.index.formatting import make_printable
from earmark.index.media.cue_sheet import CD_FRAMES_PER_SECOND, format_cue_timestamp

UNKNOWN_TITLE = "Unknown music"

# The limits of the cue sheet format, which come from the audio CD.
MAX_CUE_TRACK_COUNT = 99
MAX_CUE_TEXT_LENGTH = 80
MIN_PREGAP_S = 2.0  # a shorter pause between two tracks is within the error of their boundaries

_CUE_FILE_TYPES = {".mp3": "MP3", ".aif": "AIFF", ".aiff": "AIFF"}  # by convention, any other format is WAVE


class CueSheetError(ValueError):
    """A track list cannot be written as a cue sheet."""


class TrackListEntry(NamedTuple):
    start_s: float
    end_s: float
    match: Match | None  # None for unknown music


class TrackListRow(msgspec.Struct):
    """One row of `identify --csv`. The column names and their order are a published format."""

    input_path: str = msgspec.field(name="file")
    start_s: float = msgspec.field(name="from")
    end_s: float = msgspec.field(name="to")
    kind: str = "unknown"
    artist: str | None = None
    title: str = UNKNOWN_TITLE
    album: str | None = None
    position_s: float | None = msgspec.field(name="position", default=None)
    speed: float | None = None
    pitch: float | None = None
    confidence: float | None = None
    track_id: str | None = msgspec.field(name="id", default=None)
    track_path: str | None = msgspec.field(name="path", default=None)


TRACK_LIST_COLUMNS = [field.encode_name for field in msgspec.structs.fields(TrackListRow)]


def list_entries(identification: Identification) -> list[TrackListEntry]:
    """Return the plays and the unknown music of a recording, in the order of their starts."""
    plays = [TrackListEntry(play.begins, play.ends, play.match) for play in list_passages(identification)]
    unknown = [TrackListEntry(span.begins, span.ends, None) for span in identification.unknown]
    return sorted(plays + unknown, key=lambda entry: entry.start_s)


def build_row(input_path: str, entry: TrackListEntry) -> TrackListRow:
    row = TrackListRow(input_path, round(entry.start_s, TIME_DECIMALS), round(entry.end_s, TIME_DECIMALS))
    if not entry.match:
        return row
    match = build_match_payload(entry.match)
    return msgspec.structs.replace(
        row,
        kind=match.track.kind,
        artist=match.track.artist,
        title=match.track.title,
        album=match.track.album,
        position_s=match.position_s,
        speed=match.speed,
        pitch=match.pitch,
        confidence=match.confidence,
        track_id=match.track.track_id,
        track_path=match.track.path,
    )


def format_cue_lines(input_path: str, entries: Sequence[TrackListEntry]) -> list[str]:
    """Return a cue sheet that splits the file `input_path` into its music. Talk and silence become pregaps.

    Raises:
        CueSheetError: There is no music, or more tracks than the format can number.
    """
    tracks = [entry for entry in entries if not entry.match or entry.match.track.kind == "music"]
    if not tracks:
        raise CueSheetError("no music was found, and a cue sheet needs at least one track")
    if len(tracks) > MAX_CUE_TRACK_COUNT:
        raise CueSheetError(f"{len(tracks)} tracks exceed the {MAX_CUE_TRACK_COUNT} of a cue sheet; use --csv")
    path = PurePath(input_path)
    lines = [
        f"TITLE {_quote_text(path.stem)}",
        f'FILE "{make_printable(path.name)}" {_CUE_FILE_TYPES.get(path.suffix.lower(), "WAVE")}',
    ]
    min_start_s = 0.0  # the indexes must increase
    previous_end_s = 0.0
    for number, entry in enumerate(tracks, start=1):
        lines += [f"  TRACK {number:02} AUDIO", *(f"    {command}" for command in _format_cue_tags(entry.match))]
        start_s = max(entry.start_s, min_start_s)
        pregap_start_s = max(previous_end_s, min_start_s)
        if start_s - pregap_start_s >= MIN_PREGAP_S:
            lines.append(f"    INDEX 00 {format_cue_timestamp(pregap_start_s)}")
        elif number == 1:
            start_s = 0.0  # the first index of a file must be 00:00:00
        lines.append(f"    INDEX 01 {format_cue_timestamp(start_s)}")
        min_start_s = (round(start_s * CD_FRAMES_PER_SECOND) + 1) / CD_FRAMES_PER_SECOND
        previous_end_s = max(previous_end_s, entry.end_s)
    return lines


def _format_cue_tags(match: Match | None) -> list[str]:
    if not match:
        return [f"TITLE {_quote_text(UNKNOWN_TITLE)}"]
    commands = [f"TITLE {_quote_text(match.track.title)}"]
    if match.track.artist:
        commands.append(f"PERFORMER {_quote_text(match.track.artist)}")
    return [*commands, f"REM SPEED {match.speed:.{RATIO_DECIMALS}f}"]


def _quote_text(text: str) -> str:
    """Quote one line of limited length. The format has no escape for a double quote, which becomes a single one."""
    return '"' + make_printable(text).replace('"', "'")[:MAX_CUE_TEXT_LENGTH] + '"'

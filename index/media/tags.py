"""The metadata that is embedded in an audio file, merged from all of its tags."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from earmark.index.formatting import normalize_text
from earmark.index.media.cover_art import limit_cover_size
from earmark.index.media.tag_formats import Picture, TagBlock, read_tag_blocks
from earmark.index.paths import path_to_text
from earmark.index.track import Track

ARTIST_SEPARATOR = ", "

# The names of each field in Vorbis comments, APEv2 and FFmpeg, then in ID3v2, MP4, ASF and Matroska, as `TagBlock`
# normalizes them.
_TITLE_KEYS = ("tracktitle", "title", "tit2", "©nam")
_ARTIST_KEYS = ("artist", "tpe1", "©art", "author", "trackartist", "artists")
_ALBUM_ARTIST_KEYS = ("albumartist", "tpe2", "aart", "wmalbumartist")
_ALBUM_KEYS = ("album", "talb", "©alb", "wmalbumtitle", "albumtitle")
_TRACK_NUMBER_KEYS = ("tracknumber", "track", "trck", "trkn", "wmtracknumber", "trackpartnumber")
_DISC_NUMBER_KEYS = ("discnumber", "disc", "tpos", "disk", "wmpartofset")
_LYRICS_KEYS = ("syncedlyrics", "sylt", "lyrics", "unsyncedlyrics", "uslt", "©lyr", "wmlyrics")
_CUE_SHEET_KEYS = ("cuesheet",)

_LEADING_NUMBER = re.compile(r"\s*(\d{1,9})(?!\d)")  # as in "3/12"


@dataclass(frozen=True)
class Tags:
    """The tags and stream properties of one file.

    Attributes:
        track: Has no id yet, and has the duration that the header declares, or 0.
        has_title: False if the track's title is the file's name.
        cover: An embedded picture that is the front cover, or has no type.
        other_picture: Any other embedded picture, such as the back cover.
        estimated_duration_s: FFmpeg's estimate, which may follow from the file's size, or 0.
        lyrics_texts: Each lyrics tag, as LRC or plain text.
    """

    track: Track
    has_title: bool
    cover: bytes | None
    other_picture: bytes | None
    warning: str | None
    estimated_duration_s: float
    lyrics_texts: tuple[str, ...]
    cue_sheet_text: str | None


def read_tags(path: str) -> Tags:
    """Read the tags of the file at `path`. Without a title tag, the title is the file's name.

    Raises:
        OSError: The file cannot be opened.
        UnreadableError: Reading it fails.
    """
    content = read_tag_blocks(path)
    blocks = content.blocks
    title = _get_text(blocks, _TITLE_KEYS)
    artists = _get_values(blocks, _ARTIST_KEYS) or _get_values(blocks, _ALBUM_ARTIST_KEYS)
    track = Track(
        id="",
        path=path,
        title=title or normalize_text(path_to_text(Path(path).stem)) or "Untitled",
        artist=normalize_text(ARTIST_SEPARATOR.join(dict.fromkeys(artist.strip() for artist in artists))),
        album=_get_text(blocks, _ALBUM_KEYS),
        duration=content.declared_duration_s,
        disc=_parse_leading_number(_get_text(blocks, _DISC_NUMBER_KEYS)),
        number=_parse_leading_number(_get_text(blocks, _TRACK_NUMBER_KEYS)),
    )
    pictures = [picture for block in blocks for picture in sorted(block.pictures, key=lambda item: not item.is_front)]
    cover = _select_picture(picture for picture in pictures if picture.may_be_front)
    return Tags(
        track,
        has_title=title is not None,
        cover=cover,
        other_picture=None if cover else _select_picture(pictures),
        warning="its tags are damaged" if content.is_corrupt else None,
        estimated_duration_s=content.estimated_duration_s,
        lyrics_texts=_get_lyrics_texts(blocks),
        cue_sheet_text=next(iter(_get_values(blocks, _CUE_SHEET_KEYS)), None),
    )


def read_lyrics_texts(file: BinaryIO) -> tuple[str, ...]:
    """Return each lyrics tag of a seekable file."""
    return _get_lyrics_texts(read_tag_blocks(file).blocks)


def _get_lyrics_texts(blocks: list[TagBlock]) -> tuple[str, ...]:
    return tuple(text for block in blocks for key in _LYRICS_KEYS for text in block.fields.get(key, ()))


def _parse_leading_number(text: str | None) -> int | None:
    """Return the number of a track or disc from text such as `3` or `03/12`."""
    number = _LEADING_NUMBER.match(text or "")
    return int(number[1]) if number else None


def _get_values(blocks: list[TagBlock], keys: tuple[str, ...]) -> list[str]:
    """Return the values of a field from the first block that has it."""
    return next((block.fields[key] for block in blocks for key in keys if key in block.fields), [])


def _get_text(blocks: list[TagBlock], keys: tuple[str, ...]) -> str | None:
    return normalize_text(next(iter(_get_values(blocks, keys)), None))


def _select_picture(pictures: Iterable[Picture]) -> bytes | None:
    return next(filter(None, (limit_cover_size(picture.data) for picture in pictures)), None)

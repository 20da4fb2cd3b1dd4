"""Sidecar files: the cue sheets, lyrics and covers in the directory of an audio file."""

import os
from typing import NamedTuple

import chardet

from earmark.index.errors import MetadataError

MAX_TEXT_FILE_BYTES = 256 << 10

# In order of preference.
_ALBUM_COVER_NAMES = tuple(
    f"{stem}.{extension}"
    for stem in ("cover", "folder", "front", "album", "albumart")
    for extension in ("jpg", "jpeg", "png", "webp")
)
_APPLE_DOUBLE_PREFIX = "._"

_UNAMBIGUOUS_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# Rippers and editors on Windows save text in the system's code page, without declaring it.
_CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030", "big5")


class SidecarFiles(NamedTuple):
    """The sidecar files of one audio file."""

    cue_sheet_paths: tuple[str, ...] = ()  # all in the directory: only its content tells which file a sheet describes
    lyrics_path: str | None = None
    cover_path: str | None = None


class DecodedText(NamedTuple):
    """The content of a text file, with a warning if its encoding had to be guessed."""

    text: str
    warning: str | None


class _DirectoryListing(NamedTuple):
    paths_by_name: dict[str, str]  # by case-folded name
    cue_sheet_paths: tuple[str, ...]
    album_cover_path: str | None


class SidecarFinder:
    """Finds sidecar files regardless of letter case. Listings are cached, so create a new finder to see changes."""

    def __init__(self) -> None:
        self._listings: dict[str, _DirectoryListing] = {}

    def find_sidecar_files(self, audio_path: str) -> SidecarFiles:
        """Return the sidecar files of `audio_path`. A cover with the file's own name overrides the album's."""
        directory, name = os.path.split(audio_path)
        if directory not in self._listings:
            self._listings[directory] = _list_directory(directory)
        listing = self._listings[directory]
        stem = os.path.splitext(name)[0].casefold()
        track_cover_path = listing.paths_by_name.get(f"{stem}.jpg") or listing.paths_by_name.get(f"{stem}.png")
        return SidecarFiles(
            cue_sheet_paths=listing.cue_sheet_paths,
            lyrics_path=listing.paths_by_name.get(f"{stem}.lrc"),
            cover_path=track_cover_path or listing.album_cover_path,
        )

    def compute_stat_signature(self, audio_path: str) -> str | None:
        """Return the sizes and modification times of a file and its sidecar files, or None if it is inaccessible.

        Libraries store this string, so its layout is part of the library format.
        """
        audio_signature = _format_stat(audio_path)
        if audio_signature is None:
            return None
        sidecars = self.find_sidecar_files(audio_path)
        sidecar_paths = (*sidecars.cue_sheet_paths, sidecars.lyrics_path, sidecars.cover_path)
        sidecar_signatures = (_format_stat(path) for path in sidecar_paths if path)
        return " ".join([audio_signature, *filter(None, sidecar_signatures)])


def read_binary_file(path: str, max_bytes: int) -> bytes:
    """Read a regular file. Anything else is rejected, because a FIFO would block.

    Raises:
        MetadataError: The file is inaccessible, not regular, or larger than `max_bytes`.
    """
    if not os.path.isfile(path):
        raise MetadataError("it is not a regular file")
    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise MetadataError.from_os_error(error) from error
    if len(content) > max_bytes:
        raise MetadataError(f"it is larger than the limit of {max_bytes >> 10} KiB")
    return content


def read_text_file(path: str) -> DecodedText:
    """Read a text file, detecting its encoding.

    Raises:
        MetadataError: The file cannot be read, is larger than `MAX_TEXT_FILE_BYTES`, or is not text.
    """
    content = read_binary_file(path, MAX_TEXT_FILE_BYTES)
    encoding = detect_encoding(content)
    text = content.decode(encoding, "replace")
    if encoding.lower().startswith(("utf", "ascii")):
        return DecodedText(text, None)
    warning = f"{os.path.basename(path)} was read as {encoding}; if its characters look wrong, save it as UTF-8"
    return DecodedText(text, warning)


def detect_encoding(content: bytes) -> str:
    """Return the name of the encoding of `content`, or raise MetadataError if it is not text."""
    encoding = chardet.detect(content, include_encodings=_UNAMBIGUOUS_ENCODINGS + _CODE_PAGES)["encoding"]
    if not encoding:
        raise MetadataError("it is not text")
    return encoding


def _list_directory(directory: str) -> _DirectoryListing:
    try:
        names = sorted(name for name in os.listdir(directory) if not name.startswith(_APPLE_DOUBLE_PREFIX))
    except OSError:
        names = []
    paths_by_name = {name.casefold(): os.path.join(directory, name) for name in names}
    cue_sheet_paths = tuple(path for name, path in paths_by_name.items() if name.endswith(".cue"))
    album_cover_path = next((paths_by_name[name] for name in _ALBUM_COVER_NAMES if name in paths_by_name), None)
    return _DirectoryListing(paths_by_name, cue_sheet_paths, album_cover_path)


def _format_stat(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}"

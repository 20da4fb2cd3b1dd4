"""The exceptions of the library and of media files. Their messages are shown to the user."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Self

from earmark.index.paths import path_to_text
from earmark.index.track import Track

MIN_FREE_BYTES = 1 << 20  # a file system with less free space is reported as full
MAX_NAMED_DIRECTORY_COUNT = 3


class StorageError(Exception):
    """The library or the history cannot be used."""


class LibraryError(StorageError):
    """The library cannot be opened or changed."""


class CorruptLibraryError(LibraryError):
    """The library's file does not hold what was written to it."""

    def __init__(self, directory: Path, cause: object) -> None:
        advice = (
            "Keep it under another name, since its learned sounds exist nowhere else, "
            "and then restore a backup or add your music again."
        )
        super().__init__(f"The library in {directory} is damaged ({cause}). {advice}")


class MediaError(Exception):
    """A media file cannot be used. The message is the cause, without the file's name."""

    @classmethod
    def from_os_error(cls, error: OSError) -> Self:
        """Wrap the description of `error`, omitting its number and path."""
        return cls(describe_os_error(error))


class UnreadableError(MediaError):
    """A file yields no usable audio."""


class MetadataError(MediaError):
    """A cue sheet, lyrics file or cover cannot be read or parsed. The audio is still usable."""


class EnrollmentError(Exception):
    """A recording holds no sound that can be enrolled."""


class DuplicateTrackError(EnrollmentError):
    """The learned `track` has the name that another one is to get."""

    def __init__(self, track: Track) -> None:
        super().__init__(f"{track} already exists; pass --replace to learn it again, or choose another NAME")
        self.track = track


def describe_os_error(error: OSError) -> str:
    """Return the description of `error` in lower case, without its number and path."""
    return (error.strerror or str(error)).lower()


def describe_unavailable_tracks(track_counts: Counter[str]) -> str | None:
    """Return a warning about the tracks whose files are missing, given their counts by directory, or None."""
    if not track_counts:
        return None
    names = [path_to_text(directory) for directory, _ in track_counts.most_common(MAX_NAMED_DIRECTORY_COUNT)]
    if len(track_counts) > len(names):
        names.append("...")
    return (
        f"Tracks whose files are unavailable are kept: {track_counts.total()}, in {', '.join(names)}. "
        "Check the mounts and permissions. If the files were deleted, run: earmark remove DIRECTORY"
    )


def explain_write_error(error: Exception, path: Path) -> str:
    """Return why a write to `path` failed, with advice where there is any.

    The file system is inspected, because the errors of LMDB and SQLite do not distinguish these causes.
    """
    with suppress(OSError):
        existing_path = next(candidate for candidate in (path, *path.absolute().parents) if candidate.exists())
        filesystem = os.statvfs(existing_path)
        if filesystem.f_flag & os.ST_RDONLY:
            return "its disk is read-only. Mount it for writing; a card that turns read-only by itself is worn out."
        if filesystem.f_bavail * filesystem.f_frsize < MIN_FREE_BYTES:
            return "its disk is full. Free some space on it; no data was lost."
    return str(error)

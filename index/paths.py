"""Path conversion, comparison and synchronization."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]


def path_to_text(path: StrPath) -> str:
    """Convert `path` to valid Unicode, with U+FFFD for bytes that are not UTF-8.

    Strict JSON parsers reject the surrogate escapes by which Python represents such bytes.
    """
    return os.fsencode(path).decode(errors="replace")


def canonicalize_path(path: StrPath) -> str:
    """Return the absolute path with links to directories resolved. A link to a file keeps its own name."""
    if os.path.isdir(path):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(Path(path).parent), Path(path).name)


def is_path_within(path: str, root: str) -> bool:
    """Return whether `path` is `root` or lies below it. Both must be canonical."""
    return path == root or path.startswith(os.path.join(root, ""))


def fsync_path(path: StrPath) -> None:
    """Make a file's content, or the creation, renaming and removal of a directory's entries, survive a power loss."""
    file_descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(file_descriptor)
    finally:
        os.close(file_descriptor)

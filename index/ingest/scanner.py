"""Recursive search for audio files."""

import fnmatch
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from earmark.index.errors import describe_os_error
from earmark.index.exclusion import ExclusionFilter
from earmark.index.ingest.partitioning import assign_part
from earmark.index.paths import StrPath, canonicalize_path

AUDIO_EXTENSIONS = (
    *(".mp3", ".mp2", ".flac", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".wav", ".wave"),
    *(".aif", ".aiff", ".aifc", ".wma", ".ape", ".wv", ".mpc", ".mka", ".caf", ".dsf"),
)
# What a shell glob such as `album/*` also matches. Any other file that is named explicitly is tried as audio.
NON_AUDIO_EXTENSIONS = (
    *(".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".pdf", ".txt", ".nfo", ".log", ".lrc", ".cue"),
    *(".m3u", ".m3u8", ".pls", ".xspf", ".sfv", ".md5", ".accurip", ".db", ".ini", ".ds_store"),
)
# System files and directories. Ignoring every name with a leading dot would lose "...And Justice for All".
IGNORED_NAME_PATTERNS = (
    *("._*", ".appledouble", "__macosx", ".trash", ".trashes", ".trash-[0-9]*", ".spotlight-v[0-9]*", ".fseventsd"),
    *(".git", ".gitignore", ".gitattributes", ".gitkeep", ".stversions", ".snapshot", ".snapshots", "$recycle.bin"),
    *("system volume information", "lost+found", "@eadir", "@recycle", ".@__thumb", "#recycle", "#snapshot"),
)
_IGNORED_NAME = re.compile("|".join(map(fnmatch.translate, IGNORED_NAME_PATTERNS)))


@dataclass(frozen=True)
class DirectoryScan:
    """The result of `scan_paths`. All paths are canonical.

    Attributes:
        roots: The paths that were scanned.
        directory_trees: For each root that is a directory or is missing, the paths below which its tracks are
            stored: the root, the root as it was named, and the targets of the symbolic links in it.
        files: The audio files, each once, in depth-first order by name.
        failures: The cause for each directory that could not be scanned.
        other_part_files: The audio files that are not in `files` because another part owns them.
        excluded_paths: The files and directories that an exclusion pattern matched.
    """

    roots: tuple[str, ...]
    directory_trees: tuple[frozenset[str], ...]
    files: tuple[str, ...]
    failures: dict[str, str]
    other_part_files: frozenset[str]
    excluded_paths: frozenset[str]


def scan_paths(
    paths: Iterable[StrPath], part: tuple[int, int] | None = None, exclude_patterns: Iterable[str] = ()
) -> DirectoryScan:
    """Find the audio files at and below `paths`, following symbolic links.

    Args:
        part: `(K, N)` selects only the files that the Kth of N parts owns.
        exclude_patterns: See `ExclusionFilter`. A relative one matches only the names below a root.
    """
    roots = []
    directory_trees = []
    walker = _DirectoryWalker(ExclusionFilter(exclude_patterns))
    for path in paths:
        root = canonicalize_path(path)
        roots.append(root)
        walker.link_targets.clear()
        walker.visit_root(root, os.path.abspath(path))
        if not os.path.isfile(root):
            named_paths = (root, os.path.abspath(path), os.path.realpath(path))
            directory_trees.append(frozenset((*named_paths, *walker.link_targets)))
    other_part_files: frozenset[str] = frozenset()
    if part:
        part_number, part_count = part
        other_part_files = frozenset(path for path in walker.files if assign_part(path, part_count) != part_number)
    files = tuple(path for path in dict.fromkeys(walker.files) if path not in other_part_files)
    return DirectoryScan(
        tuple(roots), tuple(directory_trees), files, walker.failures, other_part_files, frozenset(walker.excluded_paths)
    )


class _DirectoryWalker:
    def __init__(self, exclusion: ExclusionFilter) -> None:
        self.files: list[str] = []
        self.failures: dict[str, str] = {}
        self.link_targets: set[str] = set()
        self.excluded_paths: set[str] = set()
        self._visited_directories: set[str] = set()
        self._exclusion = exclusion
        self._named_root = ""

    def visit_root(self, root: str, named_root: str) -> None:
        self._named_root = named_root
        name = os.path.basename(root).lower()
        if _IGNORED_NAME.match(name):
            return
        if self._is_excluded(root, ""):
            self.excluded_paths.add(root)
        elif os.path.isdir(root):
            self._visit_directory(root, "")
            if root not in self.failures and not os.listdir(root):
                self.failures[root] = "the directory is empty; is its disk mounted?"
        # A missing path is kept, so that reading it reports the error.
        elif not os.path.exists(root) or not name.endswith(NON_AUDIO_EXTENSIONS):
            self.files.append(root)

    def _is_excluded(self, path: str, relative_path: str) -> bool:
        """Match both the canonical `path` and the names by which it was reached, which differ at a symbolic link."""
        return (
            self._exclusion.matches_relative_path(relative_path)
            or self._exclusion.matches_absolute_path(path)
            or self._exclusion.matches_absolute_path(f"{self._named_root}/{relative_path}")
        )

    def _visit_directory(self, directory: str, relative_directory: str) -> None:
        if directory in self._visited_directories:  # symbolic links can form cycles
            return
        self._visited_directories.add(directory)
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            self.failures[directory] = describe_os_error(error)
            return
        for entry in entries:
            name = entry.name.lower()
            if _IGNORED_NAME.match(name):
                continue
            if os.path.islink(entry) and not os.path.isfile(entry):  # a dangling link may have led to a directory
                self.link_targets.add(os.path.realpath(entry))
            is_directory = os.path.isdir(entry)
            if not is_directory and not name.endswith(AUDIO_EXTENSIONS):
                continue
            path = canonicalize_path(entry) if is_directory else entry.path
            relative_path = f"{relative_directory}/{entry.name}"
            if self._is_excluded(path, relative_path):
                self.excluded_paths.add(path)
            elif is_directory:
                self._visit_directory(path, relative_path)
            else:
                self.files.append(path)

"""The rule that distinguishes a deleted file from one whose disk, share or directory is unavailable.

A track's file was deleted if all of these hold:

1. Looking it up fails with "no such file", as opposed to a permission or I/O error.
2. The nearest directory above it that still exists is the one that held it, or that directory's successor, and no
   mount point lay in between.
3. The file of another track is present in the same root, on the file system of that directory.

For condition 2, each `add` records the *ancestry* of every present file: the identity of each directory above it.
"""

import os
import re
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from earmark.index.ingest.file_identity import get_filesystem_id
from earmark.index.ingest.scanner import DirectoryScan
from earmark.index.storage.records import Ancestry, DirectoryIdentity

_MOUNT_TABLE_PATH = Path("/proc/self/mountinfo")
_MOUNT_POINT_FIELD_INDEX = 4  # see proc_pid_mountinfo(5)
_OCTAL_ESCAPE = re.compile(rb"\\([0-7]{3})")


class KnownFile(NamedTuple):
    """The file of a track, as the library knew it before this `add`.

    Attributes:
        ancestry: Empty if none has been recorded yet, as in a library from release 0.1.0.
    """

    path: str
    filesystem_id: int | None
    ancestry: Ancestry


@dataclass
class FileAudit:
    """The state of the files below the roots of one scan, by track key.

    Attributes:
        deleted_keys: The tracks whose files were deleted.
        unavailable_directories: For each track whose file is missing without such evidence, the directory to inspect.
        ancestries: The ancestry to store for each track.
    """

    deleted_keys: set[int] = field(default_factory=set)
    unavailable_directories: dict[int, str] = field(default_factory=dict)
    ancestries: dict[int, Ancestry] = field(default_factory=dict)


def audit_files(scan: DirectoryScan, known_files: Mapping[int, KnownFile], paths: Mapping[int, str]) -> FileAudit:
    """Apply the rule of this module to the tracks below the roots of `scan`. No other path is accessed.

    Args:
        known_files: The files of the tracks that existed before this `add`.
        paths: The current path of every track that has a file, including those that this `add` stored.
    """
    audit = FileAudit()
    mount_points = _read_mount_points()
    for trees in scan.directory_trees:
        prefixes = tuple(os.path.join(tree, "") for tree in trees)
        root_paths = {key: path for key, path in paths.items() if path.startswith(prefixes)}
        _RootAuditor(known_files, root_paths, mount_points).update_audit(audit)
    for track_key in audit.deleted_keys:  # roots may overlap, and the evidence of one suffices
        audit.unavailable_directories.pop(track_key, None)
    return audit


class _RootAuditor:
    def __init__(self, known_files: Mapping[int, KnownFile], paths: Mapping[int, str], mount_points: set[str]) -> None:
        self._known_files = known_files
        self._paths = paths
        self._mount_points = mount_points
        self._get_identity = cache(self._read_identity)
        self._list_directories = cache(_list_directories)

        # Identities are read before presence, so that a disk that vanishes meanwhile leaves no wrong ancestry.
        ancestries = {key: self._read_ancestry(path) for key, path in paths.items()}
        self._present_ancestries = {
            key: ancestry for key, ancestry in ancestries.items() if ancestry and os.path.lexists(paths[key])
        }
        self._occupied_directories: set[str] = set()  # those with a present file at any depth
        self._successions: set[tuple[str, int]] = set()  # the same, each with a former `DirectoryIdentity.digest`
        self._former_filesystem_ids: set[int | None] = set()  # of the present files that were known before
        self._filesystem_ids: set[int] = set()  # the current ones, of all present files
        self._collect_present_files()

    def update_audit(self, audit: FileAudit) -> None:
        audit.ancestries |= self._present_ancestries
        for track_key, path in self._paths.items():
            known_file = self._known_files.get(track_key)
            if track_key in self._present_ancestries or known_file is None or known_file.path != path:
                continue
            directories = self._get_ancestors(path)
            existing_directories = [directory for directory in directories if self._get_identity(directory)]
            successor_count = self._count_successors(known_file, existing_directories)
            if known_file.ancestry:
                # Once the present files are recorded anew, nothing else would link the old identities to the new.
                successors = self._get_identities(existing_directories[:successor_count])
                audit.ancestries[track_key] = successors + known_file.ancestry[successor_count:]
            if self._is_deleted(known_file, existing_directories, successor_count):
                audit.deleted_keys.add(track_key)
            else:
                audit.unavailable_directories[track_key] = directories[min(successor_count, len(directories) - 1)]

    def _collect_present_files(self) -> None:
        for directory in {os.path.dirname(self._paths[key]) for key in self._present_ancestries}:
            self._occupied_directories.update(self._list_directories(directory))
            with suppress(OSError):
                self._filesystem_ids.add(get_filesystem_id(directory))
        for track_key in self._present_ancestries:
            known_file = self._known_files.get(track_key)
            # A moved file counts only if its former path still leads to it, through a symbolic link.
            if known_file and (known_file.path == self._paths[track_key] or os.path.lexists(known_file.path)):
                self._former_filesystem_ids.add(known_file.filesystem_id)
                digests = (identity.digest for identity in known_file.ancestry)
                self._successions.update(zip(self._get_ancestors(known_file.path), digests, strict=False))

    def _is_deleted(self, known_file: KnownFile, existing_directories: list[str], successor_count: int) -> bool:
        if successor_count < len(existing_directories):
            return False
        if any(identity.is_mount_point for identity in known_file.ancestry[successor_count:]):
            return False
        try:
            has_witness = get_filesystem_id(existing_directories[-1]) in self._filesystem_ids
        except OSError:
            return False
        # Looked up last, in case the disk has returned meanwhile.
        return has_witness and _is_absent(known_file.path)

    def _count_successors(self, known_file: KnownFile, directories: list[str]) -> int:
        """Return the depth of the deepest of `directories` that is, or succeeds, the one that held the file."""
        if not known_file.ancestry:
            is_successor = self._is_plausible_without_ancestry(known_file, directories[-1])
            return len(directories) if is_successor else len(directories) - 1
        successor_count = 0
        is_parent_copied = False
        for index, (directory, recorded) in enumerate(zip(directories, known_file.ancestry, strict=False)):
            is_proven = self._is_proven_successor(directory, recorded)
            # An ordinary directory may have been created anew for other music, or copied to a disk with its parent.
            is_inferred = (
                successor_count == index
                and not recorded.is_mount_point
                and (is_parent_copied or directory in self._occupied_directories)
            )
            if is_proven or is_inferred:
                successor_count = index + 1
            if is_proven:
                is_parent_copied = not self._has_digest(directory, recorded.digest)
        return successor_count

    def _is_plausible_without_ancestry(self, known_file: KnownFile, directory: str) -> bool:
        """Accept `directory` if the file's file system is still there, unless it holds only hidden placeholders."""
        try:
            names = os.listdir(directory)
        except OSError:
            return False
        is_placeholder = bool(names) and all(name.startswith(".") for name in names)
        return known_file.filesystem_id in self._former_filesystem_ids and not is_placeholder

    def _is_proven_successor(self, directory: str, recorded: DirectoryIdentity) -> bool:
        """Return whether `directory` is the recorded one, or holds a known file that the recorded one held."""
        return self._has_digest(directory, recorded.digest) or (directory, recorded.digest) in self._successions

    def _has_digest(self, directory: str, digest: int) -> bool:
        identity = self._get_identity(directory)
        return identity is not None and identity.digest == digest

    def _read_ancestry(self, path: str) -> Ancestry:
        """Return the identities of the directories above `path`, or none if one of them is inaccessible."""
        directories = self._get_ancestors(path)
        ancestry = self._get_identities(directories)
        return ancestry if len(ancestry) == len(directories) else ()

    def _get_identities(self, directories: Collection[str]) -> Ancestry:
        return tuple(filter(None, map(self._get_identity, directories)))

    def _get_ancestors(self, path: str) -> list[str]:
        return self._list_directories(os.path.dirname(path))

    def _read_identity(self, directory: str) -> DirectoryIdentity | None:
        try:
            # The file system's id, unlike the device number, does not depend on the order in which disks are attached.
            digest = zlib.crc32(b"%d %d" % (get_filesystem_id(directory), os.stat(directory).st_ino))
        except OSError:
            return None
        return DirectoryIdentity(digest, directory in self._mount_points)


def _list_directories(directory: str) -> list[str]:
    """Return the directories from `/` down to `directory`."""
    return [*map(str, reversed(PurePath(directory).parents)), directory]


def _is_absent(path: str) -> bool:
    """Return whether `path` does not exist. Unlike `os.path.lexists`, no other error counts as absence."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _read_mount_points() -> set[str]:
    """Return all mount points. `os.path.ismount` misses a bind mount within one file system."""
    try:
        lines = _MOUNT_TABLE_PATH.read_bytes().splitlines()
    except FileNotFoundError:  # a chroot without /proc
        return set()
    escaped_paths = (line.split(b" ")[_MOUNT_POINT_FIELD_INDEX] for line in lines)
    return {os.fsdecode(_OCTAL_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), path)) for path in escaped_paths}

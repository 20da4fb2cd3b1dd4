"""The privacy switches on disk: empty marker files in the state directory, `KEY.on` and `KEY.off`.

A key identifies an input, never a room's name. An input is off if it has an off marker, or if there is a *global* one,
whose name is no key: those of release 0.1.0 are named after rooms. An input without a marker is off while any other is.
An on marker also lets a running process tell an explicit ON from a directory that has vanished.
"""

import os
import re
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from earmark.daemon.state.device import InputKind
from earmark.index.digest import compute_digest
from earmark.index.paths import fsync_path

OFF_SUFFIX = ".off"
ON_SUFFIX = ".on"
DEFAULT_MICROPHONE_KEY = "microphone"
ANONYMOUS_PIPE_KEY = "pipe"  # standard input, which may carry another microphone in each run

_KEY_PATTERN = re.compile(r"(microphone|stream|pipe)(-[0-9a-f]+)?")
_WRITE_LOCK = threading.Lock()  # a write also changes the markers of the other rooms


def build_switch_key(kind: InputKind, identity: str = "") -> str:
    """Return the key of the input that `identity` distinguishes from the others of its kind."""
    return f"{kind}-{compute_digest(os.fsencode(identity))}" if identity else kind


class SwitchStorage:
    """The marker files of one switch. Every method blocks.

    Args:
        runtime_directory: A directory in RAM that holds an OFF while `state_directory` cannot be written.
        key: The result of `build_switch_key` for this input.
        configured_keys: Those of all the daemon's inputs. A write preserves their states. An OFF deletes the on
            marker of any other input, which may be the same microphone under another address.
    """

    def __init__(
        self,
        state_directory: Path,
        runtime_directory: Path | None = None,
        *,
        key: str = DEFAULT_MICROPHONE_KEY,
        configured_keys: Collection[str] = (),
    ) -> None:
        self.state_directory = state_directory
        self.key = key
        self._runtime_directory = runtime_directory
        self._sibling_keys = set(configured_keys) - {key}
        self._is_on_marker_valid = key != ANONYMOUS_PIPE_KEY

    def read_state(self) -> bool | None:
        """Return the stored state, or None if there is none. An unreadable directory may hold an OFF, so it is off."""
        try:
            on_keys, off_keys = self._read_markers()
        except OSError:
            return False
        if self.key in on_keys and not self._is_on_marker_valid and off_keys:
            return False
        if _is_off(self.key, on_keys, off_keys):
            return False
        return True if on_keys else None

    def has_volatile_off(self) -> bool:
        """Return whether this switch has an OFF that would not survive a reboot."""
        return self.key in self._list_volatile_off_keys()

    def write_state(self, is_on: bool) -> None:
        """Store the state durably.

        Raises:
            OSError: The state directory cannot be written. An OFF is then kept in the runtime directory, if possible.
        """
        with _WRITE_LOCK:
            if is_on:
                self._write_on()
                return
            try:
                self._write_off()
            except OSError:
                if self._runtime_directory:
                    with suppress(OSError):
                        _create_marker(self._runtime_directory / f"{self.key}{OFF_SUFFIX}")
                raise
            self._remove_volatile_off()

    def _write_on(self) -> None:
        on_keys, off_keys = self._read_markers()
        self._remove_volatile_off()
        for key in self._sibling_keys:
            if _is_off(key, on_keys, off_keys):  # possibly only because of a marker that is deleted below
                self._create_marker(key, OFF_SUFFIX)
        global_keys = _select_global_keys(off_keys)
        if global_keys:
            self._delete_markers(on_keys, ON_SUFFIX)  # the global OFF has overridden them
        self._delete_markers({self.key, *global_keys}, OFF_SUFFIX)
        self._create_marker(self.key, ON_SUFFIX)
        fsync_path(self.state_directory)
        self._is_on_marker_valid = True

    def _write_off(self) -> None:
        on_keys, off_keys = self._read_markers()
        self._delete_markers(on_keys - self._sibling_keys, ON_SUFFIX)  # first: that frees an inode on a full disk
        for key in self._sibling_keys:
            if not _is_off(key, on_keys, off_keys):
                with suppress(OSError):  # that room then turns off too, which must not prevent this OFF
                    self._create_marker(key, ON_SUFFIX)
        self._create_marker(self.key, OFF_SUFFIX)
        fsync_path(self.state_directory)  # a power failure must not switch the microphone back on

    def _read_markers(self) -> tuple[set[str], set[str]]:
        """Return the keys of the on markers and of the off markers."""
        try:
            names = os.listdir(self.state_directory)
        except (FileNotFoundError, NotADirectoryError):
            names = []
        on_keys = _select_keys(names, ON_SUFFIX)
        off_keys = _select_keys(names, OFF_SUFFIX) | self._list_volatile_off_keys()
        return on_keys - _select_global_keys(on_keys), off_keys

    def _list_volatile_off_keys(self) -> set[str]:
        if self._runtime_directory is None:
            return set()
        try:
            # Other users may be able to write there.
            names = [path.name for path in self._runtime_directory.iterdir() if path.lstat().st_uid == os.geteuid()]
        except OSError:
            return set()
        return _select_keys(names, OFF_SUFFIX)

    def _create_marker(self, key: str, suffix: str) -> None:
        _create_marker(self.state_directory / f"{key}{suffix}")

    def _delete_markers(self, keys: Iterable[str], suffix: str) -> None:
        for key in keys:
            (self.state_directory / f"{key}{suffix}").unlink(missing_ok=True)

    def _remove_volatile_off(self) -> None:
        if self._runtime_directory and self.has_volatile_off():
            (self._runtime_directory / f"{self.key}{OFF_SUFFIX}").unlink(missing_ok=True)


def _is_off(key: str, on_keys: set[str], off_keys: set[str]) -> bool:
    if key in off_keys or _select_global_keys(off_keys):
        return True
    return bool(off_keys) and key not in on_keys


def _select_keys(file_names: Iterable[str], suffix: str) -> set[str]:
    return {name.removesuffix(suffix) for name in file_names if name.endswith(suffix)}


def _select_global_keys(keys: Iterable[str]) -> set[str]:
    return {key for key in keys if not _KEY_PATTERN.fullmatch(key)}


def _create_marker(path: Path) -> None:
    if not os.path.exists(path):  # another user's marker cannot be touched
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

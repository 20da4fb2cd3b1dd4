"""Who owns the daemon's data: its user, root, and the group of a shared state directory.

The service runs as a user of its own. Its state directory is setgid and group-writable, and the installer adds the
installing user to that group.
"""

import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

_SHARED_DIRECTORY_BITS = stat.S_ISGID | stat.S_IWGRP


def get_shared_group_id(directory: Path) -> int | None:
    """Return the group that `directory` is shared with, or None if it is not shared or not accessible."""
    try:
        status = directory.stat()
    except OSError:
        return None
    return status.st_gid if status.st_mode & _SHARED_DIRECTORY_BITS == _SHARED_DIRECTORY_BITS else None


def is_owner(user_id: int, state_directory: Path | None) -> bool:
    """Return whether `user_id` is one of the owners. It may block on the user database."""
    if user_id in (0, os.geteuid()):
        return True
    group_id = get_shared_group_id(state_directory) if state_directory else None
    if group_id is None:
        return False
    try:
        user = pwd.getpwuid(user_id)
    except KeyError:
        return False
    return group_id in os.getgrouplist(user.pw_name, user.pw_gid)


def create_private_file(path: Path) -> None:
    """Create `path` if it is missing, and leave only the owners access. Another user's file keeps its mode."""
    mode = 0o600 if get_shared_group_id(path.parent) is None else 0o660
    if not path.exists():
        path.touch(mode)
    status = path.stat()
    if stat.S_IMODE(status.st_mode) & ~mode and status.st_uid == os.geteuid():
        with suppress(PermissionError):  # FAT has no file modes
            path.chmod(status.st_mode & mode)

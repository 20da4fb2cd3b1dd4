"""`earmark backup`: copy what cannot be rebuilt from the music, namely learned sounds, track ids and the history."""

import errno
import logging
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.cli.json_schema import BackupPayload
from earmark.cli.output import print_result
from earmark.config.loader import SettingsError
from earmark.daemon.outputs.history.store import HistoryError, HistoryStore
from earmark.index.errors import CorruptLibraryError, LibraryError, explain_write_error
from earmark.index.library import Library
from earmark.index.paths import fsync_path, path_to_text
from earmark.index.storage.integrity import find_integrity_errors

logger = logging.getLogger(__name__)

# The history shows when someone was at home.
BACKUP_DIRECTORY_MODE = 0o700
BACKUP_FILE_MODE = 0o600


def create_backup(context: CommandContext, *, directory: Path) -> int:
    """Copy whichever of the library and the history is intact. The exit status is 0 only if both are."""
    if os.path.lexists(directory):
        raise SettingsError(f"{directory} exists already, and a backup overwrites nothing")
    with ExitStack() as stack:
        history = _open_intact_history(context.settings.history_path)
        library = _open_intact_library(context.settings.library, stack)
        if library is None and (history is None or not history.path.exists()):
            return EXIT_FAILURE
        try:
            track_count = _write_backup_atomically(library, history, directory)
        except OSError as error:
            logger.error("Cannot back up to %s: %s", directory, explain_write_error(error, directory))
            return EXIT_FAILURE
    payload = BackupPayload(path_to_text(directory.absolute()), track_count)
    if library is None:
        print_result(context, payload, f"{directory} holds only the history.")
        return EXIT_FAILURE
    if history is None:
        print_result(context, payload, f"{directory} holds {track_count} tracks, but no history.")
        return EXIT_FAILURE
    print_result(context, payload, f"{directory} holds {track_count} tracks.")
    return EXIT_SUCCESS


def _open_intact_history(path: Path) -> HistoryStore | None:
    history = HistoryStore(path)
    try:
        history.check_integrity()
    except HistoryError as error:
        logger.error("%s", error)
        return None
    return history


def _open_intact_library(directory: Path, stack: ExitStack) -> Library | None:
    try:
        library = stack.enter_context(Library(directory, create=False))
        if integrity_error := next(find_integrity_errors(library), None):
            raise CorruptLibraryError(directory, integrity_error)
    except LibraryError as error:
        logger.error("%s", error)
        return None
    return library


def _write_backup_atomically(library: Library | None, history: HistoryStore | None, directory: Path) -> int:
    """Create `directory` by renaming a complete and synchronized copy, and return its track count."""
    track_count = 0
    with tempfile.TemporaryDirectory(
        prefix=f"{directory.name}.", suffix=".unfinished", dir=directory.parent
    ) as temporary_directory:
        staging_directory = Path(temporary_directory, "backup")
        staging_directory.mkdir()
        if library is not None:
            library.copy_to(staging_directory / "library")
            with Library(staging_directory / "library") as copied_library:  # the source may have changed meanwhile
                track_count = len(copied_library)
        if history is not None:
            history.copy_to(staging_directory / history.path.name)
        for path in (*staging_directory.rglob("*"), staging_directory):
            _restrict_to_owner(path)
            fsync_path(path)
        staging_directory.rename(directory)
    fsync_path(directory.parent)
    return track_count


def _restrict_to_owner(path: Path) -> None:
    try:
        path.chmod(BACKUP_DIRECTORY_MODE if path.is_dir() else BACKUP_FILE_MODE)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):  # FAT and exFAT have no modes
            raise

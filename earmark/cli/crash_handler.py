"""Attribute a crash or an unexpected exception to the library, but only if the library proves to be corrupt.

The library is memory-mapped, so corruption can surface anywhere, as any exception or as a signal.
"""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS
from earmark.cli.supervisor import CRASH_SIGNALS, run_in_child_process
from earmark.index.errors import CorruptLibraryError, LibraryError

logger = logging.getLogger(__name__)

_EXIT_CORRUPTION_REPORTED = 3  # of the verifying process; an uncaught exception exits with 1


@contextmanager
def diagnose_corruption(library_directory: Path, expected_errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """Replace an exception outside `expected_errors` by `CorruptLibraryError`, if the library is corrupt."""
    try:
        yield
    except expected_errors:
        raise
    except Exception:
        _verify_library(library_directory)
        raise


def report_crash(library_directory: Path, crash_signal: signal.Signals) -> int:
    """Log that the command died of `crash_signal`, and whether the library is corrupt. Return the exit status."""

    def report_corruption() -> int:
        try:
            _verify_library(library_directory)
        except LibraryError as error:
            logger.error("%s", error)
            return _EXIT_CORRUPTION_REPORTED
        return EXIT_SUCCESS

    logger.error("Earmark crashed (%s).", signal.strsignal(crash_signal))
    # Reading a corrupt library can crash again, so another child process does it.
    exit_code = run_in_child_process(report_corruption)
    if exit_code == EXIT_SUCCESS:
        logger.info("No damage was found in the library in %s.", library_directory)
    elif -exit_code in CRASH_SIGNALS:
        cause = f"verifying it crashes too: {signal.strsignal(-exit_code)}"
        logger.error("%s", CorruptLibraryError(library_directory, cause))
    return EXIT_FAILURE


def _verify_library(directory: Path) -> None:
    """Raise `LibraryError` if `directory` holds a library that is corrupt or cannot be opened."""
    # Imported late, since the supervisor loads this module before every command.
    from earmark.index.library import DATA_FILE_NAME, Library
    from earmark.index.storage.integrity import find_integrity_errors

    if not (directory / DATA_FILE_NAME).exists():
        return
    with Library(directory, create=False) as library:
        if integrity_error := next(find_integrity_errors(library), None):
            raise CorruptLibraryError(directory, integrity_error)

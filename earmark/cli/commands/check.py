"""`earmark check`."""

import logging

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.cli.json_schema import IntegrityPayload
from earmark.cli.output import print_result
from earmark.daemon.outputs.history.store import HistoryError, HistoryStore
from earmark.index.errors import CorruptLibraryError
from earmark.index.library import Library
from earmark.index.paths import path_to_text
from earmark.index.storage.integrity import find_integrity_errors

MAX_PRINTED_ERROR_COUNT = 10  # `--json` lists them all

logger = logging.getLogger(__name__)


def check_integrity(context: CommandContext) -> int:
    exit_status = EXIT_SUCCESS
    try:  # first, since a corrupt library ends the command
        HistoryStore(context.settings.history_path).check_integrity()
    except HistoryError as error:
        logger.error("%s", error)
        exit_status = EXIT_FAILURE
    _check_library(context)
    return exit_status


def _check_library(context: CommandContext) -> None:
    directory = context.settings.library
    with Library(directory, create=False) as library:
        integrity_errors = list(find_integrity_errors(library))
        track_count = None if integrity_errors else len(library)
    payload = IntegrityPayload(path_to_text(directory.absolute()), track_count, integrity_errors)
    if integrity_errors:
        sentences = [f"{error[0].upper()}{error[1:]}." for error in integrity_errors[:MAX_PRINTED_ERROR_COUNT]]
        print_result(context, payload, *sentences)
        raise CorruptLibraryError(directory, f"integrity errors: {len(integrity_errors)}")
    print_result(context, payload, f"The library is intact: {track_count} tracks.")

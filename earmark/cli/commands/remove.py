"""`earmark remove`."""

import logging
import os
from collections.abc import Sequence

from earmark.cli.context import CommandContext
from earmark.cli.existing_library import open_existing_library
from earmark.cli.output import print_outcome, summarize_outcomes
from earmark.config.loader import SettingsError
from earmark.index.ingest.remove import remove

logger = logging.getLogger(__name__)


def remove_tracks(context: CommandContext, *, targets: Sequence[str], allow_all: bool) -> int:
    if not targets and not allow_all:
        raise SettingsError("name the tracks to remove by id, file or directory, or pass --all")
    with open_existing_library(context.settings, read_only=False) as library:
        outcomes = remove(library, *(targets or [os.sep]), allow_all=allow_all)
    for outcome in outcomes:
        print_outcome(context, outcome)
    has_sources = context.settings.music or context.settings.music_servers
    if has_sources and any(outcome.result == "removed" for outcome in outcomes):
        logger.info("Watched music returns at the next scan, unless the exclude setting names it.")
    return summarize_outcomes(context, outcomes)

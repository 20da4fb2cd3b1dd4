"""`earmark demo`."""

import logging
from pathlib import Path

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.demo.scenario import run_scenario

logger = logging.getLogger(__name__)


def run_demo(context: CommandContext, *, realtime: bool, output_directory: Path | None) -> int:
    try:
        if output_directory:
            output_directory.mkdir(parents=True, exist_ok=True)
        is_correct = run_scenario(json_output=context.json_output, realtime=realtime, output_directory=output_directory)
    except BrokenPipeError:  # stdout was closed, which has an exit status of its own
        raise
    except OSError as error:
        logger.error("Cannot write to %s: %s", error.filename or output_directory, error.strerror)
        return EXIT_FAILURE
    return EXIT_SUCCESS if is_correct else EXIT_FAILURE

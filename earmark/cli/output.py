"""Console output: results go to stdout, and log messages to stderr."""

import csv
import io
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.index.formatting import make_printable
from earmark.index.ingest.outcome import Outcome
from earmark.index.json_schema import build_outcome_payload

SPREADSHEET_FORMULA_PREFIXES = ("=", "+", "-", "@")

logger = logging.getLogger(__name__)


class _StderrHandler(logging.Handler):
    """Writes each record as one line without control characters. Warnings and errors get a prefix."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # stderr may be a file on a full disk
            # `sys.stderr` is looked up each time, because a progress bar replaces it to stay below the messages.
            print(prefix + make_printable(record.getMessage()), file=sys.stderr, flush=True)


def configure_console() -> None:
    """Send the package's log to stderr, and make stdout tolerate characters that its encoding lacks."""
    package_logger = logging.getLogger("earmark")
    package_logger.handlers = [_StderrHandler()]
    package_logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def print_result(context: CommandContext, payload: msgspec.Struct, *text_lines: str) -> None:
    """Print `payload` with `--json`, and `text_lines` without."""
    if context.json_output:
        # Imported late, since the event types would slow down the start of `list` and `info`.
        from earmark.daemon.state.event_schema import encode_json

        print(encode_json(payload), flush=True)
        return
    for line in text_lines:
        print(make_printable(line), flush=True)


def print_csv_row(cells: Iterable[object]) -> None:
    csv.writer(sys.stdout).writerow(map(_escape_cell, cells))


def print_outcome(context: CommandContext, outcome: Outcome) -> None:
    """Log the problem of an added or removed file, if it has one. With `--json`, also print the outcome."""
    if outcome.problem:
        level = logging.ERROR if outcome.result == "failed" else logging.WARNING
        logger.log(level, "%s: %s", outcome.file, outcome.problem)
    print_result(context, build_outcome_payload(outcome))


def summarize_outcomes(context: CommandContext, outcomes: Sequence[Outcome]) -> int:
    """Print the number of outcomes with each result, and return the exit status."""
    result_counts = Counter(outcome.result for outcome in outcomes)
    summary = ", ".join(f"{count} {result}" for result, count in sorted(result_counts.items())) or "No music found"
    print(f"{summary}.", file=sys.stderr if context.json_output else sys.stdout)
    return EXIT_FAILURE if result_counts["failed"] else EXIT_SUCCESS


def _escape_cell(value: object) -> object:
    """Replace control characters, and keep a spreadsheet from evaluating a title such as `=1+1`."""
    if not isinstance(value, str):
        return value
    prefix = "'" if value.lstrip().startswith(SPREADSHEET_FORMULA_PREFIXES) else ""
    return prefix + make_printable(value)

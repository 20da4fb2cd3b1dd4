"""The entry points of the `earmark` command.

A run has three steps, each of which imports only what it needs: `parser` parses the command line, `runner` loads the
settings, and a module of `commands` does the work.
"""

import os
import sys
from collections.abc import Sequence

from earmark.cli.parser import parse_arguments


def main() -> int:
    """Run the command in `sys.argv` in a supervised child process, and return the exit status."""
    # OpenBLAS reads this when NumPy is imported. Its idle threads spin, and Earmark's matrices are small.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return _run_command_line(sys.argv[1:], supervised=True)


def run_cli(arguments: Sequence[str]) -> int:
    """Run a command in the calling process, and return the exit status."""
    return _run_command_line(arguments, supervised=False)


def _run_command_line(arguments: Sequence[str], *, supervised: bool) -> int:
    invocation_or_status = parse_arguments(arguments)
    if isinstance(invocation_or_status, int):
        return invocation_or_status

    from earmark.cli.runner import run_invocation  # imported late, since it would double the time of `--help`

    return run_invocation(invocation_or_status, supervised=supervised)

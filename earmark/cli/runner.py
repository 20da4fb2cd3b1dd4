"""Run a parsed command, and map its errors to messages and exit statuses."""

import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Callable
from functools import partial

from earmark.cli.context import EXIT_FAILURE, EXIT_USAGE_ERROR, CommandContext
from earmark.cli.crash_handler import diagnose_corruption, report_crash
from earmark.cli.output import configure_console
from earmark.cli.parser import Invocation
from earmark.cli.supervisor import run_supervised
from earmark.config.loader import SettingsError, load_settings
from earmark.index.allocator import configure_allocator, configure_garbage_collector
from earmark.index.errors import StorageError

logger = logging.getLogger(__name__)


def run_invocation(invocation: Invocation, *, supervised: bool) -> int:
    """Load the settings, run the command and return its exit status.

    Args:
        invocation: The parsed command line.
        supervised: Run the command in a child process, and report its crash. Only for a process that is Earmark's own.
    """
    configure_console()
    return _translate_errors(partial(_load_settings_and_run, invocation, supervised))


def _load_settings_and_run(invocation: Invocation, supervised: bool) -> int:
    context = CommandContext(
        settings=load_settings(invocation.config_path, os.environ, invocation.setting_flags),
        setting_flags=invocation.setting_flags,
        config_path=invocation.config_path,
        json_output=invocation.json_output,
    )
    run_command = partial(_run_command, invocation, context)
    if not supervised:
        return run_command()

    def run_in_child() -> int:
        configure_allocator()
        configure_garbage_collector()
        return run_command()

    # The fork precedes the import of the command, and with it every thread and every large module.
    return run_supervised(run_in_child, partial(report_crash, context.settings.library))


def _run_command(invocation: Invocation, context: CommandContext) -> int:
    command: Callable[..., int] = pkgutil.resolve_name(invocation.function_path)
    expected_errors = (SettingsError, StorageError, OSError)
    with diagnose_corruption(context.settings.library, expected_errors):
        exit_status = command(context, **invocation.arguments)
    sys.stdout.flush()
    return exit_status


def _translate_errors(function: Callable[[], int]) -> int:
    try:
        return function()
    except SettingsError as error:
        logger.error("%s", error)
        return EXIT_USAGE_ERROR
    except StorageError as error:
        logger.error("%s", error)
        return EXIT_FAILURE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `earmark list | head`
        # Redirect stdout, or flushing it at exit would raise the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE

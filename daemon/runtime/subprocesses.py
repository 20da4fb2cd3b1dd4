"""Child processes. Unlike a thread, a child can be killed when it hangs, and its memory and crashes end with it."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

BACKGROUND_NICENESS = 10  # live recognition takes priority over indexing and integrity checks


@asynccontextmanager
async def spawn_module(module_name: str, *args: str) -> AsyncIterator[Process]:
    """Run a Python module with pipes for stdin and stdout. Kill and reap it on exit from the context.

    Its stderr is discarded, because ALSA floods it. It has its own session, so the terminal's Ctrl-C does not reach it.

    Raises:
        OSError: The process cannot be started.
    """
    command = _build_command(module_name, *args)
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
    )
    try:
        yield process
    finally:
        await _kill_and_reap(process)


async def run_cli_command(
    name: str,
    library_directory: Path,
    *args: str,
    quiet: bool = False,
    pass_fds: Sequence[int] = (),
    environment: Mapping[str, str] | None = None,
) -> bool:
    """Run `earmark NAME` at low priority and without the settings file. Return whether its exit status was 0.

    Its stderr goes to the daemon's log, and so does its stdout unless `quiet` is set.
    It is killed on cancellation, and when this process dies.

    Args:
        environment: Additional variables, for the settings that have no flag.

    Raises:
        OSError: The process cannot be started.
    """
    command = _build_command("earmark", name, f"--library={library_directory}", f"--config={os.devnull}", *args)
    launcher = _build_command("earmark.daemon.runtime.process_attributes", str(os.getpid()))
    # `nice` applies before the command forks, which a `setpriority` call after the spawn could not guarantee.
    niceness_increment = max(0, BACKGROUND_NICENESS - os.nice(0))
    process = await asyncio.create_subprocess_exec(
        "nice",
        "-n",
        str(niceness_increment),
        *launcher,
        *command,
        stdin=DEVNULL,
        stdout=DEVNULL if quiet else sys.stderr,
        pass_fds=pass_fds,
        env={**os.environ, **(environment or {})},
    )
    try:
        return await process.wait() == 0
    finally:
        await _kill_and_reap(process)


def _build_command(module_name: str, *args: str) -> tuple[str, ...]:
    # -P keeps the working directory out of sys.path.
    return sys.executable, "-P", "-m", module_name, *args


async def _kill_and_reap(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()  # `wait` would not return while unread output holds the pipe open
    if process.stdin:
        process.stdin.close()

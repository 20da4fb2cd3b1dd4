import select
import signal
import subprocess
import sys

from earmark.daemon.runtime.subprocesses import run_cli_command, spawn_module
from tests.support.servers import WAIT_TIMEOUT_S


async def test_spawn_module_kills_and_reaps_a_child_with_unread_output(tmp_path, monkeypatch):
    (tmp_path / "endless.py").write_text("import sys\nwhile True: print(sys.argv[1] * 1000, flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    async with spawn_module("endless", "x") as process:
        assert await process.stdout.readexactly(3) == b"xxx"

    assert process.returncode == -signal.SIGKILL


async def test_run_cli_command_returns_whether_the_command_succeeded(empty_library):
    assert await run_cli_command("list", empty_library.directory, quiet=True)
    assert not await run_cli_command("list", empty_library.directory, "--no-such-option", quiet=True)


def test_run_cli_command_ends_with_its_killed_parent(empty_library, tmp_path):
    script = """
import asyncio, sys
from earmark.daemon.runtime.subprocesses import run_cli_command
asyncio.run(run_cli_command("add", *sys.argv[1:]))
"""
    command = [sys.executable, "-c", script, empty_library.directory, tmp_path]
    with empty_library.acquire_writer_lock(), subprocess.Popen(command, stderr=subprocess.PIPE) as parent:
        try:
            assert b"Waiting" in parent.stderr.readline()
        finally:
            parent.kill()

        # The command inherits the pipe, so its end of file shows that every descendant has exited.
        assert select.select([parent.stderr], [], [], WAIT_TIMEOUT_S)[0]
        assert parent.stderr.read() == b""

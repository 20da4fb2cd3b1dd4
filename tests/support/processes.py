"""Earmark in separate processes, for tests that stop it, kill it or limit its resources."""

import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from earmark.cli.main import main, run_cli
from tests.support.servers import WAIT_TIMEOUT_S, wait_until_blocking

UNCAUGHT_EXCEPTION_STATUS = 99  # of a `ForkedCommand`; Earmark never returns it


class CapturedOutput:
    """The standard output and error of a process, readable while it runs."""

    def __init__(self):
        self.stdout_file = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.stderr_file = tempfile.TemporaryFile("a+")  # noqa: SIM115

    @property
    def json_objects(self):
        complete_lines = self.stdout.split("\n")[:-1]
        return [json.loads(line) for line in complete_lines]

    @property
    def stdout(self):
        return _read_file(self.stdout_file)

    @property
    def stderr(self):
        return _read_file(self.stderr_file)


class CommandProcess(CapturedOutput):
    """An `earmark` command in a new session. `process` is the supervisor, whose only child runs the command."""

    def __init__(self, *arguments, command_prefix=(), **popen_options):
        """Start the command. `command_prefix` is a wrapper such as `nsenter`, with its arguments."""
        super().__init__()
        command = [str(word) for word in (*command_prefix, sys.executable, "-m", "earmark", *arguments)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": self.stdout_file, "stderr": self.stderr_file}
        self.process = subprocess.Popen(command, start_new_session=True, **(streams | popen_options))

    @property
    def command_pid(self):
        """The supervisor's child. Reading this waits for the fork."""
        wait_until_blocking(lambda: get_child_pids(self.process.pid))
        return get_child_pids(self.process.pid)[0]

    @property
    def child_pids(self):
        """The processes that the command has started, such as the capture process."""
        return get_child_pids(self.command_pid)

    def wait(self):
        """Wait for the exit, and return its status."""
        return self.process.wait(WAIT_TIMEOUT_S)

    def terminate(self):
        """Send SIGTERM, assert a normal exit, and return the seconds that it took."""
        start_time_s = time.monotonic()
        self.process.terminate()
        assert self.wait() in (0, -signal.SIGTERM), self.stderr
        return time.monotonic() - start_time_s

    def kill(self):
        self.process.kill()
        self.process.wait()


class DaemonProcess(CommandProcess):
    """`earmark listen --json` for the room "kitchen"."""

    def __init__(self, *arguments, **options):
        super().__init__("listen", "--json", "--room", "kitchen", *arguments, **options)

    @property
    def track_events(self):
        """The `started`, `moved` and `stopped` events so far."""
        return [event for event in self.json_objects if "track" in event]


class ForkedCommand(CapturedOutput):
    """A `--json` command in a fork of this process, which spares it the import time.

    No library may be open in this process, because an LMDB environment must not be used across a fork.
    """

    def __init__(self, *arguments, supervised=False):
        """Start the command. If `supervised`, `pid` is a supervisor that reports a crash, as in the real command."""
        super().__init__()
        self._exit_status = None
        self.pid = os.fork()
        if self.pid == 0:
            self._run_in_child([*map(str, arguments), "--json"], supervised)

    def wait(self):
        """Wait for the exit, and return its status or the negated signal number. Kill the process on a timeout."""
        try:
            wait_until_blocking(self._has_exited)
        finally:
            if self._exit_status is None:
                os.kill(self.pid, signal.SIGKILL)
        return self._exit_status

    def _has_exited(self):
        exited_pid, wait_status = os.waitpid(self.pid, os.WNOHANG)
        if exited_pid:
            self._exit_status = os.waitstatus_to_exitcode(wait_status)
        return bool(exited_pid)

    def _run_in_child(self, arguments, supervised):
        exit_status = UNCAUGHT_EXCEPTION_STATUS
        try:
            faulthandler.disable()  # pytest's would write to the terminal
            sys.stdout = self.stdout_file
            sys.stderr = self.stderr_file
            os.dup2(self.stderr_file.fileno(), 2)
            sys.argv = ["earmark", *arguments]
            exit_status = main() if supervised else run_cli(arguments)
        except SystemExit as exit_request:  # in the supervisor's child
            exit_status = exit_request.code
        except BaseException:
            traceback.print_exc()
        finally:
            try:
                sys.stderr.flush()
            finally:
                os._exit(exit_status)  # never return into the copy of pytest


def get_child_pids(pid):
    """Return the children of all threads of process `pid`."""
    child_pids = []
    for children_path in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            child_pids += map(int, children_path.read_text().split())
        except (FileNotFoundError, ProcessLookupError):  # the thread has just ended
            continue
    return child_pids


def _read_file(file):
    """Read all of `file` without moving the offset that it shares with the writing process."""
    descriptor = file.fileno()
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

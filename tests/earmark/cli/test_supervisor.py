"""The supervisor, around small child functions in real processes."""

import os
import pty
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack

import pytest

TIMEOUT_S = 60
CRASH_EXIT_STATUS = 77
SCRIPT_TEMPLATE = """
import ctypes, fcntl, os, resource, signal, sys, termios
from earmark.cli.supervisor import run_supervised

def run_child():
{child_body}

def report_crash(crash_signal):
    print(crash_signal.name, flush=True)
    return {crash_exit_status}

{setup}
sys.exit(run_supervised(run_child, report_crash))
"""
BLOCK_ON_STDIN = "print('ready', flush=True); sys.stdin.read(); return 0"


@pytest.fixture
def start_supervisor():
    with ExitStack() as stack:

        def start_process(child_body, *, setup="", stdin=subprocess.PIPE):
            script = SCRIPT_TEMPLATE.format(
                child_body=textwrap.indent(textwrap.dedent(child_body), "    "),
                crash_exit_status=CRASH_EXIT_STATUS,
                setup=setup,
            )
            process = subprocess.Popen(
                [sys.executable, "-c", script],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.mark.parametrize("setup", ["", "signal.signal(signal.SIGCHLD, signal.SIG_IGN)"])
def test_child_inherits_stdio_and_sets_exit_status(start_supervisor, setup):
    process = start_supervisor("print(sys.stdin.read().upper()); return 3", setup=setup)

    assert process.communicate("piped", TIMEOUT_S) == ("PIPED\n", "")
    assert process.returncode == 3


def test_child_cannot_dump_core(start_supervisor):
    process = start_supervisor("""
        PR_GET_DUMPABLE = 3
        print(ctypes.CDLL(None).prctl(PR_GET_DUMPABLE), resource.getrlimit(resource.RLIMIT_CORE))
        return 0
    """)

    assert process.communicate(timeout=TIMEOUT_S)[0] == "0 (0, 0)\n"


def test_crash_is_reported_with_stack_dump(start_supervisor):
    process = start_supervisor("ctypes.string_at(0)")

    stdout, stderr = process.communicate(timeout=TIMEOUT_S)

    assert (process.returncode, stdout) == (CRASH_EXIT_STATUS, "SIGSEGV\n")
    assert "in run_child" in stderr


def test_watchdog_abort_dumps_stack_of_child(start_supervisor):
    process = start_supervisor(BLOCK_ON_STDIN)
    process.stdout.readline()

    process.send_signal(signal.SIGABRT)

    assert process.wait(TIMEOUT_S) == CRASH_EXIT_STATUS
    assert "in run_child" in process.stderr.read()


@pytest.mark.parametrize("sent_signal", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM], ids=lambda sent: sent.name)
def test_signal_is_forwarded_to_child(start_supervisor, sent_signal):
    process = start_supervisor(f"""
        signal.pthread_sigmask(signal.SIG_BLOCK, [{sent_signal.value}])
        print("ready", flush=True)
        return signal.sigwait([{sent_signal.value}]) + 100
    """)
    process.stdout.readline()

    process.send_signal(sent_signal)

    assert process.wait(TIMEOUT_S) == sent_signal + 100


@pytest.mark.parametrize("fatal_signal", [signal.SIGTERM, signal.SIGKILL], ids=lambda fatal: fatal.name)
def test_supervisor_dies_of_same_signal_as_child(start_supervisor, fatal_signal):
    process = start_supervisor(f"signal.raise_signal({fatal_signal.value})")

    assert process.wait(TIMEOUT_S) == -fatal_signal


def test_child_dies_with_killed_supervisor(start_supervisor):
    process = start_supervisor(f"print('ready', flush=True); signal.alarm({2 * TIMEOUT_S}); signal.pause()")
    process.stdout.readline()

    process.kill()

    # The pipes reach their end only once the child has exited too.
    assert process.communicate(timeout=TIMEOUT_S) == ("", "")


def test_stopped_and_continued_child_is_still_awaited(start_supervisor):
    process = start_supervisor(BLOCK_ON_STDIN)
    process.stdout.readline()

    os.killpg(process.pid, signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    os.killpg(process.pid, signal.SIGCONT)

    assert process.communicate(timeout=TIMEOUT_S) == ("", "")
    assert process.returncode == 0


def test_ctrl_c_in_terminal_reaches_child_once(start_supervisor):
    master_descriptor, terminal_descriptor = pty.openpty()
    child_body = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        print("ready", flush=True)
        while True:
            print(signal.sigwait([signal.SIGINT, signal.SIGTERM]).name, flush=True)
    """
    process = start_supervisor(child_body, setup="fcntl.ioctl(0, termios.TIOCSCTTY, 0)", stdin=terminal_descriptor)
    os.close(terminal_descriptor)
    with open(master_descriptor, "wb", buffering=0) as terminal:
        process.stdout.readline()
        # Stop the supervisor meanwhile, so that a forwarded SIGINT could not coalesce with the terminal's.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        terminal.write(b"\x03")
        assert process.stdout.readline() == "SIGINT\n"

        process.send_signal(signal.SIGTERM)  # pending signals are handled in ascending order, so this comes last
        process.send_signal(signal.SIGCONT)

        assert process.stdout.readline() == "SIGTERM\n"

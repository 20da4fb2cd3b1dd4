"""A minimal parent process that outlives a crash of the command, and is otherwise transparent.

The library is memory-mapped, so its corruption can kill a process with SIGBUS or SIGSEGV. No Python code can safely run
in a handler of those signals, but the parent can report them.
"""

import faulthandler
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from earmark.daemon.runtime.process_attributes import PR_SET_DUMPABLE, bind_to_parent, set_process_attribute

SI_KERNEL = 0x80  # the si_code of a signal that a terminal generates; see sigaction(2)

CRASH_SIGNALS = frozenset({signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV})
KEYBOARD_SIGNALS = frozenset({signal.SIGINT, signal.SIGQUIT})
# systemd's watchdog sends SIGABRT, so forwarding it logs the stacks of a daemon that hangs.
FORWARDED_SIGNALS = (
    CRASH_SIGNALS | KEYBOARD_SIGNALS | {signal.SIGALRM, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
)


def run_supervised(function: Callable[[], int], report_crash: Callable[[signal.Signals], int]) -> int:
    """Run `function` in a child process without core dumps, and return its exit status.

    If the child is killed by a signal that is no crash, this process is killed by the same signal.

    Args:
        function: Returns the exit status of the child.
        report_crash: Called in this process if the child dies of one of `CRASH_SIGNALS`. Returns the exit status.
    """
    _disable_core_dumps()

    def run_with_stack_dumps() -> int:
        if sys.stderr is not None:  # None if the descriptor was closed
            faulthandler.enable()
        return function()

    exit_code = run_in_child_process(run_with_stack_dumps)
    if exit_code >= 0:
        return exit_code
    signal_number = -exit_code
    if signal_number in CRASH_SIGNALS:
        return report_crash(signal.Signals(signal_number))
    with suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    return 128 + signal_number  # PID 1 of a container is not killed by its own signals


def run_in_child_process(function: Callable[[], int]) -> int:
    """Fork, run `function` in the child, and forward signals to the child until it exits.

    The caller must have no other threads. In the child this function never returns: it raises `SystemExit` or the
    exception of `function`, so the interpreter shuts down as usual. The kernel kills the child if this process dies.

    Returns:
        The result of `function`, or the negated number of the signal that killed the child.
    """
    parent_pid = os.getpid()
    awaited_signals = FORWARDED_SIGNALS | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an inherited SIG_IGN would discard the exit status
    # Block before the fork, so that a signal that arrives in between stays pending.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited_signals)
    try:
        if child_pid := os.fork():
            return _wait_for_child(child_pid, awaited_signals)
        bind_to_parent(parent_pid)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    raise SystemExit(function())


def _wait_for_child(child_pid: int, awaited_signals: frozenset[signal.Signals]) -> int:
    while True:
        received = signal.sigwaitinfo(awaited_signals)
        if received.si_signo == signal.SIGCHLD:
            exited_pid, wait_status = os.waitpid(child_pid, os.WNOHANG)
            if exited_pid:  # otherwise the child only stopped or continued
                return os.waitstatus_to_exitcode(wait_status)
        # The terminal sends Ctrl-C to the whole foreground process group, so the child has it already.
        elif not (received.si_signo in KEYBOARD_SIGNALS and received.si_code == SI_KERNEL):
            os.kill(child_pid, received.si_signo)


def _disable_core_dumps() -> None:
    """Prevent core dumps, which would write the room's audio to the disk."""
    # The attribute also covers a core_pattern that pipes to a program. Only the limit survives an exec, as of the
    # capture process.
    set_process_attribute(PR_SET_DUMPABLE, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

"""The attributes of prctl(2). Run as a module with `PARENT_PID PROGRAM ARGUMENT...`, it binds a program to its parent.

`preexec_fn` cannot do that, because it may deadlock in a parent that has threads.
"""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4


def set_process_attribute(option: int, value: int) -> None:
    """Call prctl(2) with one argument, or raise `OSError`."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(option, ctypes.c_ulong(value)) != 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"prctl(option={option}, value={value}) failed: {os.strerror(error_number)}")


def bind_to_parent(parent_pid: int) -> None:
    """Have the kernel kill this process, even after an exec, when the thread of `parent_pid` that started it ends."""
    set_process_attribute(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:  # the parent died before the attribute was set
        signal.raise_signal(signal.SIGKILL)


if __name__ == "__main__":
    bind_to_parent(int(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])

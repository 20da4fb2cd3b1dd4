"""POSIX signals. SIGINT and SIGTERM end the process in time even if a device, a mount, a broker or a pipe hangs."""

import asyncio
import atexit
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Within the documented 2 s. A forced exit loses nothing that a power failure would not lose.
FORCED_EXIT_TIMEOUT_S = 1.6


@contextmanager
def handle_termination_signals(*, forced_exit_timeout_s: float = FORCED_EXIT_TIMEOUT_S) -> Iterator[asyncio.Event]:
    """Yield an event that SIGINT or SIGTERM sets. `forced_exit_timeout_s` after it, the process exits with status 0.

    A thread reads the signals from the wakeup file descriptor, because the event loop itself may be what hangs.
    """
    terminated = asyncio.Event()
    loop = asyncio.get_running_loop()
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)

    def enforce_exit_timeout() -> None:
        with open(read_descriptor, "rb", buffering=0) as pipe:
            while signal_number := pipe.read(1):
                if signal_number[0] in TERMINATION_SIGNALS:
                    # Skip interpreter finalization: it is slow with numba loaded, and would stop this thread first.
                    atexit.register(os._exit, 0)
                    with suppress(RuntimeError):  # the event loop is closed
                        loop.call_soon_threadsafe(terminated.set)
                    time.sleep(forced_exit_timeout_s)
                    os._exit(0)

    threading.Thread(target=enforce_exit_timeout, name="signals", daemon=True).start()
    previous_descriptor = signal.set_wakeup_fd(write_descriptor)
    # Python writes to the wakeup file descriptor only for signals that have a Python handler.
    previous_handlers = {number: signal.signal(number, lambda *_: None) for number in TERMINATION_SIGNALS}
    try:
        yield terminated
    finally:
        signal.set_wakeup_fd(previous_descriptor)
        os.close(write_descriptor)
        if not terminated.is_set():  # otherwise a second signal must not interrupt the exit
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)


def install_reload_handler() -> asyncio.Event:
    """Return an event that SIGHUP sets, unless stdin is a terminal: there SIGHUP means that the terminal closed."""
    reload_requested = asyncio.Event()
    loop = asyncio.get_running_loop()

    def request_reload(*_: object) -> None:
        with suppress(RuntimeError):  # the event loop is closed
            loop.call_soon_threadsafe(reload_requested.set)

    if not os.isatty(0):
        # `loop.add_signal_handler` would take over the wakeup file descriptor.
        signal.signal(signal.SIGHUP, request_reload)
    return reload_requested

import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, os, signal, time
from earmark.daemon.runtime.signals import handle_termination_signals, install_reload_handler

async def main():
    with handle_termination_signals(forced_exit_timeout_s={timeout_s}) as terminated:
        reload_requested = install_reload_handler()
        os.kill(os.getpid(), signal.{signal_name})
        {statement}
        print(terminated.is_set(), reload_requested.is_set(), flush=True)

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("signal_name", "statement", "timeout_s", "expected_output"),
    [
        ("SIGTERM", "await terminated.wait()", 3600, "True False\n"),
        ("SIGINT", "await terminated.wait()", 3600, "True False\n"),
        ("SIGHUP", "await reload_requested.wait()", 3600, "False True\n"),
        pytest.param("SIGTERM", "time.sleep(3600)", 0.01, "", id="blocked event loop"),
    ],
)
def test_signal_sets_its_event_or_forces_the_exit(signal_name, statement, timeout_s, expected_output):
    script = SCRIPT.format(signal_name=signal_name, statement=statement, timeout_s=timeout_s)

    result = subprocess.run(
        [sys.executable, "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )

    assert (result.returncode, result.stdout, result.stderr) == (0, expected_output, "")

"""The timeout of a read from a live source."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from earmark.daemon.state.device import DeviceError, DeviceErrorCode

TIMEOUT_TICK_S = 1.0


@asynccontextmanager
async def enforce_read_timeout(timeout_s: float, subject: str) -> AsyncIterator[None]:
    """Cancel the context after `timeout_s`, and raise a `DeviceError` whose message begins with `subject`.

    The timeout is counted in ticks, not read from a clock, so that any time spent in SIGSTOP counts as one tick.
    """
    loop = asyncio.get_running_loop()
    tick_s = min(TIMEOUT_TICK_S, timeout_s)
    timer: asyncio.TimerHandle

    def count_tick(remaining_s: float) -> None:
        nonlocal timer
        if remaining_s > 0:
            timer = loop.call_later(tick_s, count_tick, remaining_s - tick_s)
        else:
            timeout.reschedule(loop.time())

    timer = loop.call_later(tick_s, count_tick, timeout_s - tick_s)
    try:
        async with asyncio.timeout(None) as timeout:
            yield
    except TimeoutError:
        raise DeviceError(DeviceErrorCode.TIMEOUT, f"{subject} delivered no audio for {timeout_s:g} s") from None
    finally:
        timer.cancel()

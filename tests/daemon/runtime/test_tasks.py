import asyncio
import threading

import pytest

from earmark.daemon.runtime.tasks import WorkerThread, run_in_daemon_thread, wait_first


async def test_wait_first_cancels_the_others_and_waits_for_their_cleanup():
    steps = []

    async def wait_forever():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            steps.append("cleaned up")

    await wait_first(wait_forever(), asyncio.sleep(0))

    assert steps == ["cleaned up"]


async def test_wait_first_raises_the_error_of_an_awaitable():
    with pytest.raises(ValueError, match="invalid literal"):
        await wait_first(asyncio.Event().wait(), run_in_daemon_thread(int, "text"))


async def test_run_in_daemon_thread_returns_the_result_from_a_daemon_thread():
    thread = await run_in_daemon_thread(threading.current_thread)

    assert thread.daemon
    assert thread is not threading.current_thread()


async def test_worker_thread_executes_calls_in_order_and_skips_cancelled_ones():
    worker = WorkerThread("test")
    released = threading.Event()
    values = []
    blocking_call = asyncio.create_task(worker.call(released.wait))
    calls = [asyncio.create_task(worker.call(values.append, value)) for value in range(3)]
    await asyncio.sleep(0)

    calls[1].cancel()
    released.set()
    await worker.close()

    assert await blocking_call
    assert values == [0, 2]


async def test_worker_thread_survives_errors_and_restarts_after_close():
    worker = WorkerThread("test")
    first_thread = await worker.call(threading.current_thread)
    with pytest.raises(ValueError, match="invalid literal"):
        await worker.call(int, "text")
    assert await worker.call(threading.current_thread) is first_thread

    await worker.close()
    await run_in_daemon_thread(first_thread.join)

    assert await worker.call(threading.current_thread) is not first_thread
    await worker.close()

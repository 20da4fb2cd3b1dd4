"""Concurrency helpers: waiting for the first of several awaitables, and blocking calls on daemon threads.

Python joins an executor's threads at exit, so one that is blocked on a stalled pipe or a hung mount would keep the
process alive. Daemon threads are abandoned instead.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TypeVar, TypeVarTuple

ResultT = TypeVar("ResultT")
ArgumentsT = TypeVarTuple("ArgumentsT")


async def wait_first(*awaitables: Awaitable[object]) -> None:
    """Wait until one of `awaitables` completes, then cancel the others and wait for their cleanup.

    Raises:
        Exception: That of the first awaitable, in argument order, that raised one.
    """
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result


async def run_in_daemon_thread(function: Callable[[*ArgumentsT], ResultT], *args: *ArgumentsT) -> ResultT:
    """Return `function(*args)`, called on a new daemon thread. Cancellation abandons a call that has begun."""
    future: asyncio.Future[ResultT] = asyncio.get_running_loop().create_future()
    threading.Thread(target=_execute_call, args=(future, function, args), daemon=True).start()
    return await future


class WorkerThread:
    """One daemon thread that executes calls in order. The first call starts it, also after `close`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: SimpleQueue[Callable[[], None] | None] | None = None  # None in the queue ends the thread

    async def call(self, function: Callable[[*ArgumentsT], ResultT], *args: *ArgumentsT) -> ResultT:
        """Return `function(*args)`. Cancellation skips a queued call, but does not interrupt a running one."""
        if self._jobs is None:
            self._jobs = SimpleQueue()
            threading.Thread(target=_execute_jobs, args=(self._jobs,), name=self._name, daemon=True).start()
        future: asyncio.Future[ResultT] = asyncio.get_running_loop().create_future()
        self._jobs.put(partial(_execute_call, future, function, args))
        return await future

    async def close(self) -> None:
        """Wait for the calls made so far, and end the thread."""
        jobs = self._jobs
        if jobs is None:
            return
        try:
            await self.call(lambda: None)
        finally:
            self._jobs = None
            jobs.put(None)


def _execute_jobs(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # an idle thread must not keep the last call's arguments and result alive


def _execute_call(
    future: asyncio.Future[ResultT], function: Callable[[*ArgumentsT], ResultT], args: tuple[*ArgumentsT]
) -> None:
    """Call `function` on the current thread, and resolve `future` on its event loop."""
    if future.cancelled():
        return
    resolve: Callable[[], None]
    try:
        resolve = partial(future.set_result, function(*args))
    except Exception as error:
        resolve = partial(future.set_exception, error)

    def resolve_unless_cancelled() -> None:
        if not future.cancelled():
            resolve()

    with suppress(RuntimeError):  # the event loop is closed
        future.get_loop().call_soon_threadsafe(resolve_unless_cancelled)

"""A pool of forked processes for work that may crash or hang, such as decoding. A failure costs only its own task.

`multiprocessing.Pool` and `ProcessPoolExecutor` cannot tell which task killed a worker, and have no heartbeat. The
workers are forked, not spawned, for two reasons: they share the loaded kernels, which would take 150 MB in each new
interpreter, and spawning would run the caller's script again unless it has a `__main__` guard. The pool starts no
threads, because a fork can deadlock on a lock that another thread holds.
"""

import faulthandler
import gc
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Generic, NamedTuple, NoReturn, Self, TypeVar

from earmark.index.allocator import configure_allocator

Task = TypeVar("Task")
Result = TypeVar("Result")

Heartbeat = Callable[[], None]
"""To be called by a task whenever it has made progress."""

HEARTBEAT_TIMEOUT_S = 60.0  # a sleeping network disk takes about a quarter of this to spin up
HEARTBEAT_INTERVAL_S = 0.25  # the minimum between heartbeats, and the maximum between timeout checks

# The results of later tasks wait in memory for earlier ones. This bounds them, yet keeps the other workers busy during
# one long task.
MAX_OUTSTANDING_TASKS_PER_WORKER = 16

_FIRST_NON_STANDARD_DESCRIPTOR = 3


class WorkerError(Exception):
    """A worker crashed or timed out. The message continues a sentence about it, as in "crashed (SIGSEGV)"."""


class _Job(NamedTuple, Generic[Task, Result]):
    task: Task
    future: Future[Result]


class _Reply(NamedTuple, Generic[Result]):
    """Ends a task, with its result unless it raised `error`. The only other message is None: a heartbeat."""

    result: Result
    error: Exception | None


class WorkerPool(Generic[Task, Result]):
    """Runs `function(task, heartbeat)` in up to `worker_count` processes, which start on demand.

    Tasks, results and exceptions must be picklable; `function` need not be.

    Args:
        heartbeat_timeout_s: A worker that neither calls `heartbeat` nor returns for this long is killed.
    """

    def __init__(
        self,
        function: Callable[[Task, Heartbeat], Result],
        worker_count: int,
        *,
        heartbeat_timeout_s: float = HEARTBEAT_TIMEOUT_S,
    ) -> None:
        if worker_count < 1:
            raise ValueError(f"worker_count={worker_count} must be at least 1")
        self._function = function
        self._worker_count = worker_count
        self._heartbeat_timeout_s = heartbeat_timeout_s
        self._workers: list[_Worker[Task, Result]] = []
        self._backlog: deque[_Job[Task, Result]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill all workers, abandoning their tasks."""
        while self._workers:
            self._workers.pop().kill_process()

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Future[Result]]]:
        """Yield each task with its completed future, in the order of `tasks`, which is consumed lazily.

        The future holds the result, the exception that `function` raised, or a `WorkerError`.
        """
        remaining_tasks = iter(tasks)
        outstanding: deque[_Job[Task, Result]] = deque()
        max_outstanding_count = MAX_OUTSTANDING_TASKS_PER_WORKER * self._worker_count
        while True:
            for task in islice(remaining_tasks, max_outstanding_count - len(outstanding)):
                outstanding.append(_Job(task, Future()))
                self._backlog.append(outstanding[-1])
                self._dispatch_jobs()
            if not outstanding:
                return
            job = outstanding.popleft()
            self._poll_workers(timeout_s=0)
            while not job.future.done():
                self._poll_workers(timeout_s=HEARTBEAT_INTERVAL_S)
            yield job.task, job.future

    def _dispatch_jobs(self) -> None:
        while self._backlog and (worker := self._select_worker()):
            worker.send_job(self._backlog.popleft())

    def _select_worker(self) -> "_Worker[Task, Result] | None":
        """Return the worker for the next job, starting one if needed, or None if the job should wait."""
        least_busy = min(self._workers, key=lambda worker: len(worker.jobs), default=None)
        if least_busy and not least_busy.jobs:
            return least_busy
        if len(self._workers) < self._worker_count:
            self._workers.append(_Worker(self._function))
            return self._workers[-1]
        # A second job keeps a worker busy while the caller handles results and the pool is not polled. The last jobs
        # go to whichever worker is idle first, so that none of them waits behind a long one.
        if least_busy and len(least_busy.jobs) == 1 and len(self._backlog) > self._worker_count:
            return least_busy
        return None

    def _poll_workers(self, timeout_s: float) -> None:
        """Receive at most one message from each busy worker, remove those that failed, and dispatch more jobs."""
        busy_workers = [worker for worker in self._workers if worker.jobs]
        start_time_s = time.monotonic()
        ready_connections = wait([worker.connection for worker in busy_workers], timeout_s)
        # The cap excludes any time for which this process was suspended, during which the clock runs on.
        waited_s = min(time.monotonic() - start_time_s, timeout_s)
        for worker in busy_workers:
            try:
                if worker.connection in ready_connections:
                    worker.receive_message()
                else:
                    worker.silent_time_s += waited_s
            except (EOFError, OSError):
                self._remove_worker(worker, f"crashed ({_describe_exit_code(worker.kill_process())})")
            else:
                if worker.silent_time_s >= self._heartbeat_timeout_s:
                    worker.kill_process()
                    self._remove_worker(worker, f"hung for {self._heartbeat_timeout_s:g} s")
        self._dispatch_jobs()

    def _remove_worker(self, worker: "_Worker[Task, Result]", cause: str) -> None:
        """Fail the job that a dead worker was running, and return the one that it had not begun to the backlog."""
        self._workers.remove(worker)
        worker.jobs.popleft().future.set_exception(WorkerError(cause))
        self._backlog.extendleft(reversed(worker.jobs))


class _Worker(Generic[Task, Result]):
    """The parent's handle of one worker process."""

    def __init__(self, function: Callable[[Task, Heartbeat], Result]) -> None:
        self.jobs: deque[_Job[Task, Result]] = deque()  # sent and not yet answered; the first is running
        self.silent_time_s = 0.0
        context = multiprocessing.get_context("fork")
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(target=_run_worker, args=(function, child_connection), daemon=True)
        with child_connection, _allow_child_processes():
            self._process.start()

    def send_job(self, job: _Job[Task, Result]) -> None:
        self.jobs.append(job)
        with suppress(OSError):  # if the process has died, the next poll finds its connection closed
            self.connection.send(job.task)

    def receive_message(self) -> None:
        reply: _Reply[Result] | None = self.connection.recv()
        self.silent_time_s = 0.0
        if reply is None:
            return
        future = self.jobs.popleft().future
        if reply.error is None:
            future.set_result(reply.result)
        else:
            future.set_exception(reply.error)

    def kill_process(self) -> int:
        """Kill and reap the process, and return its exit code, which is negative for a signal."""
        self._process.kill()
        self._process.join()
        self.connection.close()
        return self._process.exitcode or 0


def _describe_exit_code(exit_code: int) -> str:
    return signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"


@contextmanager
def _allow_child_processes() -> Iterator[None]:
    """Let a daemonic process, such as a `multiprocessing.Pool` worker that calls `add`, start workers.

    `multiprocessing` forbids that to prevent orphans, but these workers exit when their connection closes.
    """
    current_process = multiprocessing.current_process()
    is_daemon = current_process.daemon
    current_process.daemon = False
    try:
        yield
    finally:
        current_process.daemon = is_daemon


def _run_worker(function: Callable[[Task, Heartbeat], Result], connection: Connection) -> NoReturn:
    """Run tasks until the worker is killed, or until the parent dies and `connection` raises an error."""
    next_heartbeat_s = 0.0

    def send_heartbeat() -> None:
        nonlocal next_heartbeat_s
        if time.monotonic() >= next_heartbeat_s:
            next_heartbeat_s = time.monotonic() + HEARTBEAT_INTERVAL_S
            connection.send(None)

    try:
        _detach_from_parent(connection.fileno())
        configure_allocator()
        while True:
            task = connection.recv()
            try:
                connection.send(_Reply(function(task, send_heartbeat), None))
            except Exception as error:
                connection.send(_Reply(None, error))
    finally:
        os._exit(1)  # skips the traceback, and the flushing of streams that belong to the parent


def _detach_from_parent(connection_descriptor: int) -> None:
    """Drop the inherited state: the parent's locks must end with it, and its objects must not be finalized twice."""
    gc.freeze()
    faulthandler.disable()  # the parent reports a crash, with the task that caused it
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and the parent handles it
    os.closerange(_FIRST_NON_STANDARD_DESCRIPTOR, connection_descriptor)
    os.closerange(connection_descriptor + 1, os.sysconf("SC_OPEN_MAX"))

import fcntl
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time

import pytest

from earmark.index.ingest.worker_pool import MAX_OUTSTANDING_TASKS_PER_WORKER, WorkerError, WorkerPool


def compute_square(number, heartbeat):
    return number * number


def run_all(function, tasks, worker_count=2, **options):
    """Return the result or exception of each task."""
    with WorkerPool(function, worker_count, **options) as pool:
        return [future.exception() or future.result() for _, future in pool.run_tasks(tasks)]


def test_run_tasks_yields_results_in_task_order():
    def sleep_and_echo(delay_s, heartbeat):
        time.sleep(delay_s)
        return delay_s

    delays_s = [0.1, 0, 0.02, 0, 0, 0, 0]
    assert run_all(sleep_and_echo, delays_s) == delays_s


def test_run_tasks_uses_all_workers_and_no_threads():
    thread_count = threading.active_count()
    with WorkerPool(lambda task, heartbeat: os.getpid(), worker_count=3) as pool:
        worker_pids = {future.result() for _, future in pool.run_tasks(range(20))}
        assert threading.active_count() <= thread_count

    assert len(worker_pids - {os.getpid()}) == 3


def test_run_tasks_bounds_outstanding_tasks():
    tasks = itertools.count()
    with WorkerPool(compute_square, worker_count=2) as pool:
        next(pool.run_tasks(tasks))

    assert next(tasks) == 2 * MAX_OUTSTANDING_TASKS_PER_WORKER


def test_run_tasks_transfers_results_larger_than_socket_buffer():
    results = run_all(lambda size_bytes, heartbeat: bytes(size_bytes), [4 << 20] * 6)
    assert [len(result) for result in results] == [4 << 20] * 6


@pytest.mark.parametrize(
    ("inject_fault", "expected_error"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), WorkerError("crashed (SIGKILL)")),
        (lambda: os._exit(3), WorkerError("crashed (exit status 3)")),
        (signal.pause, WorkerError("hung for 1 s")),
        (lambda: 1 / 0, ZeroDivisionError("division by zero")),
    ],
    ids=["signal", "exit", "hang", "exception"],
)
def test_failure_costs_only_running_task_and_not_queued_ones(inject_fault, expected_error):
    def fail_at_first_task(number, heartbeat):
        return number or inject_fault()

    error, *results = run_all(fail_at_first_task, range(6), worker_count=1, heartbeat_timeout_s=1)

    assert repr(error) == repr(expected_error)
    assert results == [1, 2, 3, 4, 5]


def test_heartbeats_extend_timeout_only_for_their_worker():
    def run_for_2_s(sends_heartbeats, heartbeat):
        for _ in range(40):
            time.sleep(0.05)
            if sends_heartbeats:
                heartbeat()
        return "finished"

    results = run_all(run_for_2_s, [True, False], heartbeat_timeout_s=1)

    assert [str(result) for result in results] == ["finished", "hung for 1 s"]


def test_worker_does_not_keep_lock_of_parent(tmp_path):
    with WorkerPool(compute_square, worker_count=1) as pool:
        with (tmp_path / "lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            list(pool.run_tasks([1]))

        with (tmp_path / "lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_pool_runs_inside_daemonic_process():
    def exit_with_square():
        sys.exit(*run_all(compute_square, [3]))

    process = multiprocessing.get_context("fork").Process(target=exit_with_square, daemon=True)
    process.start()
    process.join()

    assert process.exitcode == 9


def test_pool_rejects_worker_count_of_zero():
    with pytest.raises(ValueError, match="worker_count=0"):
        WorkerPool(compute_square, worker_count=0)

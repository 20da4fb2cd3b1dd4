"""Measurement of the wall time, CPU time and memory of child processes."""

import ctypes
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

EARMARK_COMMAND = (sys.executable, "-m", "earmark")
# The same commands in one process. `earmark` itself runs a command in a child of a supervisor process.
UNSUPERVISED_EARMARK_COMMAND = (
    sys.executable,
    "-c",
    "import sys; from earmark.cli.main import run_cli; sys.exit(run_cli(sys.argv[1:]))",
)
RUN_COUNT = 3  # for a median


class ResourceUsage(NamedTuple):
    wall_time_s: float
    cpu_time_s: float  # including child processes
    peak_rss_mb: float  # including the resident pages of a memory-mapped library


Measurement = TypeVar("Measurement", ResourceUsage, float)


def build_earmark_command(
    library_directory: Path, *arguments: str | Path, program: Sequence[str] = EARMARK_COMMAND
) -> list[str | Path]:
    """Return the command line of a subcommand that ignores the user's configuration file."""
    return [*program, *arguments, "--library", library_directory, "--config", os.devnull]


def measure_command(
    *command: str | Path, cpu_affinity: Collection[int] | None = None, environment: Mapping[str, str] | None = None
) -> ResourceUsage:
    """Run `command` under GNU time, because a direct child would inherit the peak RSS of this large process."""
    start_time_s = time.perf_counter()
    process = subprocess.run(
        ["time", "-f", "\n%U %S %M", *command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment,
        preexec_fn=partial(os.sched_setaffinity, 0, cpu_affinity) if cpu_affinity else None,
        check=True,
    )
    wall_time_s = time.perf_counter() - start_time_s
    user_time_s, system_time_s, peak_rss_kb = map(float, process.stderr.split()[-3:])
    return ResourceUsage(wall_time_s, user_time_s + system_time_s, peak_rss_kb / 1e3)


def measure_earmark(
    library_directory: Path, *arguments: str | Path, cpu_affinity: Collection[int] | None = None
) -> ResourceUsage:
    return measure_command(*build_earmark_command(library_directory, *arguments), cpu_affinity=cpu_affinity)


def measure_replay_load(library_directory: Path, recording_path: Path) -> float:
    """Return the CPU seconds per second of audio between the first and the last event of `earmark listen --input`.

    This excludes the start-up, whose variation alone exceeds the cost of tracking.
    """
    # A direct child's CPU clock stays readable after its exit, which may precede the reading of its last event.
    command = build_earmark_command(
        library_directory, "listen", "--input", recording_path, "--json", program=UNSUPERVISED_EARMARK_COMMAND
    )
    cpu_times_s = []
    event_times_s = []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        clock_id = _get_cpu_clock_id(process.pid)
        for line in process.stdout:
            cpu_times_s.append(time.clock_gettime(clock_id))
            event_times_s.append(json.loads(line)["at"])
    return (cpu_times_s[-1] - cpu_times_s[0]) / (event_times_s[-1] - event_times_s[0])


def measure_median(measure_once: Callable[[], Measurement]) -> Measurement:
    """Return the median of RUN_COUNT measurements. A `ResourceUsage` is ordered by its wall time."""
    return sorted(measure_once() for _ in range(RUN_COUNT))[RUN_COUNT // 2]


def list_process_tree(pid: int) -> list[int]:
    """Return `pid` and the ids of all its descendants, each before those of its children."""
    pids = [pid]
    with suppress(FileNotFoundError, ProcessLookupError):  # it has just exited
        for children_path in Path(f"/proc/{pid}/task").glob("*/children"):
            for child_pid in children_path.read_text().split():
                pids += list_process_tree(int(child_pid))
    return pids


def get_command_pid(supervisor_pid: int) -> int:
    """Return the id of the process that runs the command of a started `earmark`: its supervisor's only child."""
    return list_process_tree(supervisor_pid)[1]


def get_cpu_time_s(pid: int) -> float:
    """Return the CPU time of a running process, without that of its children."""
    return time.clock_gettime(_get_cpu_clock_id(pid))


def _get_cpu_clock_id(pid: int) -> int:
    clock_id = ctypes.c_int()
    if error_number := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock_id)):
        raise OSError(error_number, f"clock_getcpuclockid(pid={pid}): {os.strerror(error_number)}")
    return clock_id.value

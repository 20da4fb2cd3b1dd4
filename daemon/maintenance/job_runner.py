"""Runs each library job in a process of its own, so that no upload can crash or stall the daemon.

The child reads one line of JSON and then the upload from a pipe. It writes the result as JSON, or writes an error
message and exits with `JOB_ERROR_STATUS`.
"""

import asyncio
import json
import os
from asyncio.subprocess import Process
from contextlib import suppress
from pathlib import Path

import msgspec

from earmark.daemon.runtime.subprocesses import spawn_module
from earmark.daemon.runtime.tasks import run_in_daemon_thread
from earmark.daemon.state.library_jobs import Job, JobError, ResultT

JOB_ERROR_STATUS = 3
JOB_TIMEOUT_S = 600.0  # allows for compiling the kernels on a Raspberry Pi
WRITE_CHUNK_BYTES = 1 << 18  # asyncio copies what a pipe does not accept at once

_PROCESS_MODULE = "earmark.daemon.maintenance.job_process"


class ProcessJobRunner:
    """A `JobRunner` for the library in `library_directory`."""

    def __init__(self, library_directory: Path, *, timeout_s: float = JOB_TIMEOUT_S) -> None:
        self._library_directory = library_directory
        self._timeout_s = timeout_s

    async def run_job(self, job: Job, result_type: type[ResultT], upload: bytes | bytearray = b"") -> ResultT:
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                spawn_module(_PROCESS_MODULE, str(os.getpid()), str(self._library_directory)) as process,
            ):
                await _write_input(process, msgspec.json.encode(job), b"\n", upload)
                assert process.stdout
                output = await process.stdout.read()
                exit_status = await process.wait()
        except TimeoutError:
            raise JobError(f"The job did not end within {self._timeout_s:g} s.") from None
        except OSError as error:
            raise JobError(f"The job's process cannot be started: {error.strerror}.") from error
        if exit_status == JOB_ERROR_STATUS:
            raise JobError(output.decode(errors="replace"))
        if exit_status:
            raise JobError(f"The job's process ended unexpectedly, with status {exit_status}.")
        # Unlike msgspec's decoder, `json` accepts surrogate escapes.
        return await run_in_daemon_thread(lambda: msgspec.convert(json.loads(output), result_type))


async def _write_input(process: Process, *parts: bytes | bytearray) -> None:
    assert process.stdin
    with suppress(ConnectionError):  # the process has ended, and its exit status says why
        for part in parts:
            for offset in range(0, len(part), WRITE_CHUNK_BYTES):
                process.stdin.write(part[offset : offset + WRITE_CHUNK_BYTES])
                await process.stdin.drain()
    process.stdin.close()

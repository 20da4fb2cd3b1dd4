"""A job runner without a child process, which spares each job the import time."""

import asyncio
import io

from earmark.daemon.maintenance.job_process import describe_error, execute_job
from earmark.daemon.state.library_jobs import JobError


class ThreadJobRunner:
    def __init__(self, library):
        self.jobs = []
        self._library = library

    async def run_job(self, job, result_type, upload=b""):
        self.jobs.append(job)
        try:
            result = await asyncio.to_thread(execute_job, self._library, job, io.BytesIO(upload))
        except Exception as error:
            raise JobError(describe_error(error)) from error
        assert isinstance(result, result_type)
        return result


def put_tracks(library, tracks):
    """Store `tracks` without fingerprints."""
    with library.begin_write() as transaction:
        for track in tracks:
            transaction.put_metadata(transaction.add_peaks(b""), track)

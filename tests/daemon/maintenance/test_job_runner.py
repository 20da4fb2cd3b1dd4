"""Jobs in real child processes."""

import asyncio
import os
import signal
from pathlib import Path

import pytest
from aiohttp import test_utils, web

from earmark.daemon.maintenance.job_runner import ProcessJobRunner
from earmark.daemon.state.event_schema import IdentificationPayload
from earmark.daemon.state.library_jobs import CatalogJob, IdentificationJob, JobError
from earmark.index.catalog import Catalog
from tests.support.audio_files import get_excerpt, write_audio
from tests.support.library_jobs import ThreadJobRunner
from tests.support.processes import get_child_pids
from tests.support.servers import wait_until


def find_job_pids():
    return [pid for pid in get_child_pids(os.getpid()) if b"job_process" in Path(f"/proc/{pid}/cmdline").read_bytes()]


async def test_process_identifies_mp4_whose_index_is_at_its_end(library, tmp_path):
    clip_path = write_audio(tmp_path / "clip.m4a", get_excerpt("Third", 10, 5), 48000, codec="aac")

    result = await ProcessJobRunner(library.directory).run_job(
        IdentificationJob(), IdentificationPayload, clip_path.read_bytes()
    )

    assert result.match.track.title == "Third"
    assert result.match.position_s == pytest.approx(10, abs=0.2)


async def test_error_of_process_is_raised_with_its_message(tmp_path):
    with pytest.raises(JobError, match="There is no library in"):
        await ProcessJobRunner(tmp_path / "missing").run_job(CatalogJob(), Catalog)


async def test_killed_process_raises_job_error(library):
    task = asyncio.create_task(ProcessJobRunner(library.directory).run_job(CatalogJob(), Catalog, bytes(1 << 20)))
    await wait_until(find_job_pids)
    os.kill(find_job_pids()[0], signal.SIGKILL)

    with pytest.raises(JobError, match="ended unexpectedly, with status -9"):
        await task


async def test_process_is_killed_at_timeout(library):
    with pytest.raises(JobError, match=r"did not end within 0\.02 s"):
        await ProcessJobRunner(library.directory, timeout_s=0.02).run_job(CatalogJob(), Catalog)

    await wait_until(lambda: not find_job_pids())


async def test_uploaded_playlist_opens_neither_file_nor_url(library, tmp_path):
    clip_path = write_audio(tmp_path / "clip.wav", get_excerpt("Third", 10, 5))
    requests = []

    async def serve_clip(request):
        requests.append(request)
        return web.FileResponse(clip_path)

    async with test_utils.RawTestServer(serve_clip) as server:
        for target in clip_path, server.make_url("/clip.wav"):
            for playlist in (
                f"ffconcat version 1.0\nfile {target}\n",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\n{target}\n#EXT-X-ENDLIST\n",
            ):
                with pytest.raises(JobError, match="The file cannot be used"):
                    await ThreadJobRunner(library).run_job(
                        IdentificationJob(), IdentificationPayload, playlist.encode()
                    )

    assert not requests

import asyncio
import shlex
import subprocess
import sys

from earmark.daemon.maintenance.directory_watcher import DirectoryWatcher
from earmark.daemon.state.indexing_failures import FileFailure, IndexingFailures
from earmark.daemon.state.messages import HealthChanged
from earmark.daemon.state.room import Room
from tests.support.audio_files import write_song
from tests.support.event_bus import run_in_background
from tests.support.servers import wait_until


async def test_watcher_publishes_progress_of_add_and_advises_runnable_command(tmp_path):
    room = Room("kitchen")
    music_directory = tmp_path / "my music"
    music_directory.mkdir()
    write_song(music_directory / "a.flac")
    (music_directory / "broken.flac").write_text("not audio")
    progress_values = []
    room.bus.subscribe(HealthChanged, lambda message: progress_values.append(message.health.indexing_progress))
    failures = IndexingFailures()
    failures.add_failure("music", FileFailure("repaired.flac", "from an earlier run"))

    watcher = DirectoryWatcher(room.health, [music_directory], tmp_path / "watched", failures=failures)
    async with run_in_background(watcher):
        await wait_until(lambda: room.health.current.warnings)

    (failure,) = failures.list_failures()
    assert (failure.path, failures.total_count) == (str(music_directory / "broken.flac"), 1)
    assert "not audio" in failure.problem
    assert (1, 2) in progress_values
    assert progress_values[-1] is None
    _, _, arguments = room.health.current.warnings[0].partition("run: earmark ")
    command = [sys.executable, "-m", "earmark", *shlex.split(arguments)]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert "broken.flac" in result.stderr

import asyncio
import os
import shutil

from earmark.daemon.maintenance.library_monitor import LibraryMonitor
from earmark.daemon.state.room import Room
from earmark.index.ingest.add import add
from earmark.index.library import DATA_FILE_NAME, is_library_complete
from tests.support.audio_files import write_song
from tests.support.event_bus import run_in_background
from tests.support.servers import wait_until


async def test_monitor_reopens_replaced_library_once_it_is_complete(empty_library, library_directory, tmp_path):
    health = Room("kitchen").health
    directory = empty_library.directory
    completeness_at_reopening = []

    def reopen_library():
        completeness_at_reopening.append(is_library_complete(directory))

    directory.rename(tmp_path / "former")
    shutil.copytree(library_directory, directory)
    os.truncate(directory / DATA_FILE_NAME, 20_000)
    assert not is_library_complete(directory)
    async with run_in_background(LibraryMonitor(health, empty_library, reopen_library, poll_interval_s=0.01)):
        await wait_until(lambda: health.current.warnings)
        assert "moved or replaced" in health.current.warnings[0]
        shutil.copy(library_directory / DATA_FILE_NAME, directory)
        await wait_until(lambda: completeness_at_reopening)

    assert completeness_at_reopening == [True]


async def test_monitor_reopens_library_that_was_overwritten_in_place(empty_library, library_directory):
    content = (library_directory / DATA_FILE_NAME).read_bytes()
    with (empty_library.directory / DATA_FILE_NAME).open("r+b") as file:
        file.write(content)
    reopen_requested = asyncio.Event()

    monitor = LibraryMonitor(Room("kitchen").health, empty_library, reopen_requested.set, poll_interval_s=0.01)
    async with run_in_background(monitor):
        await wait_until(reopen_requested.is_set)

    assert empty_library.readable_revision != empty_library.revision


async def test_monitor_warns_while_tracks_are_unavailable(empty_library, tmp_path):
    health = Room("kitchen").health
    music_directory = write_song(tmp_path / "music/a.flac", duration_s=2).parent
    add(empty_library, music_directory)
    music_directory.rename(tmp_path / "away")
    add(empty_library, music_directory, prune=True)

    async with run_in_background(LibraryMonitor(health, empty_library, poll_interval_s=0.01)):
        await wait_until(lambda: health.current.warnings)
        assert f"are kept: 1, in {music_directory}." in health.current.warnings[0]
        (tmp_path / "away").rename(music_directory)
        add(empty_library, music_directory)
        await wait_until(lambda: not health.current.warnings)

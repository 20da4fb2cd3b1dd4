from earmark.daemon.maintenance.directory_watcher import DirectoryWatcher
from earmark.daemon.state.messages import HealthChanged
from earmark.daemon.state.room import Room
from tests.support.audio_files import write_song
from tests.support.event_bus import run_in_background
from tests.support.servers import wait_until

FAST_INTERVALS = {"min_poll_interval_s": 0.05, "settle_interval_s": 0.05}


async def test_watcher_follows_the_directory_but_keeps_the_tracks_of_an_absent_one(empty_library, tmp_path):
    room = Room("kitchen")
    music_directory = tmp_path / "music"
    old_path = write_song(music_directory / "old.flac")
    indexing_states = []
    room.bus.subscribe(HealthChanged, lambda message: indexing_states.append(message.health.is_indexing))

    def has_indexed(expected_titles):
        titles = [track.title for track in empty_library.tracks().values()]
        return titles == expected_titles and not room.health.current.is_indexing

    watcher = DirectoryWatcher(room.health, [music_directory], empty_library.directory, **FAST_INTERVALS)
    async with run_in_background(watcher):
        await wait_until(lambda: has_indexed(["old"]))
        write_song(tmp_path / "new.flac", seed=1).rename(music_directory / "new.flac")
        old_path.unlink()
        await wait_until(lambda: has_indexed(["new"]))

        indexing_states.clear()
        music_directory.rename(tmp_path / "elsewhere")
        music_directory.mkdir()  # an empty mount point
        await wait_until(lambda: any(indexing_states) and not indexing_states[-1])

    assert has_indexed(["new"])
    assert "Unreachable music directories" in room.health.current.warnings[0]


async def test_watcher_retries_a_failed_add_and_clears_its_warning(tmp_path, caplog):
    room = Room("kitchen")
    music_directory = tmp_path / "music"
    music_directory.mkdir()
    (music_directory / "track.flac").touch()
    results = [False, True]

    async def run_indexer(music_directories, library_directory, options, handle_progress):
        assert options == ("--prune", "--keep-other-parts", "--part=1/2")
        return results.pop(0)

    watcher = DirectoryWatcher(
        room.health,
        [music_directory],
        tmp_path / "library",
        ["--part=1/2"],
        initial_retry_delay_s=0.01,
        run_indexer=run_indexer,
        **FAST_INTERVALS,
    )
    async with run_in_background(watcher):
        await wait_until(lambda: not results)

    assert "Some music could not be added" in caplog.text
    assert room.health.current.warnings == ()

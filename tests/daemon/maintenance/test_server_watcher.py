import asyncio
from pathlib import Path

from earmark.config.settings import Settings
from earmark.daemon.application.music import create_music_watchers
from earmark.daemon.maintenance.server_watcher import ServerWatcher
from earmark.daemon.state.room import Room
from earmark.index.servers.registry import create_client
from tests.support.audio_files import write_song
from tests.support.event_bus import run_in_background
from tests.support.music_servers import PASSWORD, USERNAME, Reply, Song, run_music_server
from tests.support.servers import wait_until


def create_watcher(room, server, run_indexer, password=PASSWORD):
    client = create_client("subsonic", server.url, USERNAME, password, None, session_name="test")
    return ServerWatcher(
        room.health, client, run_indexer, asyncio.Lock(), min_poll_interval_s=0.01, max_poll_interval_s=0.01
    )


def read_child_command_lines():
    child_pids = [pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]
    return [Path(f"/proc/{pid}/cmdline").read_text() for pid in child_pids]


async def test_watcher_indexes_in_a_process_whose_command_line_has_no_credentials(empty_library, tmp_path):
    room = Room("kitchen")
    command_lines = []

    def record_command_lines(request):
        if request.action == "stream":
            command_lines.extend(read_child_command_lines())

    with run_music_server() as server:
        server.songs = [Song("song", write_song(tmp_path / "song.flac").read_bytes()), Song("-talk", b"")]
        server.intercept = record_command_lines
        settings = Settings(
            library=empty_library.directory,
            exclude=("-talk",),
            subsonic_url=server.url,
            subsonic_username=USERNAME,
            subsonic_password=PASSWORD,
        )
        [watcher] = create_music_watchers(room.health, settings)
        async with run_in_background(watcher):
            await wait_until(lambda: len(empty_library) and not room.health.current.is_indexing)

    assert server.get_streamed_titles() == ["song"]
    assert room.health.current.warnings == ()
    assert "--server=subsonic" in "".join(command_lines)
    assert PASSWORD not in "".join(command_lines)


async def test_watcher_indexes_only_after_a_change_and_warns_during_an_outage():
    room = Room("kitchen")
    indexed_counts = []

    async def run_indexer(handle_progress):
        indexed_counts.append(len(server.songs))
        return True

    with run_music_server() as server:
        server.songs = [Song("first", b"")]
        async with run_in_background(create_watcher(room, server, run_indexer)):
            await wait_until(lambda: len(server.requests) > 20)
            server.intercept = lambda request: Reply(status=503)
            await wait_until(lambda: room.health.current.warnings)
            assert "its tracks are kept: the server answered with HTTP status 503" in room.health.current.warnings[0]
            server.songs.append(Song("second", b""))
            server.intercept = lambda request: None
            await wait_until(lambda: len(indexed_counts) > 1)

    assert indexed_counts == [1, 2]
    assert room.health.current.warnings == ()


async def test_watcher_does_not_repeat_a_refused_login():
    room = Room("kitchen")
    with run_music_server() as server:
        async with run_in_background(create_watcher(room, server, None, password="wrong")):
            await wait_until(lambda: room.health.current.warnings)
            await asyncio.sleep(0.1)  # ten poll intervals

    assert len(server.requests) == 1

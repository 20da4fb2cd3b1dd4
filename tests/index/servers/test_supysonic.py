"""Synchronization with Debian's Supysonic, a real Subsonic server."""

import subprocess
from functools import partial

import pytest

from earmark.index.media.lyrics import Lyrics
from earmark.index.servers.registry import create_client
from earmark.index.servers.synchronization import synchronize_server
from tests.support.audio_files import generate_png, write_song, write_tags
from tests.support.music_servers import PASSWORD, USERNAME

pytestmark = pytest.mark.slow

# Serves Supysonic's application on a free port, which it prints.
SERVER_SCRIPT = """
from supysonic.web import create_application
from werkzeug.serving import make_server
server = make_server("127.0.0.1", 0, create_application(), threaded=True)
print(server.server_port, flush=True)
server.serve_forever()
"""


def test_library_follows_a_supysonic_server(empty_library, tmp_path):
    music_directory = tmp_path / "music"
    cover = generate_png()
    write_song(music_directory / "a.flac", 0, title="Ärger", artist="Anna", album="One", track=3, cover=cover)
    write_song(music_directory / "b.mp3", 1, title="b", lyrics="[00:01.50]first line")
    write_song(music_directory / "c.m4a", 2, codec="aac", title="c")
    (tmp_path / "supysonic.conf").write_text(
        f"[base]\ndatabase_uri = sqlite:///{tmp_path}/supysonic.db\n[webapp]\ncache_dir = {tmp_path}/cache\n"
        f"[daemon]\nsocket = {tmp_path}/daemon.sock\n"
    )
    run_command = partial(subprocess.run, cwd=tmp_path, check=True, capture_output=True)
    scan_command = ["supysonic-cli", "folder", "scan", "--force", "--foreground"]
    run_command(["supysonic-cli", "user", "add", USERNAME, "--password", PASSWORD])
    run_command(["supysonic-cli", "folder", "add", "Music", music_directory])
    run_command(scan_command)

    def synchronize(password=PASSWORD):
        client = create_client("subsonic", url, USERNAME, password, None, session_name="test")
        outcomes = synchronize_server(empty_library, client, prune=True)
        return {outcome.track.title if outcome.track else outcome.problem: outcome.result for outcome in outcomes}

    log_path = tmp_path / "access.log"
    command = ["/usr/bin/python3", "-c", SERVER_SCRIPT]
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            assert synchronize() == {"Ärger": "added", "b": "added", "c": "added"}
            tracks = {track.title: track for track in empty_library.tracks().values()}
            assert (tracks["Ärger"].artist, tracks["Ärger"].album, tracks["Ärger"].number) == ("Anna", "One", 3)
            assert (tracks["c"].artist, tracks["c"].album) == (None, None)
            assert empty_library.cover(tracks["Ärger"]) == cover
            assert empty_library.get_lyrics(tracks["b"]) == Lyrics(("first line",), (1.5,))
            assert log_path.read_text().count("stream.view") == 3
            assert synchronize("wrong") == {"the server refused subsonic_username or subsonic_password": "failed"}

            music_directory.rename(tmp_path / "unmounted")
            assert set(synchronize().values()) == {"unchanged"}
            (tmp_path / "unmounted").rename(music_directory)

            write_tags(music_directory / "a.flac", title="Renamed")
            (music_directory / "c.m4a").unlink()
            run_command(scan_command)
            assert synchronize() == {"Renamed": "updated", "b": "unchanged", "c": "removed"}
        finally:
            server.kill()

    assert list(synchronize().values()) == ["failed"]
    assert {track.id for track in empty_library.tracks().values()} == {tracks["Ärger"].id, tracks["b"].id}
    assert "enc" not in log_path.read_text()

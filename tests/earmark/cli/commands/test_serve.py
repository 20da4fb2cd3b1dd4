import shutil
import signal

import pytest

from earmark.index.library import Library
from tests.support.processes import CommandProcess
from tests.support.servers import wait_until_blocking


@pytest.mark.slow
def test_serve_reloads_on_sighup_and_keeps_tracks_of_other_parts(mosquitto, library_directory, tmp_path):
    mosquitto.start()
    directory = shutil.copytree(library_directory, tmp_path / "library")
    with Library(directory) as library:
        expected_tracks = library.tracks()
    arguments = ("--part", "1/2", "--broker", mosquitto.url, "--library", directory)
    server = CommandProcess("serve", library_directory.parent / "music", *arguments)
    try:
        wait_until_blocking(lambda: " unchanged." in server.stderr)
        server.process.send_signal(signal.SIGHUP)
        wait_until_blocking(lambda: server.stderr.count("Watching") == 2)

        shutil.copytree(directory.rename(tmp_path / "former"), directory)
        wait_until_blocking(lambda: server.stderr.count("Watching") == 3)
        assert "Opening the new library" in server.stderr
        server.terminate()
    finally:
        server.kill()
    with Library(directory) as library:
        assert library.tracks() == expected_tracks

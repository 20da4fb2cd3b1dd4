from functools import partial

import numpy as np
import pytest

from earmark.index.media.decoder import open_audio
from earmark.index.servers.remote_file import RemoteFile
from earmark.index.servers.transport import ServerError
from tests.support.audio_files import write_song
from tests.support.music_servers import Reply, Song

pytestmark = pytest.mark.parametrize("client", ["jellyfin"], indirect=True)


def open_remote_file(server, client, audio, **limits):
    server.songs = [Song("song", audio)]
    client.log_in()
    return RemoteFile(partial(client.open_audio, next(client.iter_items())), lambda: None, **limits)


def decode_samples(source):
    with open_audio(source) as decoder:
        return np.concatenate(list(decoder))


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_remote_file_decodes_an_mp4_file_that_exceeds_the_head(server, client, tmp_path, supports_ranges):
    path = write_song(tmp_path / "song.m4a", duration_s=20, codec="alac")
    server.supports_ranges = supports_ranges

    with open_remote_file(server, client, path.read_bytes(), max_head_bytes=1000) as file:
        np.testing.assert_array_equal(decode_samples(file), decode_samples(path))
    assert 1 < len(server.get_streamed_titles()) <= 4


def test_remote_file_reads_and_rewinds_a_stream_of_unknown_length(server, client):
    audio = bytes(range(256)) * 20
    server.intercept = lambda request: Reply(audio, declared_bytes=-1) if request.action == "stream" else None

    with open_remote_file(server, client, audio, max_head_bytes=1000) as file:
        assert not file.seekable()
        assert file.readall() == audio
        file.seek(0)
        assert file.readall() == audio


def test_remote_file_rejects_a_file_that_changes_or_is_too_large(server, client):
    with open_remote_file(server, client, bytes(9000), max_head_bytes=1000) as file:
        server.songs[0].audio = bytes(9001)
        file.seek(8000)
        with pytest.raises(ServerError, match="changed while"):
            file.read(1)
    with pytest.raises(ServerError, match="exceeds the limit"):
        open_remote_file(server, client, bytes(9000), max_file_bytes=8999)

import pytest

from earmark.index.servers.registry import create_client
from tests.support.music_servers import PASSWORD, USERNAME, run_music_server


@pytest.fixture
def server():
    with run_music_server() as mock:
        yield mock


@pytest.fixture(params=["subsonic", "jellyfin"])
def client(request, server):
    return create_client(request.param, server.url, USERNAME, PASSWORD, None, session_name="test")

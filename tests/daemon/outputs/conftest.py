import pytest

from earmark.config.settings import Settings
from earmark.daemon.outputs.history.store import HistoryStore
from earmark.daemon.state.room import Room
from earmark.index.track import Track
from tests.support.servers import find_free_port


@pytest.fixture
def room():
    return Room("kitchen")


@pytest.fixture
def track():
    """A track that is in no library."""
    return Track("a", "/a.flac", "Straße", "Tester", "Fixtures", 200.0)


@pytest.fixture
def history_store():
    """The store that the command line reads in this test."""
    return HistoryStore(Settings().history_path)


@pytest.fixture
def port():
    return find_free_port()

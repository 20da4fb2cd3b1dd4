from earmark.config.settings import Settings
from earmark.daemon.application.history import create_history_services
from earmark.daemon.outputs.history.recorder import HistoryBacklog, HistoryRecorder
from earmark.daemon.outputs.history.store import HistoryStore
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.track import Track
from tests.support.event_bus import publish_play, run_in_background


async def test_playback_in_two_rooms_is_recorded_twice_and_scrobbled_once(tmp_path):
    kitchen, hall = rooms = RoomGroup([Room("kitchen"), Room("hall")])
    store = HistoryStore(tmp_path / "history.db")
    settings = Settings(listenbrainz_token="token")
    services = create_history_services(rooms, settings, store, [HistoryBacklog(), HistoryBacklog()])
    shared_track, other_track = (Track(title, None, title, artist="Artist", duration=200.0) for title in "AB")

    async with run_in_background(*(service for service in services if isinstance(service, HistoryRecorder))):
        publish_play(kitchen, shared_track, 150.0)
        publish_play(hall, shared_track, 150.0)
        publish_play(hall, other_track, 150.0)

    assert len(list(store.search_plays())) == 3
    assert sorted((play.room, play.title) for play in store.get_pending_scrobbles(9)) == [
        ("hall", "B"),
        ("kitchen", "A"),
    ]

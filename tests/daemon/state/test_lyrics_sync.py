import threading

from earmark.daemon.state.lyrics_sync import LyricsSynchronizer
from earmark.daemon.state.messages import LyricLineChanged
from earmark.daemon.state.room import Room
from earmark.engine.events import PositionCorrection, Started, Stopped
from earmark.index.media.lyrics import Lyrics
from earmark.index.track import Track
from tests.support.event_bus import run_in_background
from tests.support.servers import wait_until

TRACK = Track("track", None, "Title")


class FakeLibrary:
    def __init__(self, lyrics):
        self.lyrics = lyrics
        self.reader_threads = []

    def get_lyrics(self, track):
        self.reader_threads.append(threading.current_thread())
        return self.lyrics


async def test_synchronizer_follows_corrections_and_clears_the_line_at_the_stop():
    room = Room("kitchen")
    library = FakeLibrary(Lyrics(("One", "Two", "Three"), (0.0, 1000.0, 2000.0)))
    lines = []
    room.bus.subscribe(LyricLineChanged, lambda message: lines.append(message.line))

    async with run_in_background(LyricsSynchronizer(room, library)):
        room.state.publish_event(Started(0.0, TRACK, 0.0, 1.0, 1.0, 1.0))
        await wait_until(lambda: lines == ["One"])
        room.state.publish_event(PositionCorrection(1.0, TRACK, 1500.0, 1.0, 1.0, 1.0))
        assert lines == ["One", "Two"]
        room.state.publish_event(PositionCorrection(2.0, TRACK, 1999.9, 1.0, 1.0, 1.0))
        await wait_until(lambda: lines == ["One", "Two", "Three"])
        room.state.publish_event(Stopped(3.0, TRACK, 2001.0, heard=3.0))
        assert lines[-1] == ""

    (reader_thread,) = library.reader_threads
    assert reader_thread is not threading.current_thread()

from types import SimpleNamespace

import pytest

from earmark.daemon.runtime.clock import WallClock
from earmark.daemon.state.messages import ClockJumped, LyricLineChanged, PositionCorrected, TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.engine.events import Moved, PositionCorrection, Started, Stopped, Stream, Streams
from earmark.index.track import Track
from tests.support.event_bus import record_messages

FIRST = Track("first", None, "First")
SECOND = Track("second", None, "Second")
DOORBELL = Track("doorbell", None, "Doorbell", kind="sound")


@pytest.fixture
def clock():
    return SimpleNamespace(monotonic_time_s=100.0, boot_unix_time_s=1_000_000.0)


@pytest.fixture
def room(clock):
    wall_clock = WallClock(lambda: clock.boot_unix_time_s + clock.monotonic_time_s, lambda: clock.monotonic_time_s)
    return Room("kitchen", wall_clock=wall_clock)


@pytest.fixture
def messages(room):
    return record_messages(room.bus, TimestampedEvent, PositionCorrected, ClockJumped, LyricLineChanged)


def create_started(track, position_s=0.0, speed=1.0):
    return Started(0.0, track, position_s, speed, pitch=1.0, confidence=1.0)


def test_publish_event_adds_the_room_and_the_capture_time(room, messages):
    room.state.publish_event(create_started(FIRST), monotonic_time_s=98.0)

    (message,) = messages
    assert (message.event, message.room, message.monotonic_time_s) == (create_started(FIRST), "kitchen", 98.0)
    assert message.time.timestamp() == 1_000_098.0


def test_subscriber_sees_the_state_that_matches_the_event(room):
    states = []
    room.bus.subscribe(TimestampedEvent, lambda _: states.append(room.state.now_playing is not None))

    room.state.publish_event(create_started(FIRST))
    room.state.publish_event(Stopped(5.0, FIRST, 5.0, heard=5.0))

    assert states == [True, False]


def test_get_position_extrapolates_at_the_playback_speed(room, clock):
    assert room.state.get_position_s() == 0.0
    room.state.publish_event(create_started(FIRST, position_s=30.0, speed=1.5))

    clock.monotonic_time_s += 10.0

    assert room.state.get_position_s() == 45.0


def test_position_correction_updates_the_state_without_an_event(room, messages):
    room.state.publish_event(create_started(FIRST))

    room.state.publish_event(PositionCorrection(1.0, FIRST, 50.0, 1.0, 1.0, 1.0))

    assert messages[1:] == [PositionCorrected()]
    assert room.state.now_playing.event == Moved(1.0, FIRST, 50.0, 1.0, 1.0, 1.0)


def test_now_playing_prefers_the_louder_stream_then_the_later_music(room):
    for track in FIRST, SECOND, DOORBELL:
        room.state.publish_event(create_started(track))
    assert room.state.now_playing.event.track == SECOND

    streams = (Stream("a", "music", -20.0, track=FIRST), Stream("b", "music", -30.0, track=SECOND))
    room.state.publish_event(Streams(1.0, streams))

    assert room.state.streams == streams
    assert room.state.now_playing.event.track == FIRST


def test_check_clock_corrects_timestamps_and_counts_the_jump(room, clock, messages):
    room.state.publish_event(create_started(FIRST, position_s=30.0))

    clock.boot_unix_time_s += 3600.0
    room.state.check_clock()
    room.state.check_clock()

    assert messages[1:] == [ClockJumped(3600.0)]
    assert room.state.now_playing.time.timestamp() == 1_003_700.0
    assert room.state.get_position_s() == 30.0
    assert room.health.current.clock_jump_count == 1


def test_set_lyric_line_publishes_only_changes(room, messages):
    for line in "", "One", "One", "":
        room.state.set_lyric_line(line)

    assert messages == [LyricLineChanged("One"), LyricLineChanged("")]


def test_register_viewer_counts_for_the_duration_of_the_context(room):
    with room.state.register_viewer(), room.state.register_viewer():
        assert room.state.viewer_count == 2
    assert room.state.viewer_count == 0

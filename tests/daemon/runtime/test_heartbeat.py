from earmark.daemon.runtime.heartbeat import Heartbeat
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from tests.support.event_bus import run_in_background
from tests.support.servers import wait_until


async def test_heartbeat_reports_readiness_and_the_track_count():
    room = Room("kitchen")
    tracks = ["first"]
    assignments = []

    async with run_in_background(Heartbeat(RoomGroup([room]), tracks, notify=assignments.append, interval_s=0.001)):
        await wait_until(lambda: room.health.current.track_count == 1)
        tracks.append("second")
        await wait_until(lambda: room.health.current.track_count == 2)

    assert assignments[:3] == ["READY=1", "STATUS=Microphone: starting. Tracks: 1.", "WATCHDOG=1"]


async def test_heartbeat_does_not_feed_the_watchdog_during_a_stall():
    stall_states = [False, True, True, False]
    log = []

    def is_stalled():
        log.append("checked")
        return stall_states.pop(0) if stall_states else True

    heartbeat = Heartbeat(RoomGroup([Room("kitchen")]), [], notify=log.append, is_stalled=is_stalled, interval_s=0.001)
    async with run_in_background(heartbeat):
        await wait_until(lambda: not stall_states)

    assert log[:7] == ["READY=1", "checked", "WATCHDOG=1", "checked", "checked", "checked", "WATCHDOG=1"]


async def test_heartbeat_touches_the_liveness_file_only_without_a_stall(tmp_path, monkeypatch):
    liveness_path = tmp_path / "liveness"
    monkeypatch.setenv("LIVENESS_FILE", str(liveness_path))
    existence_log = []

    def is_stalled():
        existence_log.append(liveness_path.exists())
        return len(existence_log) <= 2

    async with run_in_background(Heartbeat(RoomGroup([Room("kitchen")]), [], is_stalled=is_stalled, interval_s=0.001)):
        await wait_until(lambda: len(existence_log) >= 4)

    assert existence_log[:4] == [False, False, False, True]

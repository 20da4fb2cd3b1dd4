"""A daemon that is suspended, and a wall clock that jumps."""

import asyncio
import glob
import json
import os
import signal
import time
from datetime import datetime

import pytest

from earmark.config.settings import Settings
from earmark.daemon.outputs.history.store import HistoryStore
from tests.support.servers import LISTENING_HEALTH_FRAGMENT

FAKETIME_LIBRARY_PATTERN = "/usr/lib/*/faketime/libfaketimeMT.so.1"
SECONDS_PER_DAY = 86_400

pytestmark = pytest.mark.slow


def compute_track_start_unix_s(payload):
    """Return the time of track position 0, according to an event or a `now_playing` payload."""
    return datetime.fromisoformat(payload["time"]).timestamp() - payload["position"]


def read_plays():
    return list(HistoryStore(Settings().history_path).search_plays())


@pytest.fixture
def start_playing_daemon(start_daemon, mosquitto, pulseaudio, long_track):
    """Return a coroutine function that returns a daemon which follows the long track, and its `started` event."""

    async def start_and_wait(**options):
        mosquitto.start()
        pulseaudio.start()
        async with mosquitto.subscribe_to_room() as subscriber:
            daemon = start_daemon(**options)
            await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)
            await pulseaudio.play_file(long_track.path)
            return daemon, json.loads(await subscriber.wait_for_message("events", b'"started"'))

    return start_and_wait


@pytest.mark.parametrize(("suspension_s", "suspend_children"), [(60, True), (5, False)])
async def test_suspended_daemon_counts_overrun_and_continues_the_play(
    start_playing_daemon, mosquitto, suspension_s, suspend_children
):
    daemon, started = await start_playing_daemon()
    expected_start_unix_s = compute_track_start_unix_s(started)
    await asyncio.sleep(4)
    pids = [daemon.command_pid]
    if suspend_children:
        pids += daemon.child_pids

    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    await asyncio.sleep(suspension_s)
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    await asyncio.sleep(20)

    async with mosquitto.subscribe_to_room() as subscriber:
        payloads = await subscriber.get_latest_payloads()
    assert payloads["status"] == b"online"
    assert json.loads(payloads["health"])["overruns"] > 0
    now_playing = json.loads(payloads["now_playing"])
    assert compute_track_start_unix_s(now_playing) == pytest.approx(expected_start_unix_s, abs=0.3)
    daemon.terminate()
    assert [event["event"] for event in daemon.track_events] == ["started", "stopped"]
    (play,) = read_plays()
    assert play.start_unix_s == pytest.approx(expected_start_unix_s, abs=4)
    assert play.start_unix_s + play.played_duration_s == pytest.approx(time.time(), abs=4)


async def test_wall_clock_jumps_are_counted_and_corrected_in_positions_and_history(
    start_playing_daemon, mosquitto, tmp_path
):
    offset_path = tmp_path / "clock-offset"

    def set_clock_offset(offset):
        """Replace the file atomically, since libfaketime may read it at any time."""
        temporary_path = offset_path.with_suffix(".tmp")
        temporary_path.write_text(offset)
        temporary_path.replace(offset_path)

    set_clock_offset("-3d")
    faketime_environment = {
        "LD_PRELOAD": glob.glob(FAKETIME_LIBRARY_PATTERN)[0],
        "FAKETIME_TIMESTAMP_FILE": str(offset_path),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    daemon, started = await start_playing_daemon(env=os.environ | faketime_environment)
    true_start_unix_s = compute_track_start_unix_s(started) + 3 * SECONDS_PER_DAY

    async with mosquitto.subscribe_to_room() as subscriber:
        for jump_count, offset in enumerate(["+1d", "+0"], start=1):
            set_clock_offset(offset)
            await subscriber.wait_for_message("health", b'"clock_jumps": %d' % jump_count)
        now_playing = json.loads((await subscriber.get_latest_payloads())["now_playing"])
    daemon.terminate()

    assert compute_track_start_unix_s(now_playing) == pytest.approx(true_start_unix_s, abs=0.3)
    assert [event["event"] for event in daemon.track_events] == ["started", "stopped"]
    (play,) = read_plays()
    assert play.start_unix_s == pytest.approx(true_start_unix_s, abs=3)

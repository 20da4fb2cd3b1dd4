import asyncio
import csv
import io
import time
from dataclasses import replace

import pytest

from earmark.daemon.outputs.history.recorder import HistoryBacklog, HistoryRecorder
from earmark.daemon.outputs.history.store import HistoryStore, ScrobbleService, ScrobbleStatus
from earmark.daemon.runtime.clock import WallClock, get_monotonic_time
from earmark.daemon.state.room import Room
from earmark.engine.events import Started, Stopped
from tests.support.event_bus import publish_play, publish_started, run_in_background
from tests.support.servers import wait_until

CORRUPT_CONTENT = "not a database " * 99


def get_played_durations(history_store):
    return [record.played_duration_s for record in history_store.search_plays()]


def write_corrupt_file(history_store):
    history_store.path.parent.mkdir(parents=True)
    history_store.path.write_text(CORRUPT_CONTENT)


async def test_recorded_plays_are_listed_searched_and_exported_as_inert_text(room, history_store, track, earmark):
    assert earmark("history").stdout == ""

    async with run_in_background(HistoryRecorder(room, history_store)):
        publish_play(room, track, 65)
        publish_play(room, replace(track, id="b", title='=1+1,"x"\n\x1b[2J', artist="100%"), 5)

    assert [play["heard"] for play in earmark("history", "--json").json_objects] == [5, 65]
    assert earmark("history", "STRASSE", "tester").stdout.endswith("1:05  Tester - Straße (Fixtures)\n")
    assert [play["id"] for play in earmark("history", "%", "--json").json_objects] == ["b"]
    assert earmark("history", "--since", "2999-01-01").stdout == ""
    (row,) = csv.DictReader(io.StringIO(earmark("history", "--csv", "--last", "1").stdout))
    assert row["title"] == '\'=1+1,"x"\ufffd\ufffd[2J'


async def test_recorder_merges_resumed_play_but_not_restarted_one(room, history_store, track):
    async with run_in_background(
        HistoryRecorder(room, history_store, scrobbles_pending={ScrobbleService.LISTENBRAINZ: asyncio.Event()})
    ):
        publish_play(room, track, 60)
        publish_play(room, track, 60, position_s=60)
        publish_play(room, track, 60)

    plays = [(record.played_duration_s, record.scrobble_status) for record in history_store.search_plays()]
    assert plays == [(60, None), (120, ScrobbleStatus.PENDING)]


@pytest.mark.parametrize(
    ("gap_s", "resume_position_s", "track_changes", "is_merged"),
    [
        (20, 56, {}, True),
        (20, 54, {}, False),
        (20, 84, {}, True),
        (20, 86, {}, False),
        (1799, 60, {}, True),
        (1801, 60, {}, False),
        (20, 60, {"id": "b"}, False),
        (20, 60, {"kind": "sound"}, False),
    ],
)
async def test_recorder_merges_only_within_gap_and_position_limits(
    room, history_store, track, gap_s, resume_position_s, track_changes, is_merged
):
    next_track = replace(track, **track_changes)
    last_detection_time_s = 1000
    resume_time_s = last_detection_time_s + gap_s

    async with run_in_background(HistoryRecorder(room, history_store)):
        room.state.publish_event(Stopped(0, track, position=60, heard=60, ago=3), last_detection_time_s + 3)
        room.state.publish_event(Started(0, next_track, resume_position_s, 1, 1, 1), resume_time_s)
        room.state.publish_event(Stopped(0, next_track, resume_position_s + 10, heard=10), resume_time_s + 10)

    assert get_played_durations(history_store) == ([70] if is_merged else [10, 60])


@pytest.mark.parametrize(
    ("clock_errors_s", "synchronized_from_index", "expected_errors_s"),
    [
        pytest.param([-86_400, 0], 1, [0, 0], id="first synchronization"),
        pytest.param([-86_400, 0], None, [0, 0], id="unreported first synchronization"),
        pytest.param([3600, 0], 1, [0, 0], id="clock ahead at boot"),
        pytest.param([-86_400, -90_000, 0], 2, [0, 0, 0], id="manual change before synchronization"),
        pytest.param([0, 3600], 0, [0, 3600], id="synchronized clock set forward"),
        pytest.param([0, -3600], None, [0, -3600], id="clock set backward"),
        pytest.param([-86_400, 0, 3600], None, [0, 0, 3600], id="second jump"),
        pytest.param([0, 3600, 0], 0, [0, 0, 0], id="reversed jump"),
        pytest.param([0, 3600, 0], None, [0, 0, 0], id="reversed jump without synchronization"),
    ],
)
async def test_clock_jump_redates_only_misdated_plays(
    history_store, track, clock_errors_s, synchronized_from_index, expected_errors_s
):
    clock_index = 0
    room = Room("kitchen", wall_clock=WallClock(lambda: time.time() + clock_errors_s[clock_index]))
    backlog = HistoryBacklog(
        is_clock_synchronized=lambda: synchronized_from_index is not None and clock_index >= synchronized_from_index
    )

    async with run_in_background(HistoryRecorder(room, history_store, backlog=backlog)):
        for play_index in range(len(clock_errors_s)):
            publish_started(room, replace(track, id=str(play_index)))
            clock_index = min(play_index + 1, len(clock_errors_s) - 1)  # the clock jumps during the play
            room.state.publish_event(Stopped(0, replace(track, id=str(play_index)), 1, heard=1))

    errors_s = [record.start_unix_s - time.time() for record in history_store.search_plays()]
    assert errors_s[::-1] == pytest.approx(expected_errors_s, abs=600)


async def test_reload_continues_plays_of_all_streams(history_store, track):
    backlog = HistoryBacklog()
    tracks = [track, replace(track, id="b")]
    for start_time_s, position_s in (1000, 0), (1063, 63):
        room = Room("kitchen")
        async with run_in_background(HistoryRecorder(room, history_store, backlog=backlog)):
            for playing_track in tracks:
                room.state.publish_event(Started(0, playing_track, position_s, 1, 1, 1), start_time_s)
            for playing_track in tracks:
                room.state.publish_event(Stopped(0, playing_track, position_s + 60, heard=60), start_time_s + 60)

    assert get_played_durations(history_store) == [120, 120]


@pytest.mark.parametrize(("is_superseded", "expected_plays"), [(False, [(90, None)]), (True, [])])
async def test_checkpoint_stores_play_in_progress_until_stop_replaces_it(
    room, history_store, track, is_superseded, expected_plays
):
    backlog = HistoryBacklog()
    start_time_s = get_monotonic_time()
    recorder = HistoryRecorder(
        room,
        history_store,
        scrobbles_pending={ScrobbleService.LISTENBRAINZ: asyncio.Event()},
        backlog=backlog,
        checkpoint_interval_s=0.02,
        get_monotonic_time=lambda: start_time_s + 150,
    )

    async with run_in_background(recorder):
        room.state.publish_event(Started(0, track, 0, 1, 1, 1), start_time_s)
        await wait_until(lambda: history_store.get_pending_scrobbles(1))  # what a power failure would leave
        assert get_played_durations(history_store) == [pytest.approx(150)]
        assert history_store.get_pending_scrobbles(1, backlog.get_provisional_keys()) == []
        room.state.publish_event(Stopped(0, track, 90, heard=90, superseded=is_superseded))

    plays = [(record.played_duration_s, record.scrobble_status) for record in history_store.search_plays()]
    assert plays == expected_plays


async def test_recorder_queues_plays_and_preserves_corrupt_file(room, history_store, track, caplog):
    write_corrupt_file(history_store)

    async with run_in_background(HistoryRecorder(room, history_store)):
        publish_play(room, track, 10)
        await wait_until(lambda: room.health.current.warnings)
        assert history_store.path.read_text() == CORRUPT_CONTENT
        history_store.path.unlink()
        publish_play(room, track, 20)

    assert get_played_durations(history_store) == [20, 10]
    assert room.health.current.warnings == ()
    assert caplog.text.count("Move it away") == 1


async def test_recorder_retries_failed_write_without_new_play(room, history_store, track):
    write_corrupt_file(history_store)

    async with run_in_background(HistoryRecorder(room, history_store, retry_interval_s=0.05)):
        publish_play(room, track, 10)
        await wait_until(lambda: room.health.current.warnings)
        history_store.path.unlink()
        await wait_until(lambda: not room.health.current.warnings)
        assert get_played_durations(history_store) == [10]


async def test_backlog_carries_unwritten_plays_to_next_recorder(room, history_store, track, tmp_path):
    write_corrupt_file(history_store)
    backlog = HistoryBacklog()
    async with run_in_background(HistoryRecorder(room, history_store, backlog=backlog)):
        publish_play(room, track, 10)

    next_room = Room("kitchen")
    next_store = HistoryStore(tmp_path / "next.db")
    async with run_in_background(HistoryRecorder(next_room, next_store, backlog=backlog)):
        await wait_until(lambda: get_played_durations(next_store))
        publish_play(next_room, track, 20)

    assert get_played_durations(next_store) == [20, 10]

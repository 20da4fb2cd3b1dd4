"""The play state machine, on tables of estimates. Each row is an input time and the estimates at that time."""

import pytest

from earmark.dsp.constants import HOP_S
from earmark.dsp.matching.alignment import Alignment
from earmark.engine.events import MICROPHONE_STREAM, Stopped
from earmark.engine.parameters import DEFAULT_PARAMETERS
from earmark.engine.timeline import Timeline
from earmark.engine.tracking.estimate import TrackEstimate
from earmark.engine.tracking.play_state import PlayStateMachine
from earmark.index.track import Track

SONG = Track("song", None, "Song", duration=200)
COPY = Track("copy", None, "Copy", duration=200)  # the same recording as SONG
OTHER = Track("other", None, "Other", duration=200)
BELL = Track("bell", None, "Bell", duration=3, kind="sound")
MUSIC_STREAM = "music-1"


def create_estimate(track=SONG, offset_s=0, *, start_s=0, detected_s, cusum=0, stream_id=MICROPHONE_STREAM, **fields):
    """Return an estimate of `track` at position `time + offset_s`, accepted 1 s after `start_s`."""
    return TrackEstimate(
        stream_id,
        track,
        track_key=1,
        alignment=Alignment(offset_s / HOP_S),
        confidence=0.99,
        start_frame=round(start_s / HOP_S),
        accepted_frame=round((start_s + 1) / HOP_S),
        last_detected_frame=round(detected_s / HOP_S),
        cusum=cusum,
        **fields,
    )


def create_machine(timeline=None):
    def are_duplicates(first, second):
        return {first.track, second.track} == {SONG, COPY}

    return PlayStateMachine(timeline or Timeline(DEFAULT_PARAMETERS.dropout), are_duplicates, DEFAULT_PARAMETERS)


def summarize_event(event):
    summary = f"{event.at:g}: {type(event).__name__} {event.track.title} at {event.position:.1f}"
    return f"{summary}, heard {event.heard:.0f}, ago {event.ago:.0f}" if isinstance(event, Stopped) else summary


def run_table(machine, rows):
    events = [event for time_s, *estimates in rows for event in machine.update_plays(time_s, estimates).events]
    return [summarize_event(event) for event in events]


FIRST_ROW = (2, create_estimate(detected_s=2))
STARTED = "2: Started Song at 2.0"
DETECTED_UNTIL_16 = create_estimate(detected_s=16, cusum=0.5)
NEAR_THE_END = create_estimate(detected_s=192, cusum=0.5)

SINGLE_STREAM_CASES = {
    "steady": ([(9, create_estimate(detected_s=9))], []),
    "masked": ([(18, DETECTED_UNTIL_16), (20, create_estimate(detected_s=20))], []),
    "lost": ([(19, create_estimate(detected_s=16, cusum=1)), (20,)], ["19: Stopped Song at 16.0, heard 16, ago 3"]),
    "small drift": ([(9, create_estimate(offset_s=0.08, detected_s=9))], []),
    "drift": (
        [(9, create_estimate(offset_s=0.3, detected_s=9)), (10, create_estimate(offset_s=0.3, detected_s=10))],
        ["9: PositionCorrection Song at 9.3"],
    ),
    "drift without confidence": ([(9, create_estimate(offset_s=0.3, detected_s=8, cusum=0.1))], []),
    "seek": (
        [
            (18, create_estimate(offset_s=40, start_s=16, detected_s=18)),
            (34, create_estimate(offset_s=40, start_s=16, detected_s=32, cusum=1)),
        ],
        ["18: Moved Song at 58.0", "34: Stopped Song at 72.0, heard 32, ago 2"],
    ),
    "seek to the start": ([(18, create_estimate(offset_s=-16, start_s=16, detected_s=18))], ["18: Moved Song at 2.0"]),
    "replay": (
        [(194, create_estimate(offset_s=-192, start_s=192, detected_s=194, predecessor=NEAR_THE_END))],
        ["194: Stopped Song at 192.0, heard 192, ago 2", "194: Started Song at 2.0"],
    ),
    "next track": (
        [(18, create_estimate(OTHER, -16, start_s=16, detected_s=18, predecessor=DETECTED_UNTIL_16))],
        ["18: Stopped Song at 16.0, heard 16, ago 2", "18: Started Other at 2.0"],
    ),
}


@pytest.mark.parametrize(("rows", "expected"), SINGLE_STREAM_CASES.values(), ids=SINGLE_STREAM_CASES)
def test_machine_turns_one_stream_into_events(rows, expected):
    assert run_table(create_machine(), [FIRST_ROW, *rows]) == [STARTED, *expected]


def create_separated(*arguments, **fields):
    return create_estimate(*arguments, stream_id=MUSIC_STREAM, **fields)


TWO_STREAM_CASES = {
    "the last stream ends the play": (
        [
            (9, create_estimate(detected_s=9), create_separated(start_s=8, detected_s=9)),
            (19, create_estimate(detected_s=16, cusum=1), create_separated(start_s=8, detected_s=19)),
            (34, create_separated(start_s=8, detected_s=32, cusum=1)),
        ],
        ["34: Stopped Song at 32.0, heard 32, ago 2"],
    ),
    "handover in one block": ([(19, create_estimate(detected_s=16, cusum=1), create_separated(detected_s=19))], []),
    "duplicate": ([(9, create_estimate(detected_s=9), create_separated(COPY, detected_s=9))], []),
    "second loudspeaker": (
        [(9, create_estimate(detected_s=9), create_separated(OTHER, detected_s=9))],
        ["9: Started Other at 9.0"],
    ),
    "fading play yields": (
        [(18, DETECTED_UNTIL_16, create_separated(OTHER, -16, start_s=16, detected_s=18))],
        ["18: Stopped Song at 16.0, heard 16, ago 2", "18: Started Other at 2.0"],
    ),
    "fading play outlasts a sound": (
        [(18, DETECTED_UNTIL_16, create_separated(BELL, -16, start_s=16, detected_s=18))],
        ["18: Started Bell at 2.0"],
    ),
    "another repetition does not move the play": (
        [
            (9, create_estimate(detected_s=9), create_separated(offset_s=60, start_s=7, detected_s=9)),
            (18, DETECTED_UNTIL_16, create_separated(offset_s=60, start_s=7, detected_s=18)),
        ],
        [],
    ),
    "either stream reports a seek, once": (
        [
            (18, DETECTED_UNTIL_16, create_separated(offset_s=60, start_s=16, detected_s=18)),
            (
                19,
                create_estimate(offset_s=60, start_s=16, detected_s=19),
                create_separated(offset_s=60, start_s=16, detected_s=19),
            ),
        ],
        ["18: Moved Song at 78.0"],
    ),
}


@pytest.mark.parametrize(("rows", "expected"), TWO_STREAM_CASES.values(), ids=TWO_STREAM_CASES)
def test_machine_fuses_two_streams(rows, expected):
    assert run_table(create_machine(), [FIRST_ROW, *rows]) == [STARTED, *expected]


def test_stopped_play_releases_the_streams_that_still_track_it():
    machine = create_machine()
    run_table(machine, [FIRST_ROW])
    update = machine.update_plays(18, [DETECTED_UNTIL_16, create_separated(OTHER, start_s=16, detected_s=18)])
    assert update.released_streams == [MICROPHONE_STREAM]
    assert machine.get_stream_tracks() == {MUSIC_STREAM: OTHER}


LOST_AT_THE_DROPOUT = (22, create_estimate(detected_s=20, cusum=1))
FOUND_AFTER_THE_DROPOUT = (23, create_estimate(offset_s=60, start_s=20, detected_s=23))
LOST_LATER = (42, create_estimate(offset_s=60, start_s=20, detected_s=32, cusum=1))
CONTINUED = ["23: PositionCorrection Song at 83.0", "42: Stopped Song at 92.0, heard 92, ago 10"]

DROPOUT_CASES = {
    "found at once": ([FOUND_AFTER_THE_DROPOUT, LOST_LATER], CONTINUED),
    "lost and found": ([LOST_AT_THE_DROPOUT, FOUND_AFTER_THE_DROPOUT, LOST_LATER], CONTINUED),
    "seek": ([(23, create_estimate(offset_s=127, start_s=20, detected_s=23))], ["23: Moved Song at 150.0"]),
    "ended": ([LOST_AT_THE_DROPOUT, (32,), (33,)], ["33: Stopped Song at 20.0, heard 20, ago 73"]),
    "replaced": (
        [LOST_AT_THE_DROPOUT, (25, create_estimate(OTHER, -16, start_s=20, detected_s=25))],
        ["25: Stopped Song at 20.0, heard 20, ago 65", "25: Started Other at 9.0"],
    ),
}


@pytest.mark.parametrize(("rows", "expected"), DROPOUT_CASES.values(), ids=DROPOUT_CASES)
def test_machine_bridges_a_dropout_of_one_minute(rows, expected):
    timeline = Timeline(DEFAULT_PARAMETERS.dropout)
    machine = create_machine(timeline)
    timeline.record_clock_offset(0, 1000)
    assert run_table(machine, [FIRST_ROW]) == [STARTED]
    timeline.record_clock_offset(20, 1060)
    assert run_table(machine, rows) == expected


def test_end_of_input_stops_every_play():
    machine = create_machine()
    run_table(machine, [(16, create_estimate(detected_s=16), create_separated(OTHER, start_s=8, detected_s=16))])
    assert [summarize_event(event) for event in machine.stop_plays(16)] == [
        "16: Stopped Song at 16.0, heard 16, ago 0",
        "16: Stopped Other at 16.0, heard 8, ago 0",
    ]
    assert machine.get_stream_tracks() == {}


def test_corrected_version_supersedes_the_play_and_inherits_its_start():
    machine = create_machine()
    run_table(machine, [FIRST_ROW])
    wrong_version = create_estimate(detected_s=16)
    correction = create_estimate(OTHER, 3, start_s=14, detected_s=16, predecessor=wrong_version, is_correction=True)

    update = machine.update_plays(16, [correction])
    (final_stop,) = machine.update_plays(32, [create_estimate(OTHER, 3, detected_s=32, cusum=1)]).events

    expected = ["16: Stopped Song at 16.0, heard 16, ago 0", "16: Started Other at 19.0"]
    assert [summarize_event(event) for event in update.events] == expected
    assert update.events[0].superseded
    assert summarize_event(final_stop) == "32: Stopped Other at 35.0, heard 32, ago 0"
    assert not final_stop.superseded


def test_resolved_ambiguity_updates_the_published_state():
    machine = create_machine()
    (started,) = machine.update_plays(2, [create_estimate(detected_s=2, undecided=("version",))]).events
    (correction,) = machine.update_plays(9, [create_estimate(detected_s=9)]).events
    assert started.undecided == ("version",)
    assert (summarize_event(correction), correction.undecided) == ("9: PositionCorrection Song at 9.0", ())

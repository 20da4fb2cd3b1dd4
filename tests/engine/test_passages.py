import pytest

from earmark.engine.events import Match, Moved, PositionCorrection, Started, Stopped
from earmark.engine.music_detector import MusicChange
from earmark.engine.passages import Interval, Passage, create_passages, find_unknown_music
from earmark.index.track import Track

TRACK = Track("id", None, "Title", duration=500)


def test_passage_speed_is_mean_between_jumps():
    events = [
        Started(2, TRACK, 12.12, 1.0, 1.0, 1.0),
        PositionCorrection(10, TRACK, 20.6, 1.07, 1.0, 1.0),
        Moved(20, TRACK, 200, 1.05, 1.0, 1.0),
        Stopped(72, TRACK, 253, heard=70, ago=2),
    ]

    (passage,) = create_passages(events)

    assert (passage.match.speed, passage.match.position, passage.begins, passage.ends) == pytest.approx(
        (1.06, 10, 0, 70)
    )


def test_passage_keeps_nominal_speed_within_position_error():
    (passage,) = create_passages([Started(2, TRACK, 2, 1.0, 1.0, 1.0), Stopped(12, TRACK, 12.05, heard=12)])

    assert passage.match.speed == 1


def test_unknown_music_excludes_plays_and_short_remainders():
    match = Match(TRACK, 0, 1, 1, 1)
    changes = [MusicChange(True, 0), MusicChange(False, 105), MusicChange(True, 200), MusicChange(False, 230)]

    intervals = find_unknown_music(changes, [Passage(match, 3, 40), Passage(match, 70, 100)])

    assert list(intervals) == [Interval(40, 70), Interval(200, 230)]

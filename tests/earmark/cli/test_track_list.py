import pytest

from earmark.cli.track_list import CueSheetError, TrackListEntry, format_cue_lines
from earmark.engine.events import Match
from earmark.index.media.cue_sheet import parse_cue_sheet
from earmark.index.track import Track


def create_entry(start_s, end_s, title="Title", **tags):
    return TrackListEntry(start_s, end_s, Match(Track("id", None, title, **tags), 0.0, 1.06, 1.0, 1.0))


def parse_tracks(entries):
    return parse_cue_sheet("\n".join(format_cue_lines("mix.mp3", entries))).tracks_by_file["mix.mp3"]


def test_cue_sheet_has_pregap_for_talk_and_no_track_for_sound():
    entries = [create_entry(1, 60, artist="A"), create_entry(5, 7, kind="sound"), TrackListEntry(70.2, 90, None)]

    assert format_cue_lines("radio/mix.mp3", entries) == [
        'TITLE "mix"',
        'FILE "mix.mp3" MP3',
        "  TRACK 01 AUDIO",
        '    TITLE "Title"',
        '    PERFORMER "A"',
        "    REM SPEED 1.0600",
        "    INDEX 01 00:00:00",
        "  TRACK 02 AUDIO",
        '    TITLE "Unknown music"',
        "    INDEX 00 01:00:00",
        "    INDEX 01 01:10:15",
    ]


def test_cue_sheet_keeps_tag_on_one_line_of_limited_length():
    (track,) = parse_tracks([create_entry(0, 9, 'a"\nTRACK 02 AUDIO\u2028' + 100 * "x")])

    assert track.title.startswith("a'\ufffdTRACK 02 AUDIO\ufffd")
    assert len(track.title) == 80


def test_cue_sheet_orders_tracks_that_start_together():
    tracks = parse_tracks([create_entry(0, 9), create_entry(0, 9), create_entry(0.001, 9)])

    assert [round(75 * track.start_s) for track in tracks] == [0, 1, 2]


def test_cue_sheet_holds_99_tracks():
    assert parse_tracks([create_entry(200 * index, 200 * index + 199) for index in range(99)])[-1].start_s == 19_600


@pytest.mark.parametrize(("track_count", "message"), [(0, "no music"), (100, "use --csv")])
def test_cue_sheet_refuses_invalid_track_count(track_count, message):
    with pytest.raises(CueSheetError, match=message):
        parse_tracks([create_entry(10 * index, 10 * index + 9) for index in range(track_count)])

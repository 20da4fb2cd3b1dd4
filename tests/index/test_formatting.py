import pytest

from earmark.index.formatting import MAX_TEXT_LENGTH, format_duration, format_track, make_printable, normalize_text
from earmark.index.track import Track


def test_make_printable_replaces_controls_and_surrogates():
    assert make_printable("a\x1b[2J\nb\x9b\udce9") == "a\ufffd[2J\ufffdb\ufffd\ufffd"


def test_make_printable_keeps_joiners_and_wide_spaces():
    text = "می\u200cخواهم\u3000[bold]"
    assert make_printable(text) == text


@pytest.mark.parametrize(("duration_s", "expected"), [(-0.2, "0:00"), (73.9, "1:13"), (3605, "1:00:05")])
def test_format_duration_truncates_to_whole_seconds(duration_s, expected):
    assert format_duration(duration_s) == expected


@pytest.mark.parametrize(
    ("artist", "album", "expected"),
    [(None, None, "Title"), ("Artist", None, "Artist - Title"), ("Artist", "Album", "Artist - Title (Album)")],
)
def test_format_track_omits_unknown_tags(artist, album, expected):
    assert format_track(Track("", None, "Title", artist, album)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [(None, None), (" \n", None), (" Cafe\u0301 ", "Caf\u00e9"), ("x" * 501, "x" * MAX_TEXT_LENGTH)],
    ids=["none", "blank", "decomposed", "long"],
)
def test_normalize_text_strips_composes_and_truncates(text, expected):
    assert normalize_text(text) == expected

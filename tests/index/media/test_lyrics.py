import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earmark.index.media.lyrics import Lyrics, parse_lyrics
from tests.index.media.texts import FRAGMENTS, LRC

TIMED_LYRICS = Lyrics(("One", "Two", "Three"), (1.0, 2.5, 4.0))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LRC, Lyrics(("Chorus", "Verse één", "Chorus", ""), (2, 3.5, 9, 10.5))),
        ("[00:01]Original\n[00:01]Translation", Lyrics(("Original",), (1,))),
        ("[ar:Tester]\nPlain\n\ntext", Lyrics(("Plain", "", "text"))),
        ("[01:00:01.50]<01:00:01.50>Hours\n[01:02:50]Fraction", Lyrics(("Fraction", "Hours"), (62.5, 3601.5))),
    ],
    ids=["offset and repeats", "translation", "plain text", "hours"],
)
def test_parse_lyrics_returns_lines_in_time_order(text, expected):
    assert parse_lyrics(text) == expected


@pytest.mark.parametrize(("position_s", "expected"), [(0, ("", 1)), (1, ("One", 2.5)), (5, ("Three", math.inf))])
def test_get_line_at_returns_line_and_next_start_time(position_s, expected):
    assert TIMED_LYRICS.get_line_at(position_s) == expected


def test_extract_interval_includes_start_and_excludes_end():
    assert TIMED_LYRICS.extract_interval(1.0, 4.0) == Lyrics(("One", "Two"), (0.0, 1.5))


def test_extract_interval_of_plain_text_is_empty():
    assert Lyrics(("Plain",)).extract_interval(0.0, math.inf) == Lyrics()


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)))
def test_parse_lyrics_returns_strictly_ascending_times_for_any_text(fragments):
    start_times_s = parse_lyrics("".join(fragments)).start_times_s
    assert list(start_times_s) == sorted(set(start_times_s))

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earmark.index.errors import MetadataError
from earmark.index.media.cue_sheet import CueSheet, CueTrack, parse_cue_sheet
from tests.index.media.texts import CUE_SHEET, FRAGMENTS


def test_parse_cue_sheet_starts_tracks_at_index_01():
    tracks = [CueTrack(1, "Jóga", None, 0.0), CueTrack(2, 'The "Second" One', "Guest", 8.2)]
    assert parse_cue_sheet(CUE_SHEET) == CueSheet("Live", "Björk", {"album.wav": tracks})


@pytest.mark.parametrize(
    ("file_name", "belongs_to_file", "expected_count"),
    [("ALBUM.WAV", False, 2), ("album.flac", False, 2), ("other.flac", True, 2), ("other.flac", False, 0)],
)
def test_find_tracks_matches_renamed_file(file_name, belongs_to_file, expected_count):
    assert len(parse_cue_sheet(CUE_SHEET).find_tracks(file_name, belongs_to_file=belongs_to_file)) == expected_count


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "0 tracks"),
        ("TRACK 01\nINDEX 01 0:0:0\n" * 1000, "1000 tracks"),
        (CUE_SHEET.replace("TRACK 02", "TRACK two"), "line 8 lacks a number"),
        (CUE_SHEET.replace("INDEX 01 00:08:15", ""), "track 2 has no INDEX 01"),
    ],
    ids=["empty", "too many tracks", "invalid number", "missing start"],
)
def test_parse_cue_sheet_rejects_malformed_sheet(text, message):
    with pytest.raises(MetadataError, match=message):
        parse_cue_sheet(text)


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)))
def test_parse_cue_sheet_returns_tracks_or_raises_metadata_error(fragments):
    with suppress(MetadataError):
        assert parse_cue_sheet(" ".join(fragments)).tracks_by_file


@pytest.mark.parametrize("data_track", ["TRACK 03 MODE1/2352\nINDEX 01 00:00:00", "TRACK 03 MODEx/2xxx"])
def test_parse_cue_sheet_omits_data_tracks(data_track):
    assert parse_cue_sheet(CUE_SHEET + data_track) == parse_cue_sheet(CUE_SHEET)

import numpy as np
import pytest

from earmark.engine.parameters import SeparationOptions
from earmark.index.library import Library
from tests.support.audio_files import generate_png, write_audio
from tests.support.recognition import collect_events, run_pipeline, summarize_plays
from tests.support.record_sides import generate_side, get_slice

CUE_SHEET = """
PERFORMER "Band"
TITLE "Album"
FILE "rip.wav" WAVE
TRACK 04 AUDIO
TITLE "Été"
INDEX 01 00:06:00
TRACK 05 AUDIO
TITLE "Duet"
PERFORMER "Guest"
INDEX 01 00:28:00
TRACK 06 AUDIO
INDEX 01 00:52:00
"""


@pytest.fixture
def learn_side(earmark, tmp_path):
    input_path = write_audio(tmp_path / "side.wav", generate_side())
    library_directory = tmp_path / "library"
    return lambda *flags: earmark(
        "learn", "Side A", "--music", "--input", input_path, "--library", library_directory, "--json", *flags
    )


def list_fields(result, *keys):
    return [tuple(track[key] for key in keys) for track in result.json_objects]


def test_learned_tracks_have_titles_and_cover_and_play_separately(learn_side, tmp_path):
    cover_path = tmp_path / "front.png"
    cover_path.write_bytes(generate_png())

    result = learn_side("--artist", "Band", "--track", "A", "--track", "B", "--track", "C", "--cover", cover_path)

    assert list_fields(result, "title", "artist", "album") == [(title, "Band", "Side A") for title in "ABC"]
    assert [track["duration"] for track in result.json_objects] == pytest.approx([20, 20, 20], abs=1.5)
    line_input = np.outer(generate_side()[get_slice(20, 60)], np.float32([1, 0.8]))
    with Library(tmp_path / "library") as library:
        assert {library.cover(track) for track in library.tracks().values()} == {generate_png()}
        events = collect_events(run_pipeline(library, line_input, separation=SeparationOptions()))
    assert summarize_plays(events) == "Started A, Stopped A, Started B, Stopped B, Started C, Stopped C"


def test_cue_sheet_names_tracks(learn_side, tmp_path):
    cue_sheet_path = tmp_path / "side.cue"
    cue_sheet_path.write_text(CUE_SHEET)

    assert list_fields(learn_side("--cue", cue_sheet_path), "title", "artist", "album") == [
        ("Été", "Band", "Album"),
        ("Duet", "Guest", "Album"),
        ("Side A, track 6", "Band", "Album"),
    ]


def test_surplus_titles_misname_nothing_and_side_can_be_replaced(learn_side, tmp_path):
    result = learn_side(*(f"--track={title}" for title in "ABCD"))

    assert "titles do not fit" in result.stderr
    assert list_fields(result, "title") == [(f"Side A, track {number}",) for number in (1, 2, 3)]
    assert learn_side().exit_status == 1
    learn_side("--replace", "--no-split")
    with Library(tmp_path / "library") as library:
        (track,) = library.tracks().values()
    assert (track.title, track.duration) == ("Side A", pytest.approx(66, abs=1.5))


@pytest.mark.parametrize("flag", ["--cover", "--cue"])
def test_invalid_file_is_refused_before_recording(learn_side, tmp_path, flag):
    (tmp_path / "notes.txt").write_text("neither an image nor a cue sheet")

    result = learn_side(flag, tmp_path / "notes.txt")

    assert (result.exit_status, flag in result.stderr) == (2, True)
    assert not (tmp_path / "library").exists()

"""Cue sheets, covers and lyrics, from the files on disk to the stored tracks."""

import math

import mediafile
import numpy as np
import pytest
from mutagen.flac import FLAC, CueSheet, CueSheetTrack, CueSheetTrackIndex
from mutagen.id3 import ID3, SYLT

import earmark
from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.ingest.add import add
from earmark.index.media.lyrics import Lyrics
from tests.index.media.texts import CUE_SHEET, LRC
from tests.support.audio_files import generate_png, write_audio, write_song


@pytest.fixture
def album_path(tmp_path):
    """Write the two tracks of `CUE_SHEET` as one file."""
    return write_audio(tmp_path / "music/album.flac", np.concatenate([generate_music(1, 8.2), generate_music(2, 10)]))


@pytest.mark.parametrize(
    ("name", "encoding", "newline"),
    [
        ("album.cue", "utf-8", "\n"),
        ("OTHER.CUE", "utf-8-sig", "\r\n"),
        ("a.cue", "utf-16", "\r"),
        ("a.cue", "cp1252", "\r\n"),
    ],
)
def test_cue_sheet_splits_file_in_any_encoding(empty_library, album_path, name, encoding, newline):
    (album_path.parent / name).write_text(CUE_SHEET, encoding, newline=newline)

    outcomes = add(empty_library, album_path.parent)

    tracks = empty_library.tracks().values()
    assert [(track.number, track.title, track.artist, track.album) for track in tracks] == [
        (1, "Jóga", "Björk", "Live"),
        (2, 'The "Second" One', "Guest", "Live"),
    ]
    assert [(track.start, track.duration) for track in tracks] == [(0, 8.2), (8.2, 10)]
    assert ("save it as UTF-8" in (outcomes[0].problem or "")) == (encoding == "cp1252")


def test_position_and_lyrics_count_from_start_of_cue_track(empty_library, album_path):
    tags = FLAC(album_path)
    tags["CUESHEET"] = CUE_SHEET
    tags.save()
    album_path.with_suffix(".lrc").write_text(LRC)
    add(empty_library, album_path)

    match = earmark.identify(empty_library, generate_music(2, 10)[3 * SAMPLE_RATE_HZ :], SAMPLE_RATE_HZ).match

    assert (match.track.number, match.position) == (2, pytest.approx(3, abs=0.1))
    assert empty_library.get_lyrics(match.track) == Lyrics(("Chorus", ""), (0.8, 2.3))


def test_cue_sheet_is_followed_when_created_edited_moved_and_deleted(empty_library, album_path):
    def add_and_get_results():
        return [outcome.result for outcome in add(empty_library, album_path.parent.parent, prune=True)]

    sheet_path = album_path.with_suffix(".cue")
    assert add_and_get_results() == ["added"]
    sheet_path.write_text(CUE_SHEET)
    assert add_and_get_results() == ["added", "added", "removed"]
    assert add_and_get_results() == ["unchanged", "unchanged"]
    sheet_path.write_text(CUE_SHEET.replace("Live", "Alive"))
    assert add_and_get_results() == ["updated", "updated"]
    moved_directory = album_path.parent.rename(album_path.parent.with_name("moved"))
    assert add_and_get_results() == ["moved", "moved"]
    (moved_directory / sheet_path.name).unlink()
    assert add_and_get_results() == ["added", "removed", "removed"]


@pytest.mark.parametrize(
    ("timestamp", "expected_warning"),
    [("8 seconds", "line 12 lacks a time"), ("00:00:00", "does not begin after"), ("30:00:00", "past the end")],
)
def test_invalid_cue_sheet_warns_and_keeps_whole_file(empty_library, album_path, timestamp, expected_warning):
    album_path.with_suffix(".cue").write_text(CUE_SHEET.replace("00:08:15", timestamp))

    (outcome,) = add(empty_library, album_path)

    assert (outcome.result, outcome.track.duration) == ("added", 18.2)
    assert expected_warning in outcome.problem


def test_cue_sheet_with_one_file_per_track_splits_nothing(empty_library, album_path):
    text = CUE_SHEET.replace("    INDEX 01 00:08:15", 'FILE "b.wav" WAVE\nINDEX 01 00:00:00')
    album_path.with_suffix(".cue").write_text(text)

    (outcome,) = add(empty_library, album_path)

    assert (outcome.track.title, outcome.problem) == ("Jóga", None)


def test_new_sidecar_cover_and_lyrics_update_track(empty_library, tmp_path):
    path = write_song(tmp_path / "music/Song.flac", lyrics="Plain\nwords")
    (outcome,) = add(empty_library, path)
    assert empty_library.get_lyrics(outcome.track) == Lyrics(("Plain", "words"))

    (path.parent / "Folder.PNG").write_bytes(generate_png())
    (path.parent / "song.LRC").write_text(LRC, "utf-8-sig", newline="\r\n")
    (outcome,) = add(empty_library, path)

    assert (outcome.result, empty_library.cover(outcome.track)) == ("updated", generate_png())
    assert empty_library.get_lyrics(outcome.track) == Lyrics(("Chorus", "Verse één", "Chorus", ""), (2, 3.5, 9, 10.5))


def test_id3_synchronized_lyrics_override_plain_lyrics(empty_library, tmp_path):
    path = write_song(tmp_path / "a.mp3", lyrics="Plain")
    tags = ID3(path)
    tags.add(SYLT(encoding=3, lang="eng", format=2, type=1, text=[("One", 1000), ("Two", 2500)]))
    tags.save()

    (outcome,) = add(empty_library, path)

    lyrics = empty_library.get_lyrics(outcome.track)
    assert [lyrics.get_line_at(position_s) for position_s in (0, 1, 3)] == [("", 1), ("One", 2.5), ("Two", math.inf)]


@pytest.mark.parametrize(
    ("content_type", "expected"),
    [(1, Lyrics(("Strangers in", "the night"), (1, 3))), (5, Lyrics())],
    ids=["text", "chords"],
)
def test_id3_syllables_are_joined_and_chords_are_ignored(empty_library, tmp_path, content_type, expected):
    path = write_song(tmp_path / "a.mp3", title="Title")
    syllables = [("Strang", 1000), ("ers", 1500), (" in", 2000), ("\nthe", 3000), (" night", 3500)]
    tags = ID3(path)
    tags.add(SYLT(encoding=3, lang="eng", format=2, type=content_type, text=syllables))
    tags.save()

    (outcome,) = add(empty_library, path)

    assert (empty_library.get_lyrics(outcome.track) or Lyrics()) == expected


def test_cover_file_precedes_embedded_back_cover(empty_library, tmp_path):
    path = write_song(tmp_path / "a.flac", images=[mediafile.Image(generate_png(1), type=mediafile.ImageType.back)])
    assert empty_library.cover(add(empty_library, path)[0].track) == generate_png(1)

    (tmp_path / "cover.png").write_bytes(generate_png(2))
    assert empty_library.cover(add(empty_library, path)[0].track) == generate_png(2)


def test_one_track_cue_sheet_fills_only_missing_tags(empty_library, tmp_path):
    path = write_song(tmp_path / "a.flac", artist="Tagged")
    text = 'REM DISCNUMBER 2\nFILE "a.wav" WAVE\nTRACK 03 AUDIO\nTITLE "Suite"\nPERFORMER "Sheet"\nINDEX 01 00:02:00'
    path.with_suffix(".cue").write_text(text)

    (outcome,) = add(empty_library, path)

    track = outcome.track
    assert (str(track), track.disc, track.number, track.start, track.duration) == ("Tagged - Suite", 2, 3, 0, 6)


@pytest.mark.parametrize(("pregap_gain", "expected_hidden"), [(1, [(0, "Hidden track", 0)]), (0, [])])
def test_long_pregap_is_hidden_track_unless_silent(empty_library, tmp_path, pregap_gain, expected_hidden):
    pregap = pregap_gain * np.pad(generate_music(1, 5), (0, SAMPLE_RATE_HZ))
    path = write_audio(tmp_path / "a.flac", np.concatenate([pregap, generate_music(2, 5)]))
    path.with_suffix(".cue").write_text('FILE "a.wav" WAVE\nTRACK 01 AUDIO\nINDEX 00 00:00:00\nINDEX 01 00:06:00')

    outcomes = add(empty_library, path)

    tracks = [(outcome.track.number, outcome.track.title, outcome.track.start) for outcome in outcomes]
    assert (tracks, outcomes[0].problem) == ([*expected_hidden, (1, "Track 1", 6)], None)


def test_flac_cue_sheet_block_splits_file(empty_library, album_path):
    audio = FLAC(album_path)
    audio.cuesheet = CueSheet(None)
    for number, start_s in [(1, 0), (2, 8.2)]:
        audio.cuesheet.tracks.append(CueSheetTrack(number, round(start_s * SAMPLE_RATE_HZ), isrc=b""))
        audio.cuesheet.tracks[-1].indexes.append(CueSheetTrackIndex(1, 0))
    audio.metadata_blocks.append(audio.cuesheet)
    audio.save()

    assert [outcome.track.start for outcome in add(empty_library, album_path)] == [0, 8.2]


def test_read_error_in_sidecar_file_fails_until_it_is_readable(empty_library, album_path):
    sheet_path = album_path.with_suffix(".cue")
    sheet_path.symlink_to("/proc/self/mem")  # a regular file, whose first page gives EIO
    (outcome,) = add(empty_library, album_path)
    assert (outcome.result, outcome.problem) == ("failed", "reading album.cue failed: input/output error")

    sheet_path.unlink()
    assert [outcome.result for outcome in add(empty_library, album_path)] == ["added"]

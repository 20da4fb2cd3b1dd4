"""`add`, and the commands that show its result: `list` and `info`."""

import os
from pathlib import Path

from tests.support.audio_files import write_song


def test_added_music_is_listed_and_counted(earmark, tmp_path):
    write_song(tmp_path / "music/a.mp3", 0, title="Alpha", artist="Someone")
    write_song(tmp_path / "music/live/b.ogg", 1)

    assert earmark("add", tmp_path / "music").stdout == "2 added.\n"

    assert [track["title"] for track in earmark("list", "--json").json_objects] == ["Alpha", "b"]
    assert earmark("list", "someONE", "alpha").stdout.endswith("0:06  Someone - Alpha\n")
    (info,) = earmark("info", "--json").json_objects
    assert (info["tracks"], info["duration"]) == (2, 12)


def test_add_reports_unreadable_file_with_status_1(earmark, tmp_path):
    write_song(tmp_path / "music/good.flac")
    (tmp_path / "music/bad.mp3").write_text("no audio here")

    result = earmark("add", tmp_path / "music", "--json")

    assert result.exit_status == 1
    assert [outcome["result"] for outcome in result.json_objects] == ["failed", "added"]
    assert "bad.mp3: it is not audio" in result.stderr


def test_list_escapes_control_characters_and_invalid_utf8(earmark, tmp_path):
    title = "\x1b[2Jtwo\nlines"
    write_song(tmp_path / "a.flac", title=title).rename(tmp_path / os.fsdecode(b"caf\xe9: a,b'.FLAC"))

    assert earmark("add", tmp_path).exit_status == 0

    assert earmark("list").stdout.endswith("\ufffd[2Jtwo\ufffdlines\n")
    (track,) = earmark("list", "--json").json_objects
    assert (Path(track["path"]).name, track["title"]) == ("caf\ufffd: a,b'.FLAC", title)

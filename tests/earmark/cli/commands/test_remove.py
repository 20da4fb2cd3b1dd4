import pytest

from tests.support.audio_files import TITLES, write_song


def test_remove_directory_drops_its_tracks_and_keeps_files(earmark, tmp_path):
    write_song(tmp_path / "music/a.flac", 0)
    removed_path = write_song(tmp_path / "music/live/b.flac", 1)
    earmark("add", tmp_path / "music")

    assert earmark("remove", tmp_path / "music/live").stdout == "1 removed.\n"

    assert [track["title"] for track in earmark("list", "--json").json_objects] == ["a"]
    assert removed_path.exists()


@pytest.mark.parametrize("target", ["", "nonsense", "music/1", "mus"])
def test_remove_unknown_target_removes_nothing(earmark, library, library_directory, monkeypatch, target):
    library.close()
    monkeypatch.chdir(library_directory.parent)

    assert earmark("remove", target, "--library", library.directory).exit_status == 1

    assert len(earmark("list", "--json", "--library", library.directory).json_objects) == len(TITLES)


def test_remove_needs_all_to_remove_every_file_track(earmark, library):
    library.close()
    options = ("--library", library.directory)

    refusal = earmark("remove", "/", *options)

    assert (refusal.exit_status, refusal.stdout) == (1, "1 failed.\n")
    assert "--all" in refusal.stderr
    assert earmark("remove", *options).exit_status == 2
    assert earmark("remove", "--all", *options).stdout == f"{len(TITLES)} removed.\n"

from earmark.index.ingest.remove import remove
from tests.support.audio_files import generate_png, write_song


def test_remove_keeps_cover_until_its_last_track_is_removed(add_files, music_directory, empty_library):
    for name in ("a.flac", "b.flac"):
        write_song(music_directory / "album" / name, cover=generate_png())
    first_track, second_track = (outcome.track for outcome in add_files(music_directory).values())

    remove(empty_library, first_track.id)
    assert empty_library.cover(second_track) == generate_png()

    remove(empty_library, second_track.path)
    assert empty_library.cover(second_track) is None


def test_remove_selects_tracks_below_directory(add_files, music_directory, empty_library):
    add_files(music_directory)

    outcomes = remove(empty_library, music_directory / "album", music_directory / "alb", allow_all=True)

    assert [outcome.result for outcome in outcomes] == ["failed", "removed", "removed"]
    assert len(empty_library) == 0


def test_remove_selects_nothing_for_empty_target(add_files, music_directory, empty_library, monkeypatch):
    add_files(music_directory)
    monkeypatch.chdir(music_directory)

    assert [outcome.result for outcome in remove(empty_library, "")] == ["failed"]
    assert len(empty_library) == 2

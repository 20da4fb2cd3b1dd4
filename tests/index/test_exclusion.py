import os

import pytest

from earmark.index.ingest.add import IngestOptions, add
from earmark.index.ingest.scanner import scan_paths
from tests.support.audio_files import write_song

FILES = ["Books/a.m4b", "Pop/Café [Live]/b.mp3", "Pop/c.mp3"]


@pytest.mark.parametrize(
    ("pattern", "expected_names"),
    [
        ("books/", "bc"),
        ("*.M4B", "bc"),
        ("Cafe\u0301 [Live]", "ac"),
        ("Pop/?.mp3", "ab"),
        ("~/link/Pop", "a"),
        ("~/music/*/c.mp3", "ab"),
        ("~", ""),
        *[(pattern, "abc") for pattern in ("Book", "music", "/Pop", "", "/")],
    ],
)
def test_scan_omits_what_a_pattern_matches(tmp_path, monkeypatch, pattern, expected_names):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in FILES:
        (tmp_path / "music" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "music" / name).touch()
    (tmp_path / "link").symlink_to("music")

    for root in "music", "link":
        scan = scan_paths([tmp_path / root], exclude_patterns=[pattern])
        assert "".join(os.path.basename(path)[0] for path in scan.files) == expected_names


def test_pruning_removes_excluded_tracks_which_do_not_return(empty_library, tmp_path):
    write_song(tmp_path / "music/Podcasts/2020/talk.flac", 0)
    write_song(tmp_path / "music/song.flac", 1)
    write_song(tmp_path / "other/Podcasts/kept.flac", 2)
    add(empty_library, tmp_path / "music", tmp_path / "other")

    def add_music(*, prune):
        outcomes = add(
            empty_library, tmp_path / "music", prune=prune, options=IngestOptions(exclude_patterns=("Podcasts",))
        )
        return {outcome.track.title: outcome.result for outcome in outcomes}

    assert add_music(prune=False) == {"song": "unchanged"}
    assert add_music(prune=True) == {"song": "unchanged", "talk": "removed"}
    assert add_music(prune=True) == {"song": "unchanged"}
    assert [track.title for track in empty_library.tracks().values()] == ["song", "kept"]

import shutil
from collections import Counter

import pytest

from earmark.index.ingest.partitioning import assign_part

PATHS = [f"/music/album {index // 12}/{index % 12 + 1:02} song {index}.flac" for index in range(3000)]


def test_assign_part_balances_parts():
    file_counts = Counter(assign_part(path, 3) for path in PATHS)

    assert sorted(file_counts) == [1, 2, 3]
    assert max(file_counts.values()) < 1.15 * min(file_counts.values())


def test_assign_part_moves_files_only_to_new_part():
    assert all(assign_part(path, 4) in (assign_part(path, 3), 4) for path in PATHS)


def test_assign_part_ignores_directory_and_unicode_normalization():
    for index in range(50):
        assert assign_part(f"/mnt/nas/Caf\u00e9 {index}.mp3", 7) == assign_part(f"/home/pi/Cafe\u0301 {index}.mp3", 7)


def test_assign_part_accepts_name_that_is_not_utf8():
    assert 1 <= assign_part("/music/\udcff.mp3", 7) <= 7


def test_add_command_adds_own_part_and_prunes_other_parts(earmark, library_directory, tmp_path):
    def list_titles(directory):
        return sorted(track["title"] for track in earmark("list", "--library", directory, "--json").json_objects)

    music_directory = library_directory.parent / "music"
    full_library = shutil.copytree(library_directory, tmp_path / "full")
    for part in (1, 2):
        result = earmark("add", music_directory, "--part", f"{part}/2", "--library", tmp_path / str(part))
        assert result.exit_status == 0
    assert sorted(list_titles(tmp_path / "1") + list_titles(tmp_path / "2")) == list_titles(full_library)

    earmark("add", music_directory, "--part", "2/2", "--library", full_library)
    assert len(list_titles(full_library)) == 4

    earmark("add", music_directory, "--part", "2/2", "--prune", "--library", full_library)
    assert list_titles(full_library) == list_titles(tmp_path / "2") != []


@pytest.mark.parametrize("part", ["0/3", "4/3", "2", "1/1000", "half"])
def test_add_command_rejects_invalid_part(earmark, part):
    result = earmark("add", "music", "--part", part)

    assert result.exit_status == 2
    assert "such as 2/3" in result.stderr

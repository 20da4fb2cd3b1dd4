import os

import pytest

from earmark.index.errors import MetadataError
from earmark.index.media.sidecar_files import SidecarFiles, SidecarFinder, read_binary_file


def test_find_sidecar_files_ignores_case_and_prefers_track_cover(tmp_path):
    for name in ("Folder.jpg", "Cover.png", "A.PNG", "A.LRC", "disc.CUE", "._disc.cue"):
        (tmp_path / name).touch()
    cue_sheet_paths = (f"{tmp_path}/disc.CUE",)
    finder = SidecarFinder()

    expected_sidecars = SidecarFiles(cue_sheet_paths, f"{tmp_path}/A.LRC", f"{tmp_path}/A.PNG")
    assert finder.find_sidecar_files(f"{tmp_path}/a.mp3") == expected_sidecars
    assert finder.find_sidecar_files(f"{tmp_path}/b.mp3") == (cue_sheet_paths, None, f"{tmp_path}/Cover.png")


def test_stat_signature_matches_format_1(tmp_path):
    for size_bytes, name in enumerate(["a.mp3", "disc.cue", "a.lrc", "cover.jpg"], start=1):
        (tmp_path / name).write_bytes(bytes(size_bytes))
        os.utime(tmp_path / name, ns=(0, 10 * size_bytes))

    assert SidecarFinder().compute_stat_signature(f"{tmp_path}/a.mp3") == "1:10 2:20 3:30 4:40"
    assert SidecarFinder().compute_stat_signature(f"{tmp_path}/missing.mp3") is None


def test_read_binary_file_rejects_file_over_limit(tmp_path):
    (tmp_path / "a.lrc").write_bytes(bytes(1025))

    assert len(read_binary_file(f"{tmp_path}/a.lrc", max_bytes=1025)) == 1025
    with pytest.raises(MetadataError, match="limit of 1 KiB"):
        read_binary_file(f"{tmp_path}/a.lrc", max_bytes=1024)

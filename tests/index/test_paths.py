import pytest

from earmark.index.paths import canonicalize_path, fsync_path, is_path_within


@pytest.mark.parametrize(
    ("path", "root", "expected"),
    [("/a/b", "/a/b", True), ("/a/b/c", "/a/b", True), ("/a/bc", "/a/b", False), ("/a", "/", True)],
)
def test_is_path_within_compares_whole_components(path, root, expected):
    assert is_path_within(path, root) == expected


def test_canonicalize_path_resolves_directory_links_but_not_file_links(tmp_path):
    (tmp_path / "album").mkdir()
    (tmp_path / "album/a.mp3").touch()
    (tmp_path / "album/b.mp3").symlink_to("a.mp3")
    (tmp_path / "link").symlink_to("album")

    assert canonicalize_path(tmp_path / "link") == str(tmp_path / "album")
    assert canonicalize_path(tmp_path / "link/b.mp3") == str(tmp_path / "album/b.mp3")


def test_fsync_path_accepts_files_and_directories_that_exist(tmp_path):
    (tmp_path / "file").touch()
    fsync_path(tmp_path / "file")
    fsync_path(tmp_path)
    with pytest.raises(FileNotFoundError):
        fsync_path(tmp_path / "missing")

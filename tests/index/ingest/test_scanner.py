from earmark.index.ingest.scanner import scan_paths

IGNORED_NAMES = ("cover.jpg", "all.m3u", "._a.mp3", ".DS_Store", "Thumbs.db", "@eaDir/a.mp3", ".Trash-1000/files/a.mp3")


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return tuple(str(directory / name) for name in names)


def test_scan_paths_finds_audio_in_order_and_ignores_other_files(tmp_path):
    expected_files = create_files(tmp_path, "...And Justice for All/1.flac", "a.mp3", "b/LOUD.MP3")
    create_files(tmp_path, *IGNORED_NAMES)

    scan = scan_paths([tmp_path])

    assert (scan.files, scan.failures) == (expected_files, {})


def test_scan_paths_finds_names_that_only_begin_like_system_names(tmp_path):
    expected_files = create_files(tmp_path, "#Recycled.mp3", ".Trash Talk/a.mp3", "Lost+Found Sessions/a.mp3")
    create_files(tmp_path, "#recycle/a.mp3", "lost+found/a.mp3")

    assert scan_paths([tmp_path]).files == expected_files


def test_scan_paths_accepts_unknown_extension_from_shell_glob(tmp_path):
    create_files(tmp_path, *IGNORED_NAMES)
    expected_files = create_files(tmp_path, "recording.webm")

    assert scan_paths(tmp_path.iterdir()).files == expected_files


def test_scan_paths_deduplicates_link_cycles_and_equivalent_paths(tmp_path):
    expected_files = create_files(tmp_path, "album/a.mp3")
    (tmp_path / "album/loop").symlink_to(tmp_path)

    scan = scan_paths([tmp_path, tmp_path / "album/loop/album/../album/a.mp3", tmp_path / "album"])

    assert scan.files == expected_files


def test_scan_paths_reports_empty_root_as_possibly_unmounted(tmp_path):
    assert "mounted" in scan_paths([tmp_path]).failures[str(tmp_path)]

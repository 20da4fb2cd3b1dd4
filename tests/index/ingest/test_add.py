import ctypes
import multiprocessing
import shutil
import subprocess
import sys

import pytest

from earmark.index.ingest.add import MAX_COMMIT_INTERVAL_S, add, batch_by_time
from earmark.index.media.decoder import open_audio


def get_results(outcomes):
    return {name: outcome.result for name, outcome in outcomes.items()}


def test_add_keeps_track_of_file_that_became_unreadable(add_files, music_directory, empty_library):
    add_files(music_directory)
    (music_directory / "album/a.flac").write_bytes(b"")

    assert add_files(music_directory, prune=True)["a.flac"].result == "failed"
    assert len(empty_library) == 2


def test_add_removes_deleted_file_only_with_prune(add_files, music_directory, empty_library):
    add_files(music_directory)
    (music_directory / "album/a.flac").unlink()

    assert get_results(add_files(music_directory)) == {"b.flac": "unchanged"}
    assert get_results(add_files(music_directory, prune=True)) == {"a.flac": "removed", "b.flac": "unchanged"}
    assert len(empty_library) == 1


@pytest.mark.parametrize(("missing_path", "has_mount_point"), [(".", False), (".", True), ("album", True)])
def test_prune_keeps_tracks_of_missing_or_unmounted_directory(
    add_files, music_directory, empty_library, missing_path, has_mount_point
):
    add_files(music_directory)
    shutil.rmtree(music_directory / missing_path)
    if has_mount_point:
        (music_directory / missing_path).mkdir()

    add_files(music_directory, prune=True)

    assert len(empty_library) == 2


@pytest.mark.parametrize(
    ("inject_fault", "expected_problem"),
    [
        (lambda: ctypes.string_at(0), "its decoder crashed (SIGSEGV)"),
        (lambda: ctypes.PyDLL(None).sleep(1000), "its decoder hung for 3 s"),  # PyDLL keeps the GIL
        (lambda: 1 / 0, "reading it failed: ZeroDivisionError('division by zero')"),
    ],
    ids=["crash", "hang", "exception"],
)
def test_add_fails_only_file_whose_decoder_fails(add_files, music_directory, inject_fault, expected_problem):
    def open_faulty_decoder(path):
        return inject_fault() if path.endswith("a.flac") else open_audio(path)

    # With one worker, the second file needs a replacement process.
    outcomes = add_files(music_directory, worker_count=1, heartbeat_timeout_s=3, open_decoder=open_faulty_decoder)

    assert get_results(outcomes) == {"a.flac": "failed", "b.flac": "added"}
    assert outcomes["a.flac"].problem == expected_problem


def test_add_reports_progress_after_commit(music_directory, empty_library):
    reports = []

    def record_progress(outcome, file_count):
        reports.append((outcome.track in empty_library.tracks().values(), file_count))

    add(empty_library, music_directory, progress=record_progress)

    assert reports == [(True, 2), (True, 2)]


def test_add_kills_workers_when_interrupted(music_directory, empty_library):
    def raise_interrupt(outcome, file_count):
        raise KeyboardInterrupt

    previous_children = set(multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt):
        add(empty_library, music_directory, progress=raise_interrupt)

    assert set(multiprocessing.active_children()) <= previous_children
    assert len(empty_library) >= 1


def test_add_runs_in_script_without_main_guard(music_directory, tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(
        "import earmark\n"
        "print('start')\n"
        "with earmark.Library('library') as library:\n"
        "    print(*(outcome.result for outcome in earmark.add(library, 'music')))\n"
    )

    result = subprocess.run([sys.executable, script_path], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert (result.stdout, result.stderr) == ("start\nadded added\n", "")


def test_batch_by_time_doubles_interval_up_to_limit():
    clock_readings_s = iter(range(100))  # one item per second

    batches = list(batch_by_time(range(20), get_time_s=lambda: next(clock_readings_s)))

    assert [len(batch) for batch in batches] == [1, 1, 2, 4, MAX_COMMIT_INTERVAL_S, MAX_COMMIT_INTERVAL_S, 2]

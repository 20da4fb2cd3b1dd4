"""Disks that are full, read-only or corrupt."""

import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from earmark.config.settings import Settings
from earmark.daemon.outputs.history.store import HistoryStore, PlayRecord
from earmark.index.library import DATA_FILE_NAME, Library
from tests.support.audio_files import get_excerpt, write_audio, write_song
from tests.support.processes import ForkedCommand
from tests.support.servers import LISTENING_HEALTH_FRAGMENT, wait_until, wait_until_blocking

PAGE_BYTES = 4096
PAGE_HEADER_BYTES = 16  # of LMDB
# By the cause that the error message must name.
FAULT_INJECTORS = {
    "is full": lambda disk: disk.fill_free_space(),
    "is read-only": lambda disk: disk.remount_read_only(),
}
PLAY = PlayRecord(
    run_id=1,
    sequence_number=1,
    start_unix_s=0,
    played_duration_s=5,
    room="kitchen",
    track_id="a",
    kind="music",
    title="Song",
    artist=None,
    album=None,
    track_duration_s=9,
)


def run_with_disk(disk, *arguments):
    """Run an `earmark` command in the mount namespace of `disk`."""
    command = [*disk.command_prefix, sys.executable, "-m", "earmark", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def corrupt_random_page(original, rng):
    """Return a copy of `original` with one of the faults of a failing SD card."""
    data = bytearray(original)
    page_start = PAGE_BYTES * rng.randrange(len(data) // PAGE_BYTES)
    page_end = page_start + PAGE_BYTES
    match rng.choice(["truncation", "erased page", "random content", "bit flips"]):
        case "truncation":
            del data[page_start + rng.randrange(1, PAGE_BYTES) :]
        case "erased page":
            data[page_start:page_end] = rng.choice([b"\0", b"\xff"]) * PAGE_BYTES
        case "random content":
            data[page_start + PAGE_HEADER_BYTES : page_end] = rng.randbytes(PAGE_BYTES - PAGE_HEADER_BYTES)
        case "bit flips":
            for _ in range(4):
                span_bytes = rng.choice([2 * PAGE_HEADER_BYTES, PAGE_BYTES])  # half of them hit the page's structure
                data[page_start + rng.randrange(span_bytes)] ^= 1 << rng.randrange(8)
    return data


def read_verified_records(library_directory):
    """Return the keys and values of each database whose content `check` verifies."""
    with Library(library_directory) as library, library.begin_read() as transaction:
        return {
            name: [(bytes(key), bytes(value)) for key, value in transaction.cursor(database)]
            for name, database in vars(library.databases).items()
            if name not in ("meta", "file_identities")
        }


@pytest.mark.slow
@pytest.mark.parametrize("cause", FAULT_INJECTORS)
def test_commands_name_unwritable_disk_and_library_stays_readable(disk, library_directory, tmp_path, cause):
    directory = disk.copy_library(library_directory)
    FAULT_INJECTORS[cause](disk)
    song_path = write_song(tmp_path / "new.flac", seed=50, duration_s=60)
    clip_path = write_audio(tmp_path / "clip.wav", get_excerpt("Second", 5, 5))
    writing_commands = [
        ["add", song_path, "--library", directory],
        ["add", song_path, "--library", disk.mount_point / "new-library"],
        ["backup", disk.mount_point / "backup", "--library", directory],
    ]

    for command in writing_commands:
        result = run_with_disk(disk, *command)
        assert result.returncode == 1, result
        assert cause in result.stderr
        assert "Traceback" not in result.stderr
    assert "intact: 4 tracks" in run_with_disk(disk, "check", "--library", directory).stdout
    assert "Second" in run_with_disk(disk, "identify", clip_path, "--library", directory).stdout


@pytest.mark.slow
@pytest.mark.parametrize("cause", FAULT_INJECTORS)
async def test_daemon_listens_on_unwritable_disk_and_writes_history_after_recovery(
    start_daemon, mosquitto, pulseaudio, disk, long_track, monkeypatch, cause
):
    directory = disk.copy_library(long_track.library_directory)
    FAULT_INJECTORS[cause](disk)
    monkeypatch.setenv("EARMARK_STATE", str(disk.mount_point))
    monkeypatch.setenv("TMPDIR", str(disk.mount_point))
    mosquitto.start()
    pulseaudio.start()

    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon("--library", directory, command_prefix=disk.command_prefix)
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)
        player = await pulseaudio.play_file(long_track.path)
        await wait_until(lambda: daemon.track_events)
        player.kill()
        await subscriber.wait_for_message("health", f"history.db: its disk {cause}".encode())
    disk.clear_faults()
    daemon.terminate()

    assert json.loads(run_with_disk(disk, "history", "--json").stdout)["title"] == "Long"


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 200), marks=pytest.mark.slow)], ids=len)
def test_corruption_is_detected_by_check_and_ends_no_command_abnormally(library_directory, tmp_path, seeds):
    clip_path = write_audio(tmp_path / "clip.wav", get_excerpt("Second", 5, 3))
    commands = [["check"], ["list"], ["identify", clip_path], ["remove", "--all"]]
    # A backup is compacted, so every one of its pages is in use.
    assert ForkedCommand("backup", tmp_path / "backup", "--library", library_directory).wait() == 0
    original_bytes = (tmp_path / "backup/library" / DATA_FILE_NAME).read_bytes()
    original_records = read_verified_records(tmp_path / "backup/library")
    directory = Settings().library
    data_path = directory / DATA_FILE_NAME

    for seed in seeds:
        corrupt_bytes = corrupt_random_page(original_bytes, random.Random(seed))
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        data_path.write_bytes(corrupt_bytes)

        passes_check = ForkedCommand("check", supervised=True).wait() == 0
        if passes_check:
            assert read_verified_records(directory) == original_records, f"{seed=}"
        for command in commands:
            process = ForkedCommand(*command, supervised=True)
            exit_status = process.wait()
            if exit_status == 0:
                continue
            context = f"{seed=}, {command=}: {process.stderr}"
            assert exit_status == 1, context
            assert not passes_check, context
            assert "library" in process.stderr, context
            assert "No damage was found" not in process.stderr, context
            assert data_path.read_bytes() == corrupt_bytes, context


@pytest.mark.slow
async def test_daemon_exits_with_advice_when_library_is_truncated_in_use(
    start_daemon, pulseaudio, long_track, tmp_path
):
    directory = shutil.copytree(long_track.library_directory, tmp_path / "library")
    pulseaudio.start()
    daemon = start_daemon("--library", directory)
    await wait_until(lambda: "Listening" in daemon.stderr)

    os.truncate(directory / DATA_FILE_NAME, 2 * PAGE_BYTES)
    await pulseaudio.play_file(long_track.path)
    await wait_until(lambda: daemon.process.poll() is not None)

    assert daemon.process.returncode == 1
    assert f"The library in {directory} is damaged" in daemon.stderr


def test_backup_during_add_is_consistent_and_overwrites_nothing(earmark, library_directory, tmp_path):
    shutil.copytree(library_directory, Settings().library)
    HistoryStore(Settings().history_path).write_play(PLAY)
    song_paths = [write_song(tmp_path / f"{seed}.flac", seed) for seed in range(10, 16)]
    backup_directory = tmp_path / "backup"

    add_process = ForkedCommand("add", *song_paths)
    wait_until_blocking(lambda: add_process.json_objects)
    (backup,) = earmark("backup", backup_directory, "--json").json_objects

    assert add_process.wait() == 0
    assert backup["tracks"] > 4
    assert list(HistoryStore(backup_directory / "history.db").search_plays()) == [PLAY]
    (check,) = earmark("check", "--library", backup_directory / "library", "--json").json_objects
    assert check["tracks"] == backup["tracks"]
    assert earmark("backup", backup_directory).exit_status == 2


def test_check_fails_for_missing_library(earmark, tmp_path):
    assert earmark("check", "--library", tmp_path / "typo").exit_status == 1


def test_check_reports_truncated_history(earmark, library_directory):
    store = HistoryStore(Settings().history_path)
    store.write_play(PLAY)
    os.truncate(store.path, PAGE_BYTES + 100)

    result = earmark("check", "--library", library_directory)

    assert result.exit_status == 1
    assert "Move it away" in result.stderr

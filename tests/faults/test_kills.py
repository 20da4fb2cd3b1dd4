"""Processes that are killed, or that compete, while they use the library and the history."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from earmark.config.settings import Settings
from earmark.daemon.outputs.history.store import HistoryStore
from earmark.demo.signal_generators import generate_music
from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP
from earmark.index.ingest.add import add_enrolled_track
from earmark.index.ingest.remove import remove
from earmark.index.library import Library
from earmark.index.storage.integrity import find_integrity_errors
from earmark.index.track import Track
from tests.support.audio_files import generate_png, write_audio, write_song
from tests.support.processes import ForkedCommand

KILL_COUNT = 200
SONG_COUNT = 6
KILLED_READER_SCRIPT = """
import lmdb, signal, sys
transaction = lmdb.open(sys.argv[1], lib_version=0).begin()
signal.raise_signal(signal.SIGKILL)
"""


class StoredTrack(NamedTuple):
    track_id: str
    peaks: bytes


@pytest.fixture
def music_directory(tmp_path):
    """Return a directory whose songs alternate between the subdirectories `0` and `1`."""
    for seed in range(SONG_COUNT):
        write_song(tmp_path / f"music/{seed % 2}/{seed}.flac", seed, cover=generate_png(seed))
    return tmp_path / "music"


def read_verified_tracks(library_directory):
    """Assert the library's integrity, and return each `StoredTrack` by its path."""
    with Library(library_directory) as library, library.open_snapshot() as snapshot:
        assert not list(find_integrity_errors(library))
        return {
            track.path: StoredTrack(track.id, snapshot.get_peaks(track_key).tobytes())
            for track_key, track in library.tracks().items()
        }


def measure_duration_s(command):
    start_time_s = time.monotonic()
    assert ForkedCommand(*command).wait() == 0
    return time.monotonic() - start_time_s


@pytest.mark.slow
def test_sigkill_loses_nothing_reported_and_leaves_nothing_partial(music_directory, tmp_path):
    directory = Settings().library
    history = HistoryStore(Settings().history_path)
    rng = random.Random(0)
    recording = np.concatenate([generate_music(seed, 6) for seed in (0, 2, 4)])
    add_command = ("add", music_directory)
    other_commands = [
        ("listen", "--input", write_audio(tmp_path / "recording.wav", recording), "--history"),
        ("remove", music_directory / "1"),
        ("remove", "--all", music_directory),
    ]
    durations_s = {add_command: measure_duration_s(add_command)}
    complete_tracks = read_verified_tracks(directory)
    durations_s |= {command: measure_duration_s(command) for command in other_commands}

    kill_counts = Counter(add=0, listen=0, remove=0)
    plays = set()
    while kill_counts.total() < KILL_COUNT:
        command = rng.choice([add_command, add_command, *other_commands])
        command_name = command[0]
        if command_name == "add" and rng.random() < 0.1:
            shutil.rmtree(directory)  # so that the creation of a library is interrupted too
        tracks_before = read_verified_tracks(directory) if directory.exists() else {}

        process = ForkedCommand(*command)
        time.sleep(rng.uniform(0, durations_s[command]))
        os.kill(process.pid, signal.SIGKILL)
        if process.wait() == -signal.SIGKILL:
            kill_counts[command_name] += 1

        tracks_after = read_verified_tracks(directory)
        assert all(track.peaks == complete_tracks[path].peaks for path, track in tracks_after.items())
        if command_name != "remove":
            assert tracks_before.items() <= tracks_after.items()
        for outcome in process.json_objects:
            if outcome.get("result") not in (None, "failed"):
                assert (outcome["file"] in tracks_after) == (outcome["result"] != "removed")
        history.check_integrity()
        plays_after = set(history.search_plays())
        assert plays <= plays_after
        plays = plays_after

    assert min(kill_counts.values()) > 10, kill_counts
    assert ForkedCommand(*add_command).wait() == 0
    assert read_verified_tracks(directory).keys() == complete_tracks.keys()


def test_concurrent_adds_store_each_track_once(music_directory):
    processes = [ForkedCommand("add", music_directory) for _ in range(2)]

    assert [process.wait() for process in processes] == [0, 0]
    assert sum(len(process.json_objects) for process in processes) == SONG_COUNT
    with Library(Settings().library) as library:
        assert len(library) == SONG_COUNT


def test_library_size_is_bounded_despite_killed_readers_and_repeated_changes(library):
    peaks = bytes(400 * PEAK_BYTES_PER_GROUP)
    sizes_bytes = []

    for _ in range(3):
        reader = subprocess.run([sys.executable, "-c", KILLED_READER_SCRIPT, library.directory])
        assert reader.returncode == -signal.SIGKILL
        for _ in range(20):
            track = add_enrolled_track(library, Track("", None, "Bell"), peaks)
            remove(library, track.id)
            sizes_bytes.append(library.size_bytes)

    assert sizes_bytes[-1] <= 1.05 * sizes_bytes[20]

"""Music directories with degenerate, special and very long files."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from earmark.demo.signal_generators import generate_music
from earmark.index.ingest.add import add
from tests.support.audio_files import write_audio, write_song


def measure_add_memory_mb(path):
    """Return the peak resident memory of the largest process of `earmark add`."""
    process = subprocess.Popen([sys.executable, "-m", "earmark", "add", path])
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    return usage.ru_maxrss / 1000


def test_add_reports_degenerate_files_without_blocking(empty_library, tmp_path):
    directory = tmp_path / "music"
    valid_path = write_song(directory / "good.flac")
    shutil.copy(valid_path, os.fsencode(directory) + b"/caf\xe9\n.flac")  # not UTF-8
    write_audio(directory / "one sample.wav", np.ones(1, np.float32))
    write_audio(directory / "no samples.wav", np.ones(0, np.float32))
    (directory / "empty.mp3").touch()
    (directory / "link loop.mp3").symlink_to("link loop.mp3")
    (directory / "directory loop").symlink_to(directory)
    (directory / "endless.wav").symlink_to("/dev/zero")
    for name in ("pipe.mp3", "good.lrc", "good.cue", "cover.jpg"):
        os.mkfifo(directory / name)

    outcomes = add(empty_library, directory)

    assert sorted(outcome.track.title for outcome in outcomes if outcome.track) == ["caf\ufffd", "good"]
    failures = [outcome for outcome in outcomes if not outcome.track]
    assert len(failures) == 6
    assert all(failure.problem for failure in failures)


@pytest.mark.slow
def test_add_reads_ten_hour_file_in_bounded_memory(tmp_path):
    sample_rate_hz = 8000
    one_minute = generate_music(0, 60, sample_rate_hz)
    long_path = tmp_path / "long.wav"
    with soundfile.SoundFile(long_path, "w", sample_rate_hz, channels=1, subtype="PCM_U8") as long_file:
        for _ in range(600):
            long_file.write(one_minute)

    long_memory_mb = measure_add_memory_mb(long_path)
    long_path.unlink()  # 288 MB, and pytest keeps the directories of recent runs

    assert long_memory_mb < measure_add_memory_mb(write_song(tmp_path / "short.wav")) + 150

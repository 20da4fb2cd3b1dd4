import os
import shutil
import signal
import subprocess
import sys

import pytest

from earmark.cli.crash_handler import diagnose_corruption
from earmark.index.errors import CorruptLibraryError
from earmark.index.library import DATA_FILE_NAME

TIMEOUT_S = 60


@pytest.fixture
def copied_library_directory(library_directory, tmp_path):
    return shutil.copytree(library_directory, tmp_path / "library")


def corrupt_track_title(library_directory):
    data_path = library_directory / DATA_FILE_NAME
    data_path.write_bytes(data_path.read_bytes().replace(b"Second", b"Secant"))


def crash_command(library_directory, fifo_path):
    """Send SIGBUS to a command that is reading `fifo_path`, and return its exit status and stderr."""
    os.mkfifo(fifo_path)
    command = [sys.executable, "-m", "earmark", "identify", fifo_path, "--library", library_directory]
    # Opening the FIFO blocks until the command has opened it too.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, open(fifo_path, "wb"):
        process.send_signal(signal.SIGBUS)
        stderr = process.communicate(timeout=TIMEOUT_S)[1]
    return process.returncode, stderr


def test_crash_with_intact_library_does_not_blame_it(copied_library_directory, tmp_path):
    exit_status, stderr = crash_command(copied_library_directory, tmp_path / "fifo")

    assert exit_status == 1
    assert "error: Earmark crashed (Bus error)." in stderr
    assert "No damage was found" in stderr
    assert "is damaged" not in stderr


def test_crash_with_corrupt_library_gives_advice(copied_library_directory, tmp_path):
    corrupt_track_title(copied_library_directory)

    exit_status, stderr = crash_command(copied_library_directory, tmp_path / "fifo")

    assert exit_status == 1
    assert f"error: The library in {copied_library_directory} is damaged" in stderr
    assert "restore a backup" in stderr


def test_unexpected_error_propagates_if_library_is_intact(copied_library_directory):
    with pytest.raises(IndexError), diagnose_corruption(copied_library_directory, expected_errors=()):
        raise IndexError


def test_missing_library_is_not_created(tmp_path):
    with pytest.raises(IndexError), diagnose_corruption(tmp_path / "missing", expected_errors=()):
        raise IndexError

    assert not (tmp_path / "missing").exists()


def test_only_unexpected_error_is_attributed_to_corrupt_library(copied_library_directory):
    corrupt_track_title(copied_library_directory)

    with pytest.raises(CorruptLibraryError), diagnose_corruption(copied_library_directory, (KeyError,)):
        raise IndexError
    with pytest.raises(KeyError), diagnose_corruption(copied_library_directory, (KeyError,)):
        raise KeyError

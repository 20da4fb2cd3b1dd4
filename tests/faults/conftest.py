import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from earmark.daemon.runtime.warm_up import warm_up_kernels
from earmark.index.ingest.add import add
from earmark.index.library import Library
from tests.support.audio_files import write_song
from tests.support.processes import DaemonProcess

LONG_TRACK_DURATION_S = 240  # outlasts the longest fault test


@dataclass(frozen=True)
class IndexedTrack:
    path: Path
    library_directory: Path


class SmallDisk:
    """A 2 MB tmpfs in a private mount namespace. Only commands that begin with `command_prefix` see it."""

    def __init__(self, mount_point):
        self.mount_point = mount_point
        command = ["unshare", "-rm", "sh", "-c", "echo; exec cat"]
        self._namespace_process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._namespace_process.stdout.readline()  # the namespace exists now
        pid = self._namespace_process.pid
        self.command_prefix = ("nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials")
        self._run_shell('mount -t tmpfs -o size=2m disk "$PWD"')

    def copy_library(self, library_directory):
        """Copy a library onto the disk, and return the copy's directory."""
        self._run_shell('cp -r "$1" library', library_directory)
        return self.mount_point / "library"

    def fill_free_space(self):
        self._run_shell("! cat /dev/zero >filler 2>&-")

    def remount_read_only(self):
        self._run_shell('mount -o remount,ro "$PWD"')

    def clear_faults(self):
        self._run_shell('mount -o remount,rw "$PWD"; rm -f filler')

    def close(self):
        self._namespace_process.communicate()

    def _run_shell(self, script, *arguments):
        command = [*self.command_prefix, "sh", "-ec", f'cd "$0"; {script}', self.mount_point, *arguments]
        subprocess.run(command, check=True)


@pytest.fixture(scope="session", autouse=True)
def _compile_kernels():
    """Fill numba's cache, so that no process under test spends its timeout on compiling."""
    warm_up_kernels()


@pytest.fixture(scope="session")
def long_track(tmp_path_factory):
    """Return a four-channel file with the title "Long", and a library that holds only it."""
    directory = tmp_path_factory.mktemp("long")
    path = write_song(directory / "Long.wav", seed=40, duration_s=LONG_TRACK_DURATION_S, channel_count=4)
    with Library(directory / "library") as library:
        add(library, path)
    return IndexedTrack(path, directory / "library")


@pytest.fixture
def start_daemon(mosquitto, pulseaudio, long_track):
    """Return a function that starts a `DaemonProcess` between the two servers, which the test starts itself."""
    daemons = []
    default_arguments = ["--device", "pulse", "--broker", mosquitto.url, "--library", long_track.library_directory]

    def start_process(*arguments, **options):
        daemon = DaemonProcess(*default_arguments, *arguments, **options)
        daemons.append(daemon)
        return daemon

    yield start_process
    for daemon in daemons:
        daemon.kill()
        print(daemon.stderr, *daemon.track_events, sep="\n")  # pytest shows it after a failure


@pytest.fixture
def disk(tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    small_disk = SmallDisk(mount_point)
    yield small_disk
    small_disk.close()

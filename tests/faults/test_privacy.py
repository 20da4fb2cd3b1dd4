"""Audio and secrets must not leave the daemon."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from earmark.config.settings import Settings
from tests.support.servers import LISTENING_HEALTH_FRAGMENT, find_free_port, wait_until

WRITE_SYSCALLS = "write,writev,pwrite64,pwritev,pwritev2,sendto,sendmsg,sendmmsg,sendfile,splice,copy_file_range"
WRITE_PATTERN = re.compile(r"^\w+\(\d+<(/[^>]*|TCP|UDP).* = (\d+)$", re.MULTILINE)
ADDRESS_PATTERN = re.compile(r"^(?:connect|send\w+)\(.*AF_INET.*?htons\((\d+)\).*?\"([\d.:a-f]+)\"", re.MULTILINE)
WRITABLE_MAPPING_PATTERN = re.compile(r"PROT_WRITE, MAP_SHARED[^,]*, \d+<(/[^>]*)")
VOLATILE_PATH_PREFIXES = ("/dev/shm/", "/dev/null", "/memfd:")
MAX_CHECKPOINT_BYTES = 50_000  # one write of the play in progress, which creates the history and its journal
MAX_BYTES_PER_S = 100  # about the rate of the most compact speech codecs, which need 700 bit/s
SECRET = "hunter2"

pytestmark = pytest.mark.slow


class SyscallTrace:
    """The output-related system calls of a command that begins with `command_prefix`, and of its descendants."""

    def __init__(self, directory):
        directory.mkdir()
        self._directory = directory
        syscall_filter = f"trace={WRITE_SYSCALLS},connect,bind,mmap"
        options = ("-D", "-ff", "-yy", "-s0", "--seccomp-bpf", "-e", syscall_filter, "-o", directory / "calls")
        self.command_prefix = ("strace", *options)

    def count_written_bytes(self):
        """Return the bytes written so far, by file path, "TCP" or "UDP"."""
        byte_counts = Counter()
        for destination, byte_count in WRITE_PATTERN.findall(self._read_log()):
            if not destination.startswith(VOLATILE_PATH_PREFIXES):
                byte_counts[destination] += int(byte_count)
        return byte_counts

    def find_contacted_addresses(self):
        return {(host, int(port)) for port, host in ADDRESS_PATTERN.findall(self._read_log())}

    def find_writable_mappings(self):
        """Return the names of the files that can be written through a memory map, which takes no system call."""
        paths = WRITABLE_MAPPING_PATTERN.findall(self._read_log())
        return {Path(path).name for path in paths if not path.startswith(VOLATILE_PATH_PREFIXES)}

    def _read_log(self):
        return "".join(path.read_text() for path in self._directory.iterdir())


def get_file_path(file):
    return os.readlink(f"/proc/self/fd/{file.fileno()}").removesuffix(" (deleted)")


@pytest.mark.skipif(os.geteuid() != 0, reason="the daemon is not dumpable, so only root's strace can decode its calls")
async def test_default_daemon_writes_no_audio_and_contacts_only_the_broker(
    start_daemon, mosquitto, pulseaudio, long_track, tmp_path, monkeypatch
):
    monkeypatch.setenv("EARMARK_WEB", f"127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    trace = SyscallTrace(tmp_path / "trace")
    mosquitto.start()
    pulseaudio.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon("--channels", "0,1,2,3", command_prefix=trace.command_prefix)
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)

        await asyncio.sleep(3)
        before_silence = trace.count_written_bytes()
        await asyncio.sleep(25)
        assert (trace.count_written_bytes() - before_silence).keys() <= {"TCP"}

        await pulseaudio.play_file(long_track.path)
        await wait_until(lambda: daemon.track_events)
        await asyncio.sleep(10)
        before_music = trace.count_written_bytes()
        await asyncio.sleep(30)
        during_music = trace.count_written_bytes() - before_music
        history_bytes = sum(count for destination, count in during_music.items() if "history.db" in destination)
        assert history_bytes < MAX_CHECKPOINT_BYTES
        assert during_music.total() - history_bytes < 30 * MAX_BYTES_PER_S
        daemon.terminate()

    history_path = str(Settings().history_path)
    required_destinations = {history_path, "TCP"}
    log_paths = {get_file_path(daemon.stdout_file), get_file_path(daemon.stderr_file)}
    allowed_destinations = required_destinations | log_paths | {f"{history_path}-journal"}
    byte_counts = trace.count_written_bytes()
    assert required_destinations <= byte_counts.keys() <= allowed_destinations
    assert byte_counts.total() < 100_000
    assert trace.find_contacted_addresses() == {("127.0.0.1", mosquitto.port)}
    assert trace.find_writable_mappings() == {"lock.mdb"}


@pytest.mark.parametrize("settings_source", ["file", "environment"])
async def test_secrets_appear_in_no_log_event_response_or_command_line(
    start_daemon, mosquitto, pulseaudio, long_track, tmp_path, monkeypatch, settings_source
):
    web_url = f"http://127.0.0.1:{find_free_port()}"
    settings = {
        "username": "me",
        "password": SECRET,
        "web_token": f"{SECRET}-and-some-more",
        "listenbrainz_token": SECRET,
        "listenbrainz_url": web_url,  # the daemon's own server, which rejects every scrobble
    }
    config_path = tmp_path / "earmark.toml"
    monkeypatch.setenv("EARMARK_CONFIG", str(config_path))
    if settings_source == "file":
        config_path.write_text("".join(f'{name} = "{value}"\n' for name, value in settings.items()))
    else:
        config_path.touch()
        for name, value in settings.items():
            monkeypatch.setenv(f"EARMARK_{name.upper()}", value)
    mosquitto.start(mosquitto.create_password_file("me", "another password"))
    pulseaudio.start()
    daemon = start_daemon("--web", web_url, long_track.path)
    command_lines = set()

    def collect_command_lines():
        """Return whether those of the daemon, the capture process and `add` have all been seen."""
        with suppress(OSError):  # a process has just ended
            for pid in (daemon.process.pid, *daemon.child_pids):
                command_lines.add(Path(f"/proc/{pid}/cmdline").read_text())
        return len(command_lines) >= 3

    await wait_until(collect_command_lines)
    await wait_until(lambda: collect_command_lines() and "Listening" in daemon.stderr)
    await wait_until(lambda: "Not authorized" in daemon.stderr)
    doctor_command = [sys.executable, "-m", "earmark", "doctor", "--seconds=0.3", f"--broker={mosquitto.url}"]
    doctor_result = await asyncio.to_thread(subprocess.run, doctor_command, capture_output=True)
    assert b"refuses the login" in doctor_result.stdout

    config_path.write_text(f'password = {SECRET}"')  # a syntax error, whose message must not quote the line
    daemon.process.send_signal(signal.SIGHUP)
    await pulseaudio.play_file(long_track.path)
    await wait_until(lambda: daemon.track_events and "Keeping the current settings" in daemon.stderr)

    response_bodies = []
    async with aiohttp.ClientSession(web_url) as session:
        for token in (settings["web_token"], SECRET):
            for path in ("/api/feed", "/metrics", "/api/history", f"/nothing?token={token}"):
                async with session.get(path, headers={"Authorization": f"Bearer {token}"}) as response:
                    response_bodies.append(await response.content.readany())

    mosquitto.stop()
    mosquitto.start(mosquitto.create_password_file("me", SECRET))
    async with mosquitto.subscribe_to_room(username="me", password=SECRET) as subscriber:
        await subscriber.wait_for_message("status", b"online")
    daemon.terminate()

    visible_outputs = {
        "log": daemon.stderr,
        "events": daemon.json_objects,
        "doctor": doctor_result,
        "HTTP": response_bodies,
        "MQTT": subscriber.latest_payloads,
        "command lines": command_lines,
    }
    for name, output in visible_outputs.items():
        assert SECRET not in repr(output), name

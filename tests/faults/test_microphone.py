"""A microphone that appears, disappears or freezes, and a shutdown while something blocks."""

import asyncio
import fcntl
import os
import signal
import time

import pytest

from tests.support.servers import LISTENING_HEALTH_FRAGMENT, wait_until

# The limits that docs/faults.md promises.
MAX_RECOVERY_TIME_S = 5
MAX_SHUTDOWN_TIME_S = 2

pytestmark = pytest.mark.slow


async def assert_prompt_recovery(subscriber):
    start_time_s = time.monotonic()
    await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)
    assert time.monotonic() - start_time_s < MAX_RECOVERY_TIME_S


async def test_daemon_recovers_promptly_when_microphone_appears_changes_index_or_thaws(
    start_daemon, mosquitto, pulseaudio, long_track, tmp_path, monkeypatch
):
    alsa_config_path = tmp_path / ".asoundrc"
    monkeypatch.setenv("HOME", str(tmp_path))
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        # It is absent at the start.
        daemon = start_daemon("--device", "usb")
        await subscriber.wait_for_message("health", b"unavailable")
        alsa_config_path.write_text("pcm.usb { type pulse }")
        pulseaudio.start()
        await assert_prompt_recovery(subscriber)
        await pulseaudio.play_file(long_track.path)
        await subscriber.wait_for_message("events", b'"started"')

        # It is unplugged, and returns with another device index.
        pulseaudio.stop()
        await subscriber.wait_for_message("health", b"unavailable")
        await wait_until(lambda: len(daemon.track_events) == 2)
        alsa_config_path.write_text("pcm.webcam { type pulse }\npcm.usb { type pulse }")
        pulseaudio.start()
        await assert_prompt_recovery(subscriber)

        # It freezes.
        pulseaudio.process.send_signal(signal.SIGSTOP)
        await subscriber.wait_for_message("health", b"delivered no audio")
        await asyncio.sleep(4)  # until the next attempt to open it blocks too
        pulseaudio.process.send_signal(signal.SIGCONT)
        await assert_prompt_recovery(subscriber)
        await pulseaudio.play_file(long_track.path)
        await wait_until(lambda: len(daemon.track_events) == 3)

    assert [event["event"] for event in daemon.track_events] == ["started", "stopped", "started"]


async def test_sigterm_is_prompt_with_frozen_microphone_and_broker(start_daemon, mosquitto, pulseaudio):
    mosquitto.start()
    pulseaudio.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon()
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)
    (capture_pid,) = daemon.child_pids
    mosquitto.process.send_signal(signal.SIGSTOP)
    pulseaudio.process.send_signal(signal.SIGSTOP)

    assert daemon.terminate() < MAX_SHUTDOWN_TIME_S
    # The capture process may remain as a zombie, which has no descriptors.
    assert not os.path.exists(f"/proc/{capture_pid}/fd/1")  # noqa: ASYNC240


async def test_sigterm_is_prompt_while_stdout_is_blocked(start_daemon, pulseaudio, long_track):
    read_descriptor, write_descriptor = os.pipe()
    pipe_capacity_bytes = fcntl.fcntl(write_descriptor, fcntl.F_GETPIPE_SZ)
    os.write(write_descriptor, bytes(pipe_capacity_bytes))
    pulseaudio.start()
    daemon = start_daemon(stdout=write_descriptor)
    await wait_until(lambda: "Listening" in daemon.stderr)
    await pulseaudio.play_file(long_track.path)
    await asyncio.sleep(8)  # until there is an event to print

    assert daemon.terminate() < MAX_SHUTDOWN_TIME_S
    await wait_until(lambda: pulseaudio.count_recording_streams() == 0)
    os.close(read_descriptor)
    os.close(write_descriptor)


@pytest.mark.parametrize("delay_s", [0.3, 1.5, 3])
def test_sigterm_is_prompt_during_startup(start_daemon, delay_s):
    daemon = start_daemon()
    time.sleep(delay_s)

    assert daemon.terminate() < MAX_SHUTDOWN_TIME_S

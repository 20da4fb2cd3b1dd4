"""The installed daemon between a real sound server and a real broker."""

import asyncio
import json
import signal
import socket
import subprocess

import numpy as np
import pytest
import soundfile
import soxr

from earmark.demo.signal_generators import add_noise
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import TITLES, generate_png, generate_silence, get_excerpt, write_audio, write_song
from tests.support.processes import CommandProcess
from tests.support.servers import LISTENING_HEALTH_FRAGMENT, WAIT_TIMEOUT_S, wait_until

DEVICE_SAMPLE_RATE_HZ = 48_000


@pytest.fixture
def start_command():
    """Return a function that starts a `CommandProcess`, which is killed after the test."""
    processes = []

    def start_process(*arguments, **options):
        processes.append(CommandProcess(*arguments, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        print(process.stderr)  # pytest shows it after a failure


@pytest.fixture
def start_daemon(start_command, mosquitto):
    """Start the broker, and return a function that starts `earmark listen` with it."""
    mosquitto.start()

    def start_process(*arguments, **options):
        return start_command("listen", "--room", "kitchen", "--broker", mosquitto.url, *arguments, **options)

    return start_process


@pytest.fixture
def systemd_socket(mosquitto, monkeypatch):
    """Return the datagram socket that receives the daemon's sd_notify messages."""
    abstract_name = f"earmark-test-{mosquitto.port}"  # the port makes it unique
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{abstract_name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{abstract_name}")
        notify_socket.setblocking(False)
        yield notify_socket


async def assert_clean_exit_on_sigterm(daemon):
    daemon.process.terminate()
    assert await asyncio.to_thread(daemon.wait) == 0


async def wait_until_indexed(subscriber, track_count):
    while True:
        health = json.loads(await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT))
        if health["tracks"] == track_count and not health["indexing"]:
            return


async def wait_for_notification(notify_socket, expected_message):
    async with asyncio.timeout(WAIT_TIMEOUT_S):
        while await asyncio.get_running_loop().sock_recv(notify_socket, 1000) != expected_message:
            continue


async def test_music_at_microphone_is_published_to_broker(
    start_daemon, mosquitto, pulseaudio, library_directory, tmp_path
):
    excerpt = add_noise(get_excerpt("Third", start_s=10, duration_s=8), snr_db=15)
    recording = np.zeros((8 * DEVICE_SAMPLE_RATE_HZ, 4), np.float32)
    recording[:, 3] = soxr.resample(excerpt, SAMPLE_RATE_HZ, DEVICE_SAMPLE_RATE_HZ)  # the other channels are dead
    soundfile.write(tmp_path / "room.wav", recording, DEVICE_SAMPLE_RATE_HZ)
    pulseaudio.start()

    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon(library_directory.parent / "music", "--device", "pulse", "--channels", "0,1,2,3")
        await wait_until_indexed(subscriber, len(TITLES))
        player = await pulseaudio.play_file(tmp_path / "room.wav")

        started = json.loads(await subscriber.wait_for_message("events"))
        assert started["event"] == "started"
        assert started["room"] == "kitchen"
        assert started["track"]["title"] == "Third"
        assert 10 < started["position"] < 19
        assert json.loads(subscriber.latest_payloads["now_playing"])["track"] == started["track"]
        assert subscriber.latest_payloads["cover"] == generate_png()

        stopped = json.loads(await subscriber.wait_for_message("events"))
        assert stopped["event"] == "stopped"
        assert stopped["track"] == started["track"]
        assert await player.wait() == 0

        await assert_clean_exit_on_sigterm(daemon)
        await subscriber.wait_for_message("status", b"offline")
    assert "playing  Tester - Third" in daemon.stdout


async def test_privacy_switch_closes_microphone_and_survives_sigkill(start_daemon, mosquitto, pulseaudio):
    pulseaudio.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon("--device", "pulse")
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)
        assert pulseaudio.count_recording_streams() == 1

        await subscriber.set_privacy_switch("OFF")
        await subscriber.wait_for_message("health", b'"off"')
        await wait_until(lambda: pulseaudio.count_recording_streams() == 0)
        daemon.kill()
        await subscriber.wait_for_message("status", b"offline")  # the will

        start_daemon("--device", "pulse")
        await subscriber.wait_for_message("status", b"online")
        assert subscriber.latest_payloads["listening"] == b"OFF"
        assert pulseaudio.count_recording_streams() == 0
        await subscriber.set_privacy_switch("ON")
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)


async def test_missing_or_frozen_microphone_is_reported_and_retried(start_daemon, mosquitto, pulseaudio):
    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon("--device", "pulse")
        assert b"the inputs are" in await subscriber.wait_for_message("health", b"unavailable")

        pulseaudio.start()
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)

        pulseaudio.process.send_signal(signal.SIGSTOP)
        await subscriber.wait_for_message("health", b"delivered no audio")
        await assert_clean_exit_on_sigterm(daemon)


async def test_sigterm_on_stalled_input_pipe_publishes_stopped(start_daemon, mosquitto, library_directory, tmp_path):
    recording_path = write_audio(
        tmp_path / "a.wav", np.concatenate([get_excerpt("First", 0, 25), generate_silence(30)])
    )
    partial_wav_bytes = recording_path.read_bytes()[: 20 * SAMPLE_RATE_HZ * 2]  # 20 s of 16-bit samples

    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon("--input", "-", "--library", library_directory, stdin=subprocess.PIPE)
        await asyncio.to_thread(daemon.process.stdin.write, partial_wav_bytes)
        await subscriber.wait_for_message("events", b"started")

        await assert_clean_exit_on_sigterm(daemon)
        await subscriber.wait_for_message("events", b"stopped")
        await subscriber.wait_for_message("status", b"offline")


async def test_doctor_and_learn_share_known_array_with_daemon(
    start_daemon, start_command, mosquitto, pulseaudio, tmp_path, monkeypatch
):
    (tmp_path / ".asoundrc").write_text("pcm.seeed-4mic-voicecard { type pulse }")
    monkeypatch.setenv("HOME", str(tmp_path))
    bell_path = write_song(tmp_path / "bell.wav", 77, 4, sample_rate_hz=DEVICE_SAMPLE_RATE_HZ, channel_count=4)
    pulseaudio.start()

    async with mosquitto.subscribe_to_room() as subscriber:
        start_daemon()
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)
        learn = start_command("learn", "Doorbell", "--json")
        await wait_until(lambda: "Now play" in learn.stderr)
        assert pulseaudio.count_recording_streams() == 1
        await pulseaudio.play_file(bell_path)
        assert await asyncio.to_thread(learn.wait) == 0
        (learned_track,) = learn.json_objects
        assert learned_track["kind"] == "sound"
        assert learned_track["path"] is None

        await subscriber.wait_for_message("health", b'"tracks": 1')
        await pulseaudio.play_file(bell_path)
        doctor = start_command("doctor", "--seconds", "0.5", "--json")
        started = json.loads(await subscriber.wait_for_message("events", b'"started"'))
        assert started["track"] == learned_track
        assert json.loads(subscriber.latest_payloads["now_playing"]) == {"track": None}  # a sound is not music
        await asyncio.to_thread(doctor.wait)

    findings = {finding["check"]: finding["text"] for finding in doctor.json_objects}
    assert "ReSpeaker 4-mic HAT" in findings["microphone"]
    assert {"daemon", "channel 3"} <= findings.keys()


async def test_daemon_notifies_systemd_and_reloads_only_valid_settings(
    start_daemon, mosquitto, pulseaudio, systemd_socket, tmp_path
):
    config_path = tmp_path / "earmark.toml"
    config_path.write_text('device = "nothing"')
    pulseaudio.start()

    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon("--config", config_path)
        await wait_for_notification(systemd_socket, b"READY=1")
        await wait_for_notification(systemd_socket, b"WATCHDOG=1")

        config_path.write_text('devise = "pulse"')
        daemon.process.send_signal(signal.SIGHUP)
        await subscriber.wait_for_message("health", b"the nearest is device")

        config_path.write_text('device = "pulse"')
        daemon.process.send_signal(signal.SIGHUP)
        await wait_for_notification(systemd_socket, b"READY=1")
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)
        await assert_clean_exit_on_sigterm(daemon)

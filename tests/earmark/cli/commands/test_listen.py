import subprocess
import sys

import numpy as np
import pytest

from earmark.config.settings import Settings
from earmark.daemon.application.inputs import create_switch_storage
from earmark.demo.signal_generators import add_noise
from tests.support.audio_files import generate_silence, get_excerpt, write_audio


@pytest.fixture
def recording_path(tmp_path):
    segments = [generate_silence(2), get_excerpt("Second", 10, 10), generate_silence(8), get_excerpt("Fourth", 0, 8)]
    samples = add_noise(np.concatenate(segments), snr_db=15)
    return write_audio(tmp_path / "recording.wav", samples, 44_100, channel_count=4)


def test_replay_reports_plays_and_ignores_configured_broker(
    earmark, library_directory, recording_path, mosquitto, monkeypatch
):
    monkeypatch.setenv("EARMARK_BROKER", mosquitto.url)  # not started, so using it would log a warning

    result = earmark("listen", "--input", recording_path, "--room", "den", "--json", "--library", library_directory)

    assert (result.exit_status, result.stderr) == (0, "")
    assert [(event["event"], event["track"]["title"]) for event in result.json_objects] == [
        ("started", "Second"),
        ("stopped", "Second"),
        ("started", "Fourth"),
        ("stopped", "Fourth"),
    ]
    assert {event["room"] for event in result.json_objects} == {"den"}


def test_piped_input_gives_same_events_as_file(earmark, library_directory, recording_path):
    arguments = ("listen", "--library", library_directory, "--input")
    command = [sys.executable, "-m", "earmark", *arguments, "-"]

    piped_result = subprocess.run(command, input=recording_path.read_bytes(), capture_output=True, check=True)

    assert piped_result.stdout.decode() == earmark(*arguments, recording_path).stdout
    assert b"playing  Tester - Second (Fixtures), at 0:1" in piped_result.stdout


def test_saved_off_silences_a_pipe_but_not_a_regular_file(earmark, library_directory, recording_path):
    create_switch_storage(Settings()).write_state(False)
    arguments = ("listen", "--library", library_directory, "--input")
    command = [sys.executable, "-m", "earmark", *arguments, "-"]

    piped_result = subprocess.run(command, input=recording_path.read_bytes(), capture_output=True, check=True)

    assert piped_result.stdout == b""
    assert b"The privacy switch is off" in piped_result.stderr
    assert "Second" in earmark(*arguments, recording_path).stdout

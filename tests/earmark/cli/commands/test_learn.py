import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import generate_silence, write_audio
from tests.support.sounds import generate_beeps, generate_ding_dong


def test_sound_learned_from_file_is_identified(earmark, tmp_path):
    samples = np.concatenate([generate_silence(2), generate_music(0, 5), generate_silence(1)])
    input_path = write_audio(tmp_path / "bell.wav", samples)

    (track,) = earmark("learn", " Doorbell ", "--input", input_path, "--json").json_objects

    assert (track["title"], track["kind"], track["path"], track["artist"]) == ("Doorbell", "sound", None, None)
    assert earmark("identify", input_path, "--json").json_objects[0]["match"]["track"] == track


def test_learn_from_silence_adds_nothing(earmark, tmp_path):
    result = earmark("learn", "Doorbell", "--input", write_audio(tmp_path / "silence.wav", generate_silence(3)))

    assert result.exit_status == 1
    assert "Nothing was learned" in result.stderr
    assert earmark("list").stdout == ""


def test_learn_trims_noisy_silence(earmark, tmp_path):
    samples = np.pad(generate_beeps(), 4 * SAMPLE_RATE_HZ)
    samples += 0.002 * np.random.default_rng(0).standard_normal(len(samples))

    (track,) = earmark("learn", "Oven", "--input", write_audio(tmp_path / "oven.wav", samples), "--json").json_objects

    assert track["duration"] == pytest.approx(2.7, abs=0.3)


def test_learn_refuses_noise_and_says_why(earmark, tmp_path):
    noise = np.pad(0.1 * np.random.default_rng(0).standard_normal(2 * SAMPLE_RATE_HZ), SAMPLE_RATE_HZ)

    result = earmark("learn", "Tap", "--input", write_audio(tmp_path / "tap.wav", noise))

    assert result.exit_status == 1
    assert "Nothing was learned: the sound" in result.stderr
    assert earmark("list").stdout == ""


def test_existing_name_is_replaced_only_on_request_and_on_success(earmark, tmp_path):
    bell_path = write_audio(tmp_path / "bell.wav", generate_ding_dong())
    beeps_path = write_audio(tmp_path / "beeps.wav", generate_beeps())
    silence_path = write_audio(tmp_path / "silence.wav", generate_silence(3))
    original_tracks = earmark("learn", "Door", "--input", bell_path, "--json").json_objects

    refusal = earmark("learn", "door", "--input", beeps_path)
    assert refusal.exit_status == 1
    assert "already exists; pass --replace" in refusal.stderr
    assert earmark("learn", "Door", "--replace", "--input", silence_path).exit_status == 1
    assert earmark("list", "--json").json_objects == original_tracks

    new_tracks = earmark("learn", "Door", "--replace", "--input", beeps_path, "--json").json_objects
    assert earmark("list", "--json").json_objects == new_tracks != original_tracks
    assert earmark("identify", bell_path, "--json").json_objects[0]["match"] is None


def test_remove_takes_name_unless_it_is_ambiguous(earmark, tmp_path):
    input_path = write_audio(tmp_path / "bell.wav", generate_ding_dong())
    earmark("learn", "Door", "--input", input_path)
    for artist in "Duo", "Trio":
        earmark("learn", "Side A", "--music", "--artist", artist, "--input", input_path)

    assert earmark("remove", "door").stdout == "1 removed.\n"
    assert "several artists" in earmark("remove", "Side A").stderr
    assert [track["artist"] for track in earmark("list", "--json").json_objects] == ["Duo", "Trio"]

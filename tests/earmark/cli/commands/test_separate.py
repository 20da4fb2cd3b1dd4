import numpy as np
import pytest
import soundfile
import soxr

from earmark.cli.commands.separate import WavTooLongError, write_wav_files
from earmark.demo.room_simulation import mix_sources
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import write_song
from tests.support.mixtures import compute_sdr_db, simulate_music, simulate_talker


def test_separate_keeps_rate_and_length_and_creates_no_library(earmark, tmp_path):
    mixture = soxr.resample(mix_sources(simulate_music(), simulate_talker()), SAMPLE_RATE_HZ, 22_050)[:200_001]
    soundfile.write(tmp_path / "room.flac", mixture, 22_050)
    output_directory = tmp_path / "out"

    result = earmark("separate", tmp_path / "room.flac", "--out", output_directory, "--json")

    assert result.exit_status == 0
    assert [stream["kind"] for stream in result.json_objects][:2] == ["music", "speech"]
    assert {stream["file"] for stream in result.json_objects} == set(map(str, output_directory.iterdir()))
    speech, sample_rate_hz = soundfile.read(output_directory / "speech.wav")
    assert (sample_rate_hz, speech.shape) == (22_050, (200_001,))
    assert compute_sdr_db(soxr.resample(speech, sample_rate_hz, SAMPLE_RATE_HZ), simulate_talker()[:, 0]) > 8
    assert not (tmp_path / "xdg").exists()


def test_separate_does_not_overwrite_input(earmark, tmp_path):
    input_path = write_song(tmp_path / "other.wav", duration_s=1)
    original_content = input_path.read_bytes()

    assert earmark("separate", input_path, "--out", tmp_path).exit_status == 0

    assert input_path.read_bytes() == original_content
    assert (tmp_path / "other-separated.wav").exists()


def test_separate_creates_nothing_for_unreadable_input(earmark, tmp_path):
    input_path = tmp_path / "text.wav"
    input_path.write_text("no audio here")

    result = earmark("separate", input_path, "--out", tmp_path / "out")

    assert result.exit_status == 1
    assert "text.wav" in result.stderr
    assert not (tmp_path / "out").exists()


def test_write_wav_files_rejects_more_than_max_sample_count(tmp_path):
    blocks = [np.zeros((60, 1), np.float32)] * 2

    with pytest.raises(WavTooLongError):
        write_wav_files(blocks, [tmp_path / "stream.wav"], SAMPLE_RATE_HZ, max_sample_count=100)


@pytest.mark.parametrize("name", ["other.wav", "speech-2.wav"])
def test_separate_refuses_directory_with_foreign_file_of_a_stream_name(earmark, tmp_path, name):
    foreign_path = write_song(tmp_path / "out" / name, duration_s=1)
    original_content = foreign_path.read_bytes()

    result = earmark("separate", write_song(tmp_path / "in.wav", duration_s=1), "--out", tmp_path / "out")

    assert (result.exit_status, list((tmp_path / "out").iterdir())) == (1, [foreign_path])
    assert name in result.stderr
    assert foreign_path.read_bytes() == original_content


def test_separate_replaces_all_results_of_earlier_run(earmark, tmp_path):
    unrelated_path = write_song(tmp_path / "out/interview.wav", duration_s=1)
    earlier_paths = [tmp_path / "out/other.wav", tmp_path / "out/speech-2.wav"]
    write_wav_files([np.zeros((60, 2), np.float32)], earlier_paths, SAMPLE_RATE_HZ)

    result = earmark("separate", unrelated_path, "--out", tmp_path / "out", "--json")

    expected_paths = {str(unrelated_path), *(stream["file"] for stream in result.json_objects)}
    assert set(map(str, (tmp_path / "out").iterdir())) == expected_paths
    assert not earlier_paths[1].exists()

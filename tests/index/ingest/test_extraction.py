import os
import shutil

import numpy as np
import pytest
import soundfile

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import generate_silence, write_audio, write_song


def test_files_without_audio_fail_with_cause_and_others_are_added(add_files, music_directory):
    (music_directory / "empty.mp3").touch()
    (music_directory / "page.mp3").write_text("<html>Not found</html>")
    (music_directory / "link.mp3").symlink_to("missing")
    os.mkfifo(music_directory / "pipe.wav")
    write_audio(music_directory / "silent.wav", generate_silence(5))

    assert {name: outcome.problem for name, outcome in add_files(music_directory).items()} == {
        "a.flac": None,
        "b.flac": None,
        "empty.mp3": "the file is empty",
        "link.mp3": "no such file or directory",
        "page.mp3": "it is not audio in a known format, or its header is damaged",
        "pipe.wav": "the file is empty",
        "silent.wav": "it is silent, or too short to recognise",
    }


def test_file_over_max_duration_fails(add_files, music_directory):
    assert "longer than the limit" in add_files(music_directory, max_duration_s=5)["a.flac"].problem


@pytest.mark.parametrize("size_bytes", [0, 0x7FFF_F000, 0x8000_0000, 0xFFFF_FFFF])
def test_wav_with_placeholder_length_is_added_without_warning(add_files, tmp_path, size_bytes):
    with write_song(tmp_path / "a.wav").open("r+b") as file:
        data_offset = file.read().index(b"data") + 4
        for offset, value in [(4, min(size_bytes + 36, 0xFFFF_FFFF)), (data_offset, size_bytes)]:
            file.seek(offset)
            file.write(value.to_bytes(4, "little"))

    outcome = add_files(tmp_path / "a.wav")["a.wav"]

    assert (outcome.track.duration, outcome.problem) == (6, None)


def test_inverted_channel_gives_fingerprint_of_original(add_files, empty_library, tmp_path):
    samples = generate_music(0, 6)
    for name, gain in [("original.wav", 1), ("inverted.wav", -1)]:
        soundfile.write(tmp_path / name, np.stack([samples, gain * samples], axis=1), SAMPLE_RATE_HZ, "FLOAT")
        add_files(tmp_path / name)

    original, inverted = empty_library.get_file_identities().values()
    assert inverted.audio_hash == original.audio_hash


@pytest.mark.parametrize("name", ["a.mp3", "a.flac", "a.ogg", "a.wav", "a.aiff"])
def test_truncated_file_is_added_with_warning(add_files, tmp_path, name):
    intact_path = write_song(tmp_path / name, duration_s=20)
    truncated_path = shutil.copy(intact_path, tmp_path / f"half {name}")
    os.truncate(truncated_path, truncated_path.stat().st_size // 2)

    assert add_files(intact_path)[name].problem is None
    outcome = add_files(truncated_path)[truncated_path.name]
    assert "truncated" in outcome.problem
    assert 6 < outcome.track.duration < 12


@pytest.mark.parametrize("name", ["a.mp3", "a.flac", "a.ogg"])
def test_decoding_continues_after_corrupt_region(add_files, tmp_path, name):
    path = write_song(tmp_path / name, duration_s=40)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 3)
        file.write(bytes(range(256)) * 12)

    outcome = add_files(path)[name]

    assert "damaged" in outcome.problem
    assert outcome.track.duration > 34

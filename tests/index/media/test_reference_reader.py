import os
from contextlib import closing

import numpy as np
import pytest
import soundfile

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.media.decoder import DEFAULT_BLOCK_LENGTH
from earmark.index.media.reference_reader import FileReferenceReader
from earmark.index.track import Track

FILE_LENGTH = 3 * DEFAULT_BLOCK_LENGTH
LOOKBACK_SAMPLES = 8000


def write_noise(path, channel_count):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (FILE_LENGTH, channel_count)).astype(np.float32)
    soundfile.write(path, samples, SAMPLE_RATE_HZ, "FLOAT")
    return samples.T


def open_reader(path, start_sample, track_start_s=0.0, read_timeout_s=60):
    track = Track("", str(path), "Title", start=track_start_s)
    return closing(FileReferenceReader(track, start_sample, LOOKBACK_SAMPLES, read_timeout_s=read_timeout_s))


@pytest.mark.parametrize("track_start_s", [0, 2])
def test_read_samples_returns_mid_and_side_across_blocks(tmp_path, track_start_s):
    left, right = write_noise(tmp_path / "a.wav", 2)[:, track_start_s * SAMPLE_RATE_HZ :]
    expected = np.stack([left + right, left - right]) / 2

    with open_reader(tmp_path / "a.wav", 48_000, track_start_s) as reader:
        for position in range(48_000, 2 * DEFAULT_BLOCK_LENGTH + 48_000, 4096):
            start_sample = position - LOOKBACK_SAMPLES
            samples = reader.read_samples(start_sample, LOOKBACK_SAMPLES)
            np.testing.assert_allclose(samples, expected[:, start_sample:position], atol=1e-6)


def test_read_samples_pads_mono_file_with_zeros(tmp_path):
    expected = np.pad(write_noise(tmp_path / "a.wav", 1), ((0, 0), (100, 100)))

    with open_reader(tmp_path / "a.wav", 0) as reader:
        np.testing.assert_allclose(reader.read_samples(-100, 200), expected[:, :200], atol=1e-6)
        np.testing.assert_allclose(reader.read_samples(FILE_LENGTH - 100, 200), expected[:, -200:], atol=1e-6)
        assert not reader.read_samples(FILE_LENGTH + 100, 200).any()


def test_read_samples_returns_zeros_for_missing_file(tmp_path):
    with open_reader(tmp_path / "missing.wav", 0) as reader:
        np.testing.assert_array_equal(reader.read_samples(0, 100), np.zeros((1, 100)))


def test_read_samples_returns_zeros_after_timeout(tmp_path):
    fifo_path = tmp_path / "stalled.wav"
    os.mkfifo(fifo_path)

    with open_reader(fifo_path, 0, read_timeout_s=0.05) as reader:
        np.testing.assert_array_equal(reader.read_samples(0, 100), np.zeros((1, 100)))

    # Let the reader's thread finish. For an empty stream it would reopen the FIFO, and block with soundfile's lock.
    soundfile.write(tmp_path / "short.wav", np.zeros(100), SAMPLE_RATE_HZ)
    fifo_path.write_bytes((tmp_path / "short.wav").read_bytes())

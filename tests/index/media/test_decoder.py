import errno
import io
import os
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import soundfile
from mutagen.ogg import OggPage

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.errors import UnreadableError
from earmark.index.media.decoder import open_audio
from tests.index.media.encoding import encode_with_ffmpeg
from tests.support.audio_files import write_audio, write_song


def decode_mono(path, **options):
    with open_audio(path, **options) as decoder:
        return np.concatenate(list(decoder.iter_mono_blocks()))


@pytest.mark.parametrize(
    ("name", "codec", "sample_rate_hz", "channel_count"),
    [
        ("a.mp3", None, 44_100, 2),
        ("a.flac", "PCM_24", 96_000, 6),
        ("a.ogg", None, 22_050, 1),
        ("a.opus", "OPUS", 48_000, 2),
        ("a.m4a", "aac", 44_100, 2),
        ("a.m4a", "alac", 44_100, 1),
        ("a.wav", "FLOAT", 192_000, 16),
        ("a.wav", "PCM_U8", 8_000, 1),
        ("a.aiff", None, 32_000, 3),
    ],
)
def test_decoder_yields_time_aligned_audio_for_every_format(tmp_path, name, codec, sample_rate_hz, channel_count):
    original = generate_music(0, 4)

    decoded = decode_mono(write_audio(tmp_path / name, original, sample_rate_hz, channel_count, codec))

    compared_length = 3 * SAMPLE_RATE_HZ
    assert len(decoded) == pytest.approx(len(original), abs=0.03 * SAMPLE_RATE_HZ)
    assert np.corrcoef(decoded[:compared_length], original[:compared_length])[0, 1] > 0.95


def test_decoder_preserves_channel_order(tmp_path):
    channel_levels = np.arange(6, dtype=np.float32) / 8
    soundfile.write(tmp_path / "a.wav", np.tile(channel_levels, (100, 1)), SAMPLE_RATE_HZ, "FLOAT")

    with open_audio(tmp_path / "a.wav") as decoder:
        assert (decoder.sample_rate_hz, decoder.channel_count) == (SAMPLE_RATE_HZ, 6)
        assert (np.concatenate(list(decoder)) == channel_levels).all()


def test_decoder_starts_at_requested_sample(tmp_path):
    path = write_song(tmp_path / "a.flac")
    np.testing.assert_array_equal(decode_mono(path, start_s=2.5), decode_mono(path)[round(2.5 * SAMPLE_RATE_HZ) :])


def test_decoder_falls_back_to_libsndfile_for_malformed_ogg(tmp_path):
    valid_path = write_song(tmp_path / "valid.ogg")
    malformed_path = tmp_path / "malformed.ogg"
    with valid_path.open("rb") as file:
        pages = [OggPage(file) for _ in range(3)]
        pages[2].packets[:0] = pages[0].packets + pages[1].packets  # repeats the headers before the first audio
        malformed_path.write_bytes(b"".join(page.write() for page in pages) + file.read())

    with pytest.raises(av.FFmpegError):
        av.open(malformed_path)
    assert np.allclose(decode_mono(malformed_path), decode_mono(valid_path), atol=1e-3)


def test_iter_mono_blocks_removes_non_finite_samples(tmp_path):
    samples = generate_music(0, 2)
    samples[[100, 9000, -1]] = (np.nan, np.inf, np.nan)
    soundfile.write(tmp_path / "a.wav", samples, 44_100, "FLOAT")

    assert np.isfinite(decode_mono(tmp_path / "a.wav")).all()


def test_decoder_rejects_sample_rate_out_of_range(tmp_path):
    soundfile.write(tmp_path / "a.wav", generate_music(0, 1), 1)
    with pytest.raises(UnreadableError, match="rate of 1 Hz"):
        decode_mono(tmp_path / "a.wav")


def test_check_channels_rejects_missing_channel(tmp_path):
    with open_audio(write_song(tmp_path / "a.wav", duration_s=1, channel_count=2)) as decoder:
        decoder.check_channels([])
        decoder.check_channels([1, 0])
        with pytest.raises(UnreadableError, match="only channels 0 to 1, not channel 2"):
            decoder.check_channels([0, 2])


class SequentialFile:
    """Returns `content` in short reads, like a pipe, and then raises `error`, if one is given."""

    def __init__(self, content, read_bytes=4096, error=None):
        self._file = io.BytesIO(content)
        self._read_bytes = read_bytes
        self._error = error

    def read(self, size):
        data = self._file.read(min(size, self._read_bytes))
        if not data and self._error:
            raise self._error
        return data


@pytest.mark.parametrize("read_bytes", [None, 3])
@pytest.mark.parametrize("suffix", ["ogg", "mp3"])
@pytest.mark.parametrize(("sample_rate_hz", "channel_count"), [(44_100, 1), (32_000, 2), (32_000, 1)])
def test_decoder_converts_change_of_format(tmp_path, suffix, sample_rate_hz, channel_count, read_bytes):
    second_part = generate_music(1, 2)
    first_path = write_audio(tmp_path / f"a.{suffix}", generate_music(0, 2), 44_100, 2)
    second_path = write_audio(tmp_path / f"b.{suffix}", second_part, sample_rate_hz, channel_count)
    content = first_path.read_bytes() + second_path.read_bytes()

    with open_audio(SequentialFile(content, read_bytes) if read_bytes else io.BytesIO(content)) as decoder:
        decoded = np.concatenate(list(decoder.iter_mono_blocks()))

    assert (decoder.sample_rate_hz, decoder.channel_count, decoder.is_corrupt) == (44_100, 2, False)
    assert decoder.decoded_duration_s == pytest.approx(4, abs=0.2)
    excerpt = second_part[-SAMPLE_RATE_HZ : -SAMPLE_RATE_HZ // 2]
    assert np.correlate(decoded[-SAMPLE_RATE_HZ * 5 // 4 :], excerpt).max() > 0.8 * excerpt @ excerpt


def test_decoder_reads_opus_mapping_family_255(tmp_path):
    path = encode_with_ffmpeg(tmp_path / "a.opus", "libopus", options={"mapping_family": "255"})
    assert np.corrcoef(decode_mono(path), generate_music(0, 2))[0, 1] > 0.9


def test_piped_wav_continues_past_declared_size(tmp_path):
    content = write_song(tmp_path / "a.wav", duration_s=1).read_bytes() + bytes(4 * SAMPLE_RATE_HZ)
    assert len(decode_mono(SequentialFile(content))) == 3 * SAMPLE_RATE_HZ


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg"])
def test_read_error_is_not_taken_for_end_of_file(tmp_path, name):
    content = write_song(tmp_path / name).read_bytes()
    file = SequentialFile(content[: len(content) // 2], error=OSError(errno.EIO, os.strerror(errno.EIO)))

    with pytest.raises(UnreadableError, match="input/output error"):
        decode_mono(file)


def test_fifo_that_is_closed_without_audio_fails(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with ThreadPoolExecutor() as executor:
        executor.submit((tmp_path / "fifo").write_bytes, b"")
        with pytest.raises(UnreadableError, match="not audio"):
            decode_mono(tmp_path / "fifo")

"""Decoding of audio files and pipes into blocks of samples, by FFmpeg or libsndfile."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.polarity import correct_polarity
from earmark.dsp.samples import BlockSplitter, downmix_to_mono, resample_blocks, resample_to_mono, scale_to_float
from earmark.dsp.types import Samples
from earmark.index.errors import UnreadableError
from earmark.index.media.byte_stream import ByteStream, is_placeholder_size
from earmark.index.media.ogg_pages import CAPTURE_PATTERN, OggLinkReader
from earmark.index.media.pcm_format import PcmFormat
from earmark.index.paths import StrPath

STANDARD_INPUT = "-"

# Samples, about 3 s: Python's overhead per block is negligible, and a block still fits the CPU cache.
DEFAULT_BLOCK_LENGTH = 1 << 17

# Rates outside this range come from corrupt headers, and resampling them takes gigabytes.
MIN_SAMPLE_RATE_HZ = 1_000
MAX_SAMPLE_RATE_HZ = 768_000

MAX_CONSECUTIVE_ERROR_COUNT = 10_000  # invalid packets, several minutes of audio, after which decoding ends
SEEK_PREROLL_S = 1.0  # decoded before the requested start, since seeking is inexact and a codec needs priming
MAX_TIMESTAMP_GAP_S = 0.25  # a timestamp further ahead of the decoded duration means that samples were skipped
READ_BUFFER_BYTES = 1 << 16

_TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX")  # reach the decoder where MP3 files were concatenated


class _Chunk(NamedTuple):
    samples: Samples  # (samples, channels)
    sample_rate_hz: int


class AudioDecoder:
    """An open audio stream. Iterate over it once, for blocks of shape `(samples, channels)`.

    If the sample rate or the channel count changes in mid-stream, the audio is converted to the initial format.

    Attributes:
        is_corrupt: Whether any part of the stream had to be skipped so far.

    Raises:
        UnreadableError: The stream has no audio, an unknown format or an unsupported sample rate. Iteration raises it
            if reading fails.
    """

    def __init__(
        self, file: BinaryIO, block_length: int, start_s: float = 0.0, pcm_format: PcmFormat | None = None
    ) -> None:
        self.is_corrupt = False
        self._pcm_format = pcm_format
        self._stream = ByteStream(file)
        self._block_length = block_length
        self._start_s = start_s
        self._sample_count = 0
        chunks = self._decode_stream()
        first_chunk = next(chunks, None)
        if first_chunk is None:
            raise UnreadableError("it holds no audio")
        self.sample_rate_hz = first_chunk.sample_rate_hz
        self.channel_count: int = first_chunk.samples.shape[1]
        if not _is_supported_rate(self.sample_rate_hz):
            raise UnreadableError(
                f"its sample rate of {self.sample_rate_hz} Hz "
                f"is outside {MIN_SAMPLE_RATE_HZ} to {MAX_SAMPLE_RATE_HZ} Hz"
            )
        self._blocks = self._convert_chunks(itertools.chain([first_chunk], chunks))

    @property
    def decoded_duration_s(self) -> float:
        """The duration of the blocks that were yielded so far."""
        return self._sample_count / self.sample_rate_hz

    def __iter__(self) -> Iterator[Samples]:
        for block in self._blocks:
            self._sample_count += len(block)
            yield block

    def check_channels(self, channels: Sequence[int]) -> None:
        """Raise UnreadableError unless the stream has every channel index in `channels`."""
        max_channel = max(channels, default=0)
        if max_channel >= self.channel_count:
            raise UnreadableError(f"it has only channels 0 to {self.channel_count - 1}, not channel {max_channel}")

    def iter_mono_blocks(self, output_rate_hz: int = SAMPLE_RATE_HZ) -> Iterator[Samples]:
        """Yield the stream downmixed and resampled, as blocks of shape `(samples,)`."""
        return resample_to_mono(correct_polarity(self, self.sample_rate_hz), self.sample_rate_hz, output_rate_hz)

    def _convert_chunks(self, chunks: Iterable[_Chunk]) -> Iterator[Samples]:
        """Yield blocks of the initial format."""
        splitter = BlockSplitter(self._block_length)
        for sample_rate_hz, section in itertools.groupby(chunks, key=attrgetter("sample_rate_hz")):
            if not _is_supported_rate(sample_rate_hz):
                self.is_corrupt = True
                continue
            blocks = (_match_channel_count(chunk.samples, self.channel_count) for chunk in section)
            for block in resample_blocks(blocks, sample_rate_hz, self.sample_rate_hz):
                yield from splitter.push(block)
        if (remainder := splitter.take_remainder()) is not None:
            yield remainder

    def _decode_stream(self) -> Iterator[_Chunk]:
        container = self._open_container()
        if container is None:
            # FFmpeg rejects Ogg files with malformed headers, which music players accept.
            yield from self._decode_with_libsndfile()
        while container is not None:
            with container:
                yield from self._decode_container(container)
            container = self._open_next_link()
        self._stream.raise_read_error()

    @property
    def _is_read_by_link(self) -> bool:
        return self._stream.header.startswith(CAPTURE_PATTERN) and not self._start_s

    def _open_container(self) -> InputContainer | None:
        options = {"max_probe_packets": "1"}  # by default, FFmpeg probes 32 WAV packets for a disguised codec
        if self._pcm_format:
            options |= self._pcm_format.demuxer_options
            return open_container(self._stream, options, self._pcm_format.sample_format)
        header = self._stream.header
        if header.startswith((b"RIFF", b"RF64")) and header.endswith(b"WAVE"):
            # Large packets reduce the overhead per packet, but a pipe must not wait for more than a block.
            bytes_per_sample = 4 if self._stream.seekable() else 2
            options["max_size"] = str(bytes_per_sample * self._block_length)
            is_rf64 = header.startswith(b"RF64")  # has its sizes in another chunk
            has_placeholder = not is_rf64 and is_placeholder_size(int.from_bytes(header[4:8], "little"))
            if has_placeholder or not self._stream.seekable():
                options["ignore_length"] = "1"
        return open_container(OggLinkReader(self._stream) if self._is_read_by_link else self._stream, options)

    def _open_next_link(self) -> InputContainer | None:
        """Open the next decodable link of a chained Ogg stream, if there is one."""
        while self._is_read_by_link and (data := self._stream.read(1)):
            self._stream.unread_bytes(data)
            if (container := self._open_container()) is not None:
                return container
            self.is_corrupt = True
        return None

    def _decode_container(self, container: InputContainer) -> Iterator[_Chunk]:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            return
        stream = container.streams.audio[0]
        stream.codec_context.thread_count = 1
        if not self._start_s:
            yield from self._join_frames(self._decode_packets(container))
            return
        start_timestamp_s = self._start_s + (container.start_time or 0) / av.time_base
        if self._start_s > SEEK_PREROLL_S:
            try:
                container.seek(round((start_timestamp_s - SEEK_PREROLL_S) * av.time_base))
            except av.FFmpegError:
                return
        frames = self._decode_packets(container)
        for frame in frames:
            skipped_count = max(0, round((start_timestamp_s - (frame.time or 0)) * frame.rate))
            if skipped_count < frame.samples:
                yield _Chunk(_convert_frame(frame).samples[skipped_count:], frame.rate)
                break
        yield from self._join_frames(frames)

    def _decode_packets(self, container: InputContainer) -> Iterator[av.AudioFrame]:
        error_count = 0
        while error_count < MAX_CONSECUTIVE_ERROR_COUNT:
            packet = None
            try:
                for packet in container.demux(container.streams.audio[0]):
                    for frame in packet.decode():
                        error_count = 0
                        yield frame
            except EOFError:
                return
            except av.FFmpegError:
                error_count += 1
                if packet is None or not bytes(packet).startswith(_TAG_SIGNATURES):
                    self.is_corrupt = True
            else:
                return

    def _join_frames(self, frames: Iterable[av.AudioFrame]) -> Iterator[_Chunk]:
        """Join frames into chunks of about a block, since converting each frame would cost more than decoding it."""
        fifo = av.AudioFifo()
        buffered_count = 0
        duration_s = 0.0
        first_timestamp_s = None
        for frame in frames:
            if (timestamp_s := frame.time) is not None:
                if first_timestamp_s is None:
                    first_timestamp_s = timestamp_s
                if timestamp_s - first_timestamp_s > duration_s + MAX_TIMESTAMP_GAP_S:
                    self.is_corrupt = True
            duration_s += frame.samples / frame.rate
            if frame.samples and not buffered_count and frame.samples % self._block_length == 0:
                yield _convert_frame(frame)  # whole blocks, as in most WAV files, need no copy through the FIFO
                continue
            frame.pts = None  # the FIFO rejects a gap
            try:
                fifo.write(frame)
            except ValueError:  # the format has changed
                yield from _drain_fifo(fifo)
                fifo = av.AudioFifo()
                fifo.write(frame)
                buffered_count = 0
                first_timestamp_s = None
                duration_s = frame.samples / frame.rate
            buffered_count += frame.samples
            if buffered_count >= self._block_length:
                buffered_count %= self._block_length
                yield from _drain_fifo(fifo, fifo.samples - buffered_count)
        yield from _drain_fifo(fifo)

    def _decode_with_libsndfile(self) -> Iterator[_Chunk]:
        import soundfile  # rarely needed, and slow to import

        self._stream.raise_read_error()
        unknown_format = UnreadableError("it is not audio in a known format, or its header is damaged")
        if not self._stream.seekable():
            raise unknown_format
        self._stream.seek(0)
        has_audio = False
        try:
            with soundfile.SoundFile(self._stream, "r") as file:
                if self._start_s:
                    file.seek(round(self._start_s * file.samplerate))
                while len(block := file.read(self._block_length, "float32", always_2d=True)):
                    has_audio = True
                    yield _Chunk(block, file.samplerate)
        except soundfile.LibsndfileError as error:
            self._stream.raise_read_error()
            if not has_audio:
                raise unknown_format from error
            self.is_corrupt = True


@contextmanager
def open_audio(
    source: StrPath | BinaryIO,
    block_length: int = DEFAULT_BLOCK_LENGTH,
    start_s: float = 0.0,
    *,
    pcm_format: PcmFormat | None = None,
) -> Iterator[AudioDecoder]:
    """Open a path, `STANDARD_INPUT` or a binary file object for decoding. A file object is left open.

    Args:
        block_length: Samples per block; the last block may be shorter.
        start_s: The position at which decoding starts.
        pcm_format: Read the source as raw PCM of this format.

    Raises:
        UnreadableError: The file cannot be opened, or yields no audio.
    """
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            try:
                # Unbuffered, since closing a buffered file waits for a thread that is blocked in reading it.
                path_or_descriptor = os.dup(0) if source == STANDARD_INPUT else source
                source = stack.enter_context(open(path_or_descriptor, "rb", buffering=0))
            except OSError as error:
                raise UnreadableError.from_os_error(error) from error
        yield AudioDecoder(source, block_length, start_s, pcm_format)


def open_container(
    stream: ByteStream | OggLinkReader, options: dict[str, str], format_name: str | None = None
) -> InputContainer | None:
    """Open `stream` with FFmpeg's demuxer `options`. Return None if its format is unknown or its header is corrupt."""
    # With no protocol allowed, a playlist that is named like audio cannot make FFmpeg open other files or URLs.
    container_options = options | {"protocol_whitelist": "none"}
    try:
        return av.open(stream, "r", format_name, container_options=container_options, buffer_size=READ_BUFFER_BYTES)
    except av.FFmpegError:
        return None


def _is_supported_rate(sample_rate_hz: int) -> bool:
    return MIN_SAMPLE_RATE_HZ <= sample_rate_hz <= MAX_SAMPLE_RATE_HZ


def _drain_fifo(fifo: av.AudioFifo, sample_count: int = 0) -> Iterator[_Chunk]:
    """Yield the first `sample_count` samples, or by default all, unless `fifo` is empty."""
    if frame := fifo.read(sample_count):
        yield _convert_frame(frame)


def _convert_frame(frame: av.AudioFrame) -> _Chunk:
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    return _Chunk(scale_to_float(samples), frame.rate)


def _match_channel_count(block: Samples, channel_count: int) -> Samples:
    if block.shape[1] == channel_count:
        return block
    return np.tile(downmix_to_mono(block), (channel_count, 1)).T

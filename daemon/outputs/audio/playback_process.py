"""Child process that holds the output device open, since a frozen device blocks PortAudio indefinitely.

Usage: python -m earmark.daemon.outputs.audio.playback_process '[DEVICE_NAME, SAMPLE_RATE_HZ, LIVE]'

The process writes one status line to standard output: empty once the device is open, otherwise the error. It then plays
the mono S16 PCM on its standard input until end of file.
"""

import json
import os
import sys
import threading
import time
from typing import Protocol

BYTES_PER_SAMPLE = 2
DEVICE_BLOCK_DURATION_S = 0.016
DEVICE_LATENCY_S = 0.032
PREBUFFER_DURATION_S = 0.032  # silence played after an underrun while the buffer refills, to absorb jitter
TRIM_INTERVAL_S = 2.0  # audio that stays buffered for this long only adds latency, and is discarded
MAX_BUFFERED_DURATION_S = 1  # above this the reader pauses, which applies back-pressure to the pipe


class OutputStream(Protocol):
    """The part of `sounddevice.RawOutputStream` that is used here."""

    blocksize: int

    def write(self, pcm: bytes, /) -> object: ...

    def stop(self) -> None: ...


class JitterBuffer:
    """Buffer of S16 PCM between the capture clock and the playback clock.

    An underrun yields silence. With `live`, audio that accumulates because of clock drift is discarded. One thread may
    call `write_pcm` while another calls `read_pcm`.
    """

    def __init__(self, sample_rate_hz: int, *, live: bool) -> None:
        self._live = live
        self._prebuffer_bytes = BYTES_PER_SAMPLE * round(PREBUFFER_DURATION_S * sample_rate_hz)
        self._trim_interval_bytes = BYTES_PER_SAMPLE * round(TRIM_INTERVAL_S * sample_rate_hz)
        self._pcm = bytearray()
        self._remaining_silence_bytes = 0
        self._min_size_bytes = sys.maxsize  # in the current trim interval
        self._played_bytes = 0  # in the current trim interval

    @property
    def size_bytes(self) -> int:
        return len(self._pcm)

    def write_pcm(self, pcm: bytes) -> None:
        """Append whole samples."""
        self._pcm.extend(pcm)

    def read_pcm(self, byte_count: int) -> bytes:
        """Remove and return exactly `byte_count` bytes, padded with silence if necessary."""
        if not self._pcm:
            self._remaining_silence_bytes = self._prebuffer_bytes
        elif self._remaining_silence_bytes > 0:
            self._remaining_silence_bytes -= byte_count
        else:
            return self._pop_pcm(byte_count).ljust(byte_count, b"\0")
        self._min_size_bytes = 0
        return bytes(byte_count)

    def _pop_pcm(self, byte_count: int) -> bytes:
        chunk = bytes(self._pcm[:byte_count])
        del self._pcm[: len(chunk)]
        self._min_size_bytes = min(self._min_size_bytes, len(self._pcm))
        self._played_bytes += byte_count
        if self._played_bytes >= self._trim_interval_bytes:
            self._trim_latency()
        return chunk

    def _trim_latency(self) -> None:
        """Discard the audio that was surplus throughout the trim interval, except for half a prebuffer."""
        if self._live and self._min_size_bytes > self._prebuffer_bytes:
            surplus_bytes = self._min_size_bytes - self._prebuffer_bytes // 2
            del self._pcm[: _align_to_samples(surplus_bytes)]
        self._min_size_bytes = sys.maxsize
        self._played_bytes = 0


def play_standard_input(device_name: str, sample_rate_hz: int, live: bool) -> None:
    try:
        stream = _open_output_stream(device_name, sample_rate_hz)
    except (OSError, ValueError) as error:
        print(" ".join(str(error).split()))
        return
    print(flush=True)

    jitter_buffer = JitterBuffer(sample_rate_hz, live=live)
    max_buffered_bytes = BYTES_PER_SAMPLE * MAX_BUFFERED_DURATION_S * sample_rate_hz
    reader_thread = threading.Thread(target=_read_standard_input, args=(jitter_buffer, max_buffered_bytes), daemon=True)
    reader_thread.start()
    while reader_thread.is_alive() or jitter_buffer.size_bytes:
        stream.write(jitter_buffer.read_pcm(BYTES_PER_SAMPLE * stream.blocksize))
    stream.stop()


def _read_standard_input(jitter_buffer: JitterBuffer, max_buffered_bytes: int) -> None:
    partial_sample = b""
    while chunk := os.read(sys.stdin.fileno(), max_buffered_bytes):
        pcm = partial_sample + chunk
        aligned_bytes = _align_to_samples(len(pcm))
        jitter_buffer.write_pcm(pcm[:aligned_bytes])
        partial_sample = pcm[aligned_bytes:]
        while jitter_buffer.size_bytes > max_buffered_bytes:
            time.sleep(DEVICE_BLOCK_DURATION_S)


def _align_to_samples(byte_count: int) -> int:
    return byte_count - byte_count % BYTES_PER_SAMPLE


def _open_output_stream(device_name: str, sample_rate_hz: int) -> OutputStream:
    """Open and start a mono S16 stream.

    Raises:
        OSError: PortAudio is missing, or the device cannot be opened. The latter message lists the output devices.
    """
    # The import initializes PortAudio and probes every device. It can fail, and the caller reports that.
    import sounddevice

    try:
        stream = sounddevice.RawOutputStream(
            samplerate=sample_rate_hz,
            blocksize=round(DEVICE_BLOCK_DURATION_S * sample_rate_hz),
            device=device_name,
            channels=1,
            dtype="int16",
            latency=DEVICE_LATENCY_S,
        )
        stream.start()
    except (ValueError, sounddevice.PortAudioError) as error:
        names = [repr(device["name"]) for device in sounddevice.query_devices() if device["max_output_channels"]]
        raise OSError(f"{error}; the outputs are: {', '.join(names) or 'none'}") from error
    output_stream: OutputStream = stream
    return output_stream


if __name__ == "__main__":
    play_standard_input(*json.loads(sys.argv[1]))

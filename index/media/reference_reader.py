"""The reference signal for echo cancellation: a track's audio, prefetched from its file by a background thread."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Queue

import numpy as np
import soxr

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.samples import sanitize_samples
from earmark.dsp.types import FloatArray, Samples
from earmark.index.errors import UnreadableError
from earmark.index.media.decoder import open_audio
from earmark.index.track import Track

READ_TIMEOUT_S = 2.0  # lets a disk spin up, but keeps a stalled mount from stalling recognition
MAX_REFERENCE_AMPLITUDE = 8.0  # times full scale; a larger sample is corrupt, and would disturb the echo filter

logger = logging.getLogger(__name__)


class FileReferenceReader:
    """The engine's `ReferenceReader` for a track's file.

    Sample positions count from the start of the track, at `SAMPLE_RATE_HZ`. The signal is zero before the start of the
    file, after its end, and from the point where it cannot be read within `read_timeout_s`.

    Args:
        start_sample: The position of the first read.
        lookback_samples: How far a read may begin before `start_sample`, or before the end of the previous read.
    """

    def __init__(
        self, track: Track, start_sample: int, lookback_samples: int, *, read_timeout_s: float = READ_TIMEOUT_S
    ) -> None:
        self._lookback_samples = lookback_samples
        self._read_timeout_s = read_timeout_s
        self._prefetched_blocks: Queue[Samples | None] = Queue(maxsize=1)  # None marks the end
        self._closed = threading.Event()

        file_start_sample = -round(track.start * SAMPLE_RATE_HZ)
        self._buffer_start = max(start_sample - lookback_samples, file_start_sample)
        file_offset_s = max(0.0, track.start + self._buffer_start / SAMPLE_RATE_HZ)
        threading.Thread(target=self._prefetch_blocks, args=(track.path or "", file_offset_s), daemon=True).start()
        first_block = self._receive_block()
        self._buffer = np.empty((1, 0), np.float32) if first_block is None else first_block

    def read_samples(self, start_sample: int, sample_count: int) -> Samples:
        """Return the mid signal and, unless the file is mono, the side signal, as `(1 or 2, sample_count)`."""
        end_sample = start_sample + sample_count
        while self._buffer_end < end_sample and not self._closed.is_set():
            if (block := self._receive_block()) is not None:
                self._append_block(block)

        samples = np.zeros((len(self._buffer), sample_count), np.float32)
        overlap_start = max(start_sample, self._buffer_start)
        overlap_end = min(end_sample, self._buffer_end)
        if overlap_start < overlap_end:
            source = self._buffer[:, overlap_start - self._buffer_start : overlap_end - self._buffer_start]
            samples[:, overlap_start - start_sample : overlap_end - start_sample] = source
        return samples

    def close(self) -> None:
        """Make the background thread close the file and end, without waiting for it."""
        self._closed.set()
        with suppress(Empty):
            self._prefetched_blocks.get_nowait()  # unblocks the thread's `put`

    @property
    def _buffer_end(self) -> int:
        return self._buffer_start + int(self._buffer.shape[1])

    def _append_block(self, block: Samples) -> None:
        discarded_count = max(0, self._buffer.shape[1] - self._lookback_samples)
        self._buffer = np.concatenate([self._buffer[:, discarded_count:], block], axis=1)
        self._buffer_start += discarded_count

    def _receive_block(self) -> Samples | None:
        """Return the next block. At the end of the file or on a timeout, close the reader and return None."""
        try:
            block = self._prefetched_blocks.get(timeout=self._read_timeout_s)
        except Empty:
            block = None
        if block is None:
            self.close()
        return block

    def _prefetch_blocks(self, path: str, start_s: float) -> None:
        try:
            for block in _decode_mid_side(path, start_s):
                self._prefetched_blocks.put(block)
                if self._closed.is_set():
                    return
        except UnreadableError as error:
            logger.debug("Cannot read the reference signal from %s: %s", path, error)
        self._prefetched_blocks.put(None)


def _decode_mid_side(path: str, start_s: float) -> Iterator[Samples]:
    """Yield blocks of shape `(1 or 2, samples)` at `SAMPLE_RATE_HZ`."""
    with open_audio(path, start_s=start_s) as decoder:
        mixing_matrix = _build_mid_side_matrix(decoder.channel_count)
        resampler = soxr.ResampleStream(decoder.sample_rate_hz, SAMPLE_RATE_HZ, mixing_matrix.shape[1])
        for block in decoder:
            yield resampler.resample_chunk(sanitize_samples(block, MAX_REFERENCE_AMPLITUDE) @ mixing_matrix).T


def _build_mid_side_matrix(channel_count: int) -> FloatArray:
    """Return `(channel_count, 1 or 2)` weights: the mean of all channels, and half the difference of the first two."""
    matrix = np.zeros((channel_count, min(2, channel_count)), np.float32)
    matrix[:, 0] = 1 / channel_count
    if channel_count > 1:
        matrix[:2, 1] = (0.5, -0.5)
    return matrix

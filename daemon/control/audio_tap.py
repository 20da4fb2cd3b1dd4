"""A bounded queue that copies the microphone's blocks from the event loop to the thread of one control request."""

import threading
from collections.abc import Iterator
from queue import Empty, SimpleQueue

import numpy as np

from earmark.daemon.control.protocol import ControlError
from earmark.dsp.types import Samples

TAP_BLOCK_DURATION_S = 0.3  # levels at this interval are too slow to follow the envelope of speech
MAX_QUEUED_DURATION_S = 30.0  # for a request whose kernels are still compiling
MAX_QUEUED_BLOCK_COUNT = round(MAX_QUEUED_DURATION_S / TAP_BLOCK_DURATION_S)
READ_TIMEOUT_S = 3.0


class BlockAccumulator:
    """Joins the microphone's blocks into blocks of at least `TAP_BLOCK_DURATION_S`, whatever their size.

    All requests share one, so that staggered requests cannot measure overlapping intervals and derive finer levels.
    """

    def __init__(self) -> None:
        self._blocks: list[Samples] = []
        self._format = (0, 0)  # the sample rate and the channel count of `_blocks`

    def push_block(self, block: Samples, sample_rate_hz: int) -> Samples | None:
        """Add a `(sample_count, channel_count)` block, and return the joined block if that completes it."""
        block_format = (sample_rate_hz, block.shape[1])
        if block_format != self._format:
            self._format = block_format
            self.clear()
        self._blocks.append(block)
        if sum(map(len, self._blocks)) < round(TAP_BLOCK_DURATION_S * sample_rate_hz):
            return None
        joined_block = np.concatenate(self._blocks)
        self.clear()
        return joined_block

    def clear(self) -> None:
        self._blocks.clear()


class AudioTap:
    """Written and closed on the event loop, and iterated on another thread."""

    def __init__(self, *, read_timeout_s: float = READ_TIMEOUT_S) -> None:
        self._read_timeout_s = read_timeout_s
        self._sample_rate_hz = 0
        self._blocks: SimpleQueue[Samples | None] = SimpleQueue()  # None wakes the reader after `close`
        self._closed = threading.Event()

    @property
    def sample_rate_hz(self) -> int:
        """That of the first block, or 0 before it."""
        return self._sample_rate_hz

    def write_block(self, block: Samples, sample_rate_hz: int) -> None:
        """Queue a `(sample_count, channel_count)` block, unless the queue is full or the sample rate has changed."""
        if not self._sample_rate_hz:
            self._sample_rate_hz = sample_rate_hz
        if sample_rate_hz == self._sample_rate_hz and self._blocks.qsize() < MAX_QUEUED_BLOCK_COUNT:
            self._blocks.put(block)

    def close(self) -> None:
        """End the iteration, without the blocks that are still queued."""
        self._closed.set()
        self._blocks.put(None)

    def __iter__(self) -> Iterator[Samples]:
        """Yield blocks until `close`, or raise `ControlError` if none arrives within `read_timeout_s`."""
        while not self._closed.is_set():
            try:
                block = self._blocks.get(timeout=self._read_timeout_s)
            except Empty:
                raise ControlError(f"the microphone delivered no audio for {self._read_timeout_s:g} s") from None
            if block is not None:
                yield block

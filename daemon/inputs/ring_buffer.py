"""The ring buffer between the microphone, which cannot wait, and the engine, which sometimes stalls."""

import asyncio

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.types import Samples


class RingBuffer:
    """A FIFO of `capacity_samples` multichannel samples, for one writer and one reader on the event loop."""

    def __init__(self, capacity_samples: int, channel_count: int) -> None:
        self._samples = np.zeros((capacity_samples, channel_count), np.float32)
        self._read_count = 0
        self._write_count = 0
        self._samples_written = asyncio.Event()
        self._drained = asyncio.Event()

    def __len__(self) -> int:
        """Return the number of unread samples."""
        return self._write_count - self._read_count

    def write_block(self, block: Samples) -> bool:
        """Append a `(sample_count, channel_count)` block, and return whether it caused an overrun.

        An overrun drops all unread samples, not only the oldest: after one gap, the reader is in real time again.
        """
        capacity_samples = len(self._samples)
        is_overrun = len(self) + len(block) > capacity_samples
        if is_overrun:
            self._read_count = self._write_count
            block = block[-capacity_samples:]
        self._samples[self._compute_indices(self._write_count, len(block))] = block
        self._write_count += len(block)
        self._samples_written.set()
        self._drained.clear()
        return is_overrun

    async def read_block(self, max_sample_count: int) -> Samples:
        """Wait for at least one sample, and return a copy of the oldest as `(sample_count, channel_count)`."""
        while len(self) == 0:
            self._samples_written.clear()
            self._drained.set()
            await self._samples_written.wait()
        sample_count = min(max_sample_count, len(self))
        block: Samples = self._samples[self._compute_indices(self._read_count, sample_count)]
        self._read_count += sample_count
        return block

    async def wait_until_drained(self) -> None:
        """Wait until the reader has processed all samples, and waits for more."""
        await self._drained.wait()

    def _compute_indices(self, start_sample: int, sample_count: int) -> NDArray[np.intp]:
        return np.arange(start_sample, start_sample + sample_count) % len(self._samples)

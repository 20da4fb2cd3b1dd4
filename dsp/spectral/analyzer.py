"""The front end of a stream: from PCM blocks of any size and sample rate to blocks of STFT frames."""

from collections.abc import Iterator

import numpy as np
import soxr

from earmark.dsp.constants import FRAMES_PER_BLOCK, HOP_LENGTH, HOP_S, SAMPLE_RATE_HZ, WINDOW_LENGTH
from earmark.dsp.samples import BlockSplitter, sanitize_samples
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.dsp.spectral.stft import Stft
from earmark.dsp.types import Samples


class SpectralAnalyzer:
    """Sanitizes, resamples and transforms audio. The output does not depend on how the input is divided.

    Args:
        sample_rate_hz: Sample rate of the input.
        channel_count: Number of channels of the input and the output.
        frames_per_block: Duration of the input that each output covers, in hops. Below 1, some outputs have no frames.
    """

    def __init__(self, sample_rate_hz: int, channel_count: int, frames_per_block: float = FRAMES_PER_BLOCK) -> None:
        self._sample_rate_hz = sample_rate_hz
        self._channel_count = channel_count
        self._splitter = BlockSplitter(round(sample_rate_hz * frames_per_block * HOP_S))
        self._resampler = None
        if sample_rate_hz != SAMPLE_RATE_HZ:
            self._resampler = soxr.ResampleStream(sample_rate_hz, SAMPLE_RATE_HZ, channel_count)
        self._stft = Stft(channel_count)
        self._consumed_sample_count = 0

    @property
    def consumed_s(self) -> float:
        """The duration of the input behind the spectra that have been yielded so far."""
        return self._consumed_sample_count / self._sample_rate_hz

    def push(self, block: Samples) -> Iterator[LazySpectra]:
        """Yield `(channels, frames, BIN_COUNT)` for each frame block that `(samples, channels)` completes."""
        for samples in self._splitter.push(sanitize_samples(block)):
            yield self._stft.push_lazily(self._resample_block(samples, is_last=False).T)

    def finish(self) -> LazySpectra:
        """Return the remaining frames, up to the one that is centered on the last sample."""
        remainder = self._splitter.take_remainder()
        if remainder is None:
            remainder = np.empty((0, self._channel_count), np.float32)
        samples = self._resample_block(remainder, is_last=True)
        padding_length = WINDOW_LENGTH // 2 - HOP_LENGTH
        return self._stft.push_lazily(np.pad(samples, ((0, padding_length), (0, 0))).T)

    def _resample_block(self, samples: Samples, is_last: bool) -> Samples:
        self._consumed_sample_count += len(samples)
        if self._resampler is None:
            return samples
        resampled: Samples = self._resampler.resample_chunk(np.ascontiguousarray(samples, np.float32), is_last)
        return resampled

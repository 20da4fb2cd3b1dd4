"""Downmixing, sanitizing, resampling and regrouping of PCM audio. Time is the first axis of every array."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples

MAX_AMPLITUDE = 1e3  # times full scale; a larger sample is corrupt, and its powers would overflow
_MAX_FINITE_AMPLITUDE = float(np.finfo(np.float32).max)


def downmix_to_mono(block: Samples) -> Samples:
    """Average the channels of `(samples, channels)` into `(samples,)`."""
    channel_count = block.shape[1]
    if channel_count == 1:
        return block[:, 0]
    # `mean` would divide in double precision, which is slower.
    mono: Samples = block.sum(axis=1) / np.float32(channel_count)
    return mono


def sanitize_samples(samples: Samples, max_amplitude: float = MAX_AMPLITUDE) -> Samples:
    """Replace NaN and every sample beyond `max_amplitude` by zero. The input is never modified."""
    # The energy bounds every sample in one pass, and a NaN or an overflow fails the comparison. `min`, `max` and `dot`
    # were measured to slow the FFT that follows by a quarter on a processor with AVX-512.
    flat_samples = samples.ravel("K")
    if float(np.einsum("i,i", flat_samples, flat_samples)) <= max_amplitude**2:
        return samples
    return np.where(np.abs(samples) <= max_amplitude, samples, np.float32(0))


def resample_to_mono(
    blocks: Iterable[Samples], input_rate_hz: int, output_rate_hz: int = SAMPLE_RATE_HZ
) -> Iterator[Samples]:
    """Downmix and resample a stream of `(samples, channels)` blocks into `(samples,)` blocks.

    Only non-finite samples are zeroed, because a floating-point file may be scaled far beyond full scale.
    """
    mono_blocks = (sanitize_samples(downmix_to_mono(block), _MAX_FINITE_AMPLITUDE) for block in blocks)
    return resample_blocks(mono_blocks, input_rate_hz, output_rate_hz)


def resample_blocks(blocks: Iterable[Samples], input_rate_hz: int, output_rate_hz: int) -> Iterator[Samples]:
    """Resample a stream of `(samples,)` or `(samples, channels)` blocks."""
    if input_rate_hz == output_rate_hz:
        yield from blocks
        return
    resampler = None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(input_rate_hz, output_rate_hz, math.prod(block.shape[1:]))
        yield resampler.resample_chunk(block)
    if resampler:
        yield resampler.resample_chunk(block[:0], last=True)


def scale_to_float(samples: np.ndarray) -> Samples:
    """Convert PCM to float32, with each channel contiguous. The range of an integer type becomes [-1, 1)."""
    if samples.dtype.kind not in "iu":
        return samples.astype(np.float32, order="F", copy=False)
    scaled = samples.astype(np.float32, order="F")
    scaled *= np.float32(2.0 ** (1 - 8 * samples.itemsize))
    if samples.dtype.kind == "u":
        scaled -= 1
    return scaled


class BlockSplitter:
    """Regroups a stream of arrays of any length into blocks of `block_length` samples."""

    def __init__(self, block_length: int) -> None:
        if block_length < 1:
            raise ValueError(f"block_length={block_length} must be at least 1")
        self._block_length = block_length
        self._remainder: Samples | None = None

    def push(self, samples: Samples) -> list[Samples]:
        """Return the blocks that `samples` completes. They may be views of `samples`; the remainder is a copy."""
        if self._remainder is not None:
            # Joining the transposes keeps each channel contiguous.
            samples = np.concatenate([self._remainder.T, samples.T], axis=-1).T
        end = len(samples) - len(samples) % self._block_length
        self._remainder = samples[end:].copy(order="F") if end < len(samples) else None
        return [samples[start : start + self._block_length] for start in range(0, end, self._block_length)]

    def take_remainder(self) -> Samples | None:
        """Remove and return the samples of the incomplete block, or None if there are none."""
        remainder = self._remainder
        self._remainder = None
        return remainder


def split_into_blocks(blocks: Iterable[Samples], block_length: int) -> Iterator[Samples]:
    """Regroup `blocks` into blocks of `block_length` samples, padding the last one with zeros."""
    splitter = BlockSplitter(block_length)
    for block in blocks:
        yield from splitter.push(block)
    remainder = splitter.take_remainder()
    if remainder is not None:
        padded = np.zeros((block_length, *remainder.shape[1:]), remainder.dtype)
        padded[: len(remainder)] = remainder
        yield padded

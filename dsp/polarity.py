"""Detection of channels with inverted polarity, which would cancel the other channels in a downmix."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.samples import BlockSplitter, downmix_to_mono, sanitize_samples
from earmark.dsp.types import Samples

# Below this correlation coefficient, the sum of two channels has less than a third of the power of their difference.
MAX_INVERTED_CORRELATION = -0.5
MIN_REFERENCE_POWER_RATIO = 0.01  # of the strongest channel; a weaker channel may be dead
COVARIANCE_STRIDE = 7  # samples; a correlation needs only a subset, and audio is seldom periodic in a prime

WINDOW_S = 0.128
CONFIRMATION_WINDOW_COUNT = 4
LOOKAHEAD_S = 2.0  # of a finished recording, which is examined first so that its start does not cancel
# An inversion shifts every frequency by half a period, and a delay only some. Over this band, the mean cosine of the
# phase difference is above -0.3 for any delay, and microphones a few centimeters apart are still nearly in phase.
PHASE_BAND_HZ = (100, 2000)
MAX_INVERTED_PHASE_COSINE = -0.5


class ChannelCovariance:
    """Accumulates the covariance of the channels of a whole recording."""

    def __init__(self, channel_count: int) -> None:
        self._covariance = np.zeros((channel_count, channel_count))

    def push(self, block: Samples) -> None:
        """Add `(samples, channels)`."""
        if len(self._covariance) > 1 and len(block):
            self._covariance += _compute_covariance(block)

    def find_inverted_channels(self) -> list[int]:
        """Return the indices of the channels that are anticorrelated with the first live channel."""
        return _find_anticorrelated_channels(self._covariance)[1]


class PolarityCorrector:
    """Negates the inverted channels of a stream, without delay. The output does not depend on the block sizes.

    A channel's sign changes after `CONFIRMATION_WINDOW_COUNT` consecutive windows in which it is in antiphase with the
    first live channel across `PHASE_BAND_HZ`.
    """

    def __init__(self, sample_rate_hz: int, channel_count: int) -> None:
        self._window_length = round(WINDOW_S * sample_rate_hz)
        self._splitter = BlockSplitter(self._window_length)
        self._sample_count = 0
        self._inverted_channels: set[int] = set()
        self._antiphase_counts: dict[int, int] = {}
        self._is_mono = channel_count == 1

    def push(self, block: Samples) -> Samples:
        """Return `(samples, channels)` with the corrected signs. `block` is never modified."""
        if self._is_mono:
            return block
        pieces = []
        is_changed = False
        start = 0
        while start < len(block):
            end = start + self._window_length - self._sample_count % self._window_length
            is_changed |= bool(self._inverted_channels)
            piece = invert_channels(block[start:end], sorted(self._inverted_channels))
            pieces.append(piece)
            self._sample_count += len(piece)
            for window in self._splitter.push(piece):
                self._update_signs(window)
            start = end
        return np.concatenate(pieces) if is_changed else block

    def _update_signs(self, window: Samples) -> None:
        """Examine a window to which the current signs were applied."""
        reference, candidates = _find_anticorrelated_channels(_compute_covariance(window))
        self._antiphase_counts = {
            channel: self._antiphase_counts.get(channel, 0) + 1
            for channel in candidates
            if _compute_mean_phase_cosine(window[:, [reference, channel]]) < MAX_INVERTED_PHASE_COSINE
        }
        for channel, window_count in list(self._antiphase_counts.items()):
            if window_count == CONFIRMATION_WINDOW_COUNT:
                self._inverted_channels ^= {channel}
                del self._antiphase_counts[channel]


def correct_polarity(blocks: Iterable[Samples], sample_rate_hz: int) -> Iterator[Samples]:
    """Pass a stream of `(samples, channels)` blocks through a `PolarityCorrector`."""
    corrector = None
    for block in blocks:
        corrector = corrector or PolarityCorrector(sample_rate_hz, block.shape[1])
        yield corrector.push(block)


def downmix_recording(blocks: Iterable[Samples], sample_rate_hz: int) -> Iterator[Samples]:
    """Correct the polarity of `(samples, channels)` blocks from their first sample on, and yield `(samples, 1)`."""
    remaining_blocks = iter(blocks)
    first_blocks = []
    missing_count = round(LOOKAHEAD_S * sample_rate_hz)
    corrector = None
    for block in remaining_blocks:
        corrector = corrector or PolarityCorrector(sample_rate_hz, block.shape[1])
        corrector.push(block[:missing_count])
        first_blocks.append(block)
        missing_count -= len(block)
        if missing_count <= 0:
            break
    if corrector:
        for block in chain(first_blocks, remaining_blocks):
            yield downmix_to_mono(corrector.push(block))[:, None]


def invert_channels(block: Samples, channels: list[int]) -> Samples:
    """Return `(samples, channels)` with the given channels negated. `block` is never modified."""
    if not channels:
        return block
    inverted = block.copy(order="F")
    inverted[:, channels] *= -1
    return inverted


def _compute_covariance(block: Samples) -> NDArray[np.float64]:
    """Return the `(channels, channels)` sums of products, without the DC offset."""
    channels = np.array(block[::COVARIANCE_STRIDE].T, np.float64, order="C")
    channels[~np.isfinite(channels)] = 0
    channels -= channels.mean(axis=1, keepdims=True)
    covariance: NDArray[np.float64] = np.einsum("it,jt->ij", channels, channels)
    return covariance


def _find_anticorrelated_channels(covariance: NDArray[np.float64]) -> tuple[int, list[int]]:
    """Return the first live channel, and the channels that are anticorrelated with it."""
    powers = covariance.diagonal()
    reference = int(np.argmax(powers >= MIN_REFERENCE_POWER_RATIO * powers.max()))
    is_inverted = covariance[reference] < MAX_INVERTED_CORRELATION * np.sqrt(powers[reference] * powers)
    return reference, np.flatnonzero(is_inverted).tolist()


def _compute_mean_phase_cosine(window: Samples) -> float:
    """Return the GCC-PHAT (Knapp and Carter 1976) of `(samples, 2)` at lag 0, within `PHASE_BAND_HZ`."""
    low_bin, high_bin = (round(frequency_hz * WINDOW_S) for frequency_hz in PHASE_BAND_HZ)
    first, second = np.fft.rfft(sanitize_samples(window).T * np.hanning(len(window)))[:, low_bin:high_bin]
    return float(np.cos(np.angle(first * second.conj())).mean())

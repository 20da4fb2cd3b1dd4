"""A coarse spectrogram for display.

Intelligible speech needs modulations of 4 Hz and faster. The columns average those away, which protects privacy.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from earmark.dsp.samples import BlockSplitter, sanitize_samples
from earmark.dsp.types import Samples

COLUMN_DURATION_S = 0.5
DISPLAY_BAND_COUNT = 64  # logarithmically spaced
MIN_FREQUENCY_HZ = 100
MAX_FREQUENCY_HZ = 8000

_SEGMENTS_PER_COLUMN = 4  # a column is the mean periodogram of this many segments
_MIN_POWER = 1e-16  # -160 dB


class DisplaySpectrogram:
    """Computes the columns for the first channel of one uninterrupted stream."""

    def __init__(self, sample_rate_hz: int) -> None:
        segment_length = round(sample_rate_hz * COLUMN_DURATION_S / _SEGMENTS_PER_COLUMN)
        self._splitter = BlockSplitter(_SEGMENTS_PER_COLUMN * segment_length)
        # With the forward normalization, this gain gives a full-scale sinusoid a magnitude of 1.
        self._window = 4 * np.hanning(segment_length).astype(np.float32)
        edges_hz = np.geomspace(MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ, DISPLAY_BAND_COUNT + 1)
        edge_bins = np.rint(edges_hz * segment_length / sample_rate_hz).astype(int)
        self._edge_bins = np.minimum(edge_bins, segment_length // 2)

    def push(self, block: Samples) -> list[int] | None:
        """Return the newest column that `(samples, channels)` completes, or None. Older columns are skipped.

        A column is the level of each band in dBFS, from the lowest band up.
        """
        columns = self._splitter.push(block[:, 0])
        if not columns:
            return None
        segments = sanitize_samples(columns[-1]).clip(-1, 1).reshape(_SEGMENTS_PER_COLUMN, -1)
        periodograms = np.abs(np.fft.rfft(segments * self._window, norm="forward")) ** 2
        band_powers = np.add.reduceat(periodograms.mean(axis=0), self._edge_bins)[:DISPLAY_BAND_COUNT]
        levels_db: list[int] = np.rint(10 * np.log10(band_powers + _MIN_POWER)).astype(int).tolist()
        return levels_db


def compute_display_heights(frequencies_hz: ArrayLike) -> NDArray[np.float64]:
    """Map frequencies to the display's axis, which is 0 at `MIN_FREQUENCY_HZ` and 1 at `MAX_FREQUENCY_HZ`."""
    ratios = np.asarray(frequencies_hz, np.float64) / MIN_FREQUENCY_HZ
    return np.asarray(np.log(ratios) / np.log(MAX_FREQUENCY_HZ / MIN_FREQUENCY_HZ))

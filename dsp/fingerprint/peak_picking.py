"""Extraction of the spectral peaks of a reference that are most likely to survive a noisy room (Wang 2003)."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from earmark.dsp.constants import BAND_COUNT, FRAMES_PER_GROUP, HOP_LENGTH, PEAKS_PER_GROUP, WINDOW_LENGTH
from earmark.dsp.fingerprint.peaks import (
    BAND_SHIFT,
    CLASS_SHIFT,
    LEVEL_COLUMN,
    LEVEL_RESOLUTION,
    MIN_LEVEL,
    PROMINENT,
    STEEP_DECAY,
    STEEP_ONSET,
    get_peak_band,
    get_peak_frame,
)
from earmark.dsp.kernels.jit import compile_inline, compile_kernel, register_helpers
from earmark.dsp.kernels.top_k import SortKeys, encode_key, select_top_k
from earmark.dsp.samples import BlockSplitter
from earmark.dsp.spectral.filterbank import compute_band_levels, compute_local_means, compute_mean_levels
from earmark.dsp.spectral.stft import Stft
from earmark.dsp.types import BandLevels, FloatArray, Peaks, Samples

register_helpers(get_peak_band, get_peak_frame)

MIN_PEAK_BAND = 16  # 62 Hz: few loudspeakers reproduce lower frequencies
# Salience is the level minus this fraction of the local mean. 0 would pick only bass, and 1 would pick hiss too.
WHITENING_FACTOR = 0.7

# The thresholds of the class bits, in nepers. Each is the median in real music.
SLOPE_FRAMES = 2  # over which onset and decay are measured
STEEP_SLOPE_THRESHOLD = 0.72
PROMINENCE_THRESHOLD = 2.5

FRAMES_PER_BATCH = 32  # their spectra fit the L2 cache; the fastest power of two from 8 to 128


def extract_peaks(blocks: Iterable[Samples]) -> Peaks:
    """Return the fingerprint of a stream of mono `(samples,)` blocks at `SAMPLE_RATE_HZ`."""
    stft = Stft()
    pending_levels: BandLevels = np.full((SLOPE_FRAMES, BAND_COUNT), MIN_LEVEL, np.float32)
    chunks = []
    for samples in _split_into_batches(blocks):
        pending_levels = np.concatenate([pending_levels, compute_band_levels(stft.push(samples))])
        peaks = _pick_peaks(pending_levels)
        chunks.append(peaks)
        pending_levels = pending_levels[len(peaks) * FRAMES_PER_GROUP :]
    return np.concatenate(chunks)


def _split_into_batches(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Regroup the stream into batches of the FFT, and append the zeros that complete the last group."""
    padding = np.zeros(WINDOW_LENGTH // 2 + (FRAMES_PER_GROUP + SLOPE_FRAMES - 1) * HOP_LENGTH, np.float32)
    splitter = BlockSplitter(FRAMES_PER_BATCH * HOP_LENGTH)
    for block in chain(blocks, [padding]):
        yield from splitter.push(block)
    remainder = splitter.take_remainder()
    if remainder is not None:
        yield remainder


@compile_kernel
def _pick_peaks(levels: BandLevels) -> Peaks:
    """Return the fingerprint of each whole frame group between margins of `SLOPE_FRAMES`."""
    group_count = max(0, len(levels) - 2 * SLOPE_FRAMES) // FRAMES_PER_GROUP
    peaks = np.zeros((group_count, PEAKS_PER_GROUP + 1), np.uint16)
    keys = np.zeros((FRAMES_PER_GROUP, BAND_COUNT), np.int32)
    for group, entries in enumerate(peaks):
        start_frame = SLOPE_FRAMES + group * FRAMES_PER_GROUP
        group_levels = levels[start_frame : start_frame + FRAMES_PER_GROUP]
        local_means = compute_local_means(group_levels)
        for frame in range(FRAMES_PER_GROUP):
            neighborhood = levels[start_frame + frame - 1 : start_frame + frame + 2]
            _encode_local_maxima(neighborhood, local_means[frame], frame, keys[frame])
        select_top_k(keys, entries[:PEAKS_PER_GROUP])
        for rank in range(np.count_nonzero(entries)):
            frame = get_peak_frame(entries[rank])
            band = get_peak_band(entries[rank])
            entries[rank] |= _classify_peak(levels, start_frame + frame, band, local_means[frame, band]) << CLASS_SHIFT
        entries[LEVEL_COLUMN] = max(0, compute_mean_levels(group_levels).mean() - MIN_LEVEL) * LEVEL_RESOLUTION
    return peaks


@compile_inline
def _encode_local_maxima(neighborhood: BandLevels, local_means: FloatArray, frame: int, keys: SortKeys) -> None:
    """Write the salience of the local maxima in the middle one of three frames to `keys`, and 0 elsewhere."""
    previous = neighborhood[0]
    current = neighborhood[1]
    following = neighborhood[2]
    for band in range(MIN_PEAK_BAND, BAND_COUNT - 2):
        limit = max(current[band - 2], current[band - 1], current[band + 1], current[band + 2], np.float32(MIN_LEVEL))
        limit = max(limit, previous[band - 1], previous[band], previous[band + 1])
        limit = max(limit, following[band - 1], following[band], following[band + 1])
        salience = current[band] - np.float32(WHITENING_FACTOR) * local_means[band]
        keys[band] = (current[band] > limit) * encode_key(salience, band << BAND_SHIFT | frame)


@compile_inline
def _classify_peak(levels: BandLevels, frame: int, band: int, local_mean: float) -> int:
    level = levels[frame, band]
    has_steep_onset = level - levels[frame - SLOPE_FRAMES, band] > STEEP_SLOPE_THRESHOLD
    has_steep_decay = level - levels[frame + SLOPE_FRAMES, band] > STEEP_SLOPE_THRESHOLD
    is_prominent = level - local_mean > PROMINENCE_THRESHOLD
    return int(STEEP_ONSET * has_steep_onset + STEEP_DECAY * has_steep_decay + PROMINENT * is_prominent)

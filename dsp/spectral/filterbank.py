"""The frequency axis of fingerprints: bands as fine as the STFT below 2 kHz, and coarser above."""

from functools import lru_cache

import numpy as np

from earmark.dsp.constants import BAND_COUNT, BIN_COUNT, POWER_FLOOR, SAMPLE_RATE_HZ, WINDOW_LENGTH
from earmark.dsp.kernels.fast_math import approximate_log, compute_power
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.types import BandLevels, FloatArray, IndexArray, Spectra

# A band has one bin up to 2 kHz, two up to 4 kHz and four above. High partials waver, so finer bands would miss them.
NARROW_BAND_COUNT = 512
_BANDS_PER_OCTAVE = 256  # above the narrow bands
_TOP_OCTAVE_BIN = 2 * NARROW_BAND_COUNT
_TOP_OCTAVE_BAND = NARROW_BAND_COUNT + _BANDS_PER_OCTAVE

_BAND_WIDTHS = np.repeat([1, 2, 4], [NARROW_BAND_COUNT, _BANDS_PER_OCTAVE, _BANDS_PER_OCTAVE])
BAND_EDGE_BINS = np.concatenate([[0], np.cumsum(_BAND_WIDTHS)])  # band b covers the bins from edge b up to edge b + 1
BAND_CENTER_BINS = (BAND_EDGE_BINS[:-1] + BAND_EDGE_BINS[1:] - 1) / 2
BAND_CENTERS_HZ = BAND_CENTER_BINS * SAMPLE_RATE_HZ / WINDOW_LENGTH

LOCAL_MEAN_RADIUS = 15  # bands to each side: wider than a partial, narrower than a formant
_PARTIAL_SUM_LENGTH = 5  # the local mean is assembled from sums of this many bands, which vectorizes
_MIN_LEVEL_BAND = 32  # 125 Hz


@compile_kernel
def compute_band_levels(spectra: Spectra) -> BandLevels:
    """Return the log magnitude of each band, from `(frames, BIN_COUNT)` to `(frames, BAND_COUNT)`."""
    levels = np.empty((len(spectra), BAND_COUNT), np.float32)
    bin_powers = np.empty(BIN_COUNT - 1, np.float32)
    for frame in range(len(spectra)):
        spectrum = spectra[frame]
        frame_levels = levels[frame]
        for bin_index in range(BIN_COUNT - 1):
            bin_powers[bin_index] = compute_power(spectrum[bin_index]) + np.float32(POWER_FLOOR)
        pool_bins(bin_powers, frame_levels)
        for band in range(BAND_COUNT):
            frame_levels[band] = np.float32(0.5) * approximate_log(frame_levels[band])
    return levels


@compile_kernel
def pool_bins(bins: FloatArray, bands: FloatArray) -> None:
    """Write the mean of each band's `bins` to `bands`, for one frame."""
    for band in range(NARROW_BAND_COUNT):
        bands[band] = bins[band]
    for index in range(_BANDS_PER_OCTAVE):
        pair_bin = NARROW_BAND_COUNT + 2 * index
        quad_bin = _TOP_OCTAVE_BIN + 4 * index
        quad_sum = bins[quad_bin] + bins[quad_bin + 1] + bins[quad_bin + 2] + bins[quad_bin + 3]
        bands[NARROW_BAND_COUNT + index] = (bins[pair_bin] + bins[pair_bin + 1]) * np.float32(0.5)
        bands[_TOP_OCTAVE_BAND + index] = quad_sum * np.float32(0.25)


@compile_kernel
def compute_local_means(levels: BandLevels) -> BandLevels:
    """Return the moving average along frequency, over `LOCAL_MEAN_RADIUS` bands to each side, with edge padding."""
    means = np.empty_like(levels)
    padded = np.empty(BAND_COUNT + 2 * LOCAL_MEAN_RADIUS, np.float32)
    partial_sums = np.empty(len(padded) - _PARTIAL_SUM_LENGTH + 1, np.float32)
    for frame in range(len(levels)):
        padded[:LOCAL_MEAN_RADIUS] = levels[frame, 0]
        padded[-LOCAL_MEAN_RADIUS:] = levels[frame, -1]
        for band in range(BAND_COUNT):
            padded[band + LOCAL_MEAN_RADIUS] = levels[frame, band]
        for band in range(len(partial_sums)):
            total = padded[band]
            for offset in range(1, _PARTIAL_SUM_LENGTH):
                total += padded[band + offset]
            partial_sums[band] = total
        for band in range(BAND_COUNT):
            total = padded[band + 2 * LOCAL_MEAN_RADIUS]
            for index in range(2 * LOCAL_MEAN_RADIUS // _PARTIAL_SUM_LENGTH):
                total += partial_sums[band + _PARTIAL_SUM_LENGTH * index]
            means[frame, band] = total / np.float32(2 * LOCAL_MEAN_RADIUS + 1)
    return means


@compile_kernel
def compute_mean_levels(levels: BandLevels) -> FloatArray:
    """Return each frame's mean level from 125 Hz to 2 kHz, where most peaks lie, in nepers."""
    means = np.zeros(len(levels), np.float32)
    for frame in range(len(levels)):
        for band in range(_MIN_LEVEL_BAND, NARROW_BAND_COUNT):
            means[frame] += levels[frame, band] / np.float32(NARROW_BAND_COUNT - _MIN_LEVEL_BAND)
    return means


@lru_cache(maxsize=1024)
def get_shifted_bands(pitch: float) -> IndexArray:
    """Return, for each band, the band of its frequency times `pitch`. The array is cached, so do not modify it."""
    fractional_bands = np.interp(BAND_CENTER_BINS * pitch, BAND_CENTER_BINS, np.arange(BAND_COUNT))
    return np.asarray(np.rint(fractional_bands), np.int64)

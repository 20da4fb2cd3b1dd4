import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.spectral.filterbank import (
    BAND_CENTER_BINS,
    BAND_CENTERS_HZ,
    BAND_EDGE_BINS,
    LOCAL_MEAN_RADIUS,
    compute_band_levels,
    compute_local_means,
    compute_mean_levels,
    get_shifted_bands,
)
from earmark.dsp.spectral.stft import Stft

SPECTRA = Stft().push(np.random.default_rng(0).standard_normal(12 * HOP_LENGTH, np.float32))


def test_band_level_is_log_rms_of_its_bins():
    powers = np.add.reduceat(np.abs(SPECTRA[:, :-1]) ** 2, BAND_EDGE_BINS[:-1], axis=1) / np.diff(BAND_EDGE_BINS)
    assert_allclose(compute_band_levels(SPECTRA), np.log(powers) / 2, atol=1e-4)


def test_local_means_match_scipy_uniform_filter():
    levels = compute_band_levels(SPECTRA)
    expected = ndimage.uniform_filter1d(levels, 2 * LOCAL_MEAN_RADIUS + 1, mode="nearest")
    assert_allclose(compute_local_means(levels), expected, atol=1e-4)


def test_mean_level_covers_125_hz_to_2_khz():
    levels = compute_band_levels(SPECTRA)
    is_covered = (BAND_CENTERS_HZ >= 125) & (BAND_CENTERS_HZ < 2000)
    assert_allclose(compute_mean_levels(levels), levels[:, is_covered].mean(axis=1), atol=1e-4)


def test_shifted_band_is_nearest_to_the_shifted_frequency():
    expected = np.abs(BAND_CENTER_BINS[:, None] * 1.0301 - BAND_CENTER_BINS).argmin(axis=1)
    assert_array_equal(get_shifted_bands(1.0301), expected)

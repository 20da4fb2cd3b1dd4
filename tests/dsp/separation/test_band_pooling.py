import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.separation import band_pooling
from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT, MASK_BAND_WIDTHS
from tests.support.planar import generate_complex_noise


def test_pooling_kernels_match_numpy_reduceat():
    spectrum = generate_complex_noise(BIN_COUNT)
    bin_powers = np.abs(spectrum) ** 2

    expected_sums = band_pooling.compute_band_powers(spectrum)

    assert expected_sums.sum() == pytest.approx(bin_powers[:-1].sum())
    assert_allclose(band_pooling.sum_into_bands(bin_powers), expected_sums, rtol=1e-5)
    assert_allclose(band_pooling.average_into_bands(bin_powers), expected_sums / MASK_BAND_WIDTHS, rtol=1e-5)


def test_expand_to_bins_matches_numpy_repeat():
    values = np.arange(MASK_BAND_COUNT, dtype=np.float32)

    assert_array_equal(band_pooling.expand_to_bins(values), np.repeat(values, MASK_BAND_WIDTHS))


def test_approximate_softmax_matches_scipy():
    logits = 3 * np.random.default_rng(0).standard_normal((3, MASK_BAND_COUNT), np.float32)

    assert_allclose(band_pooling.approximate_softmax(logits), special.softmax(logits, axis=0), atol=0.01)


def test_approximate_softmax_is_positive_for_extreme_logits():
    logits = np.float32([[-1e6], [1e6]]).repeat(MASK_BAND_COUNT, axis=1)

    assert band_pooling.approximate_softmax(logits).min() > 0


@pytest.mark.parametrize(("value", "expected"), [(-50, -3), (1, 0.3), (11, 3)])
def test_clip_and_scale_limits_the_range(value, expected):
    assert band_pooling.clip_and_scale(np.float32(value)) == pytest.approx(expected)

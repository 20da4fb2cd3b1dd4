import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT
from earmark.dsp.separation.wiener.separator import WienerSeparator
from tests.support.planar import generate_complex_noise

SPECTRA = generate_complex_noise(2, 8, BIN_COUNT)


class ConstantMaskEstimator:
    def __init__(self, *masks):
        self._masks = np.float32(masks)[:, None].repeat(MASK_BAND_COUNT, axis=1)

    def estimate_masks(self, features, kinds):
        return self._masks


def test_images_sum_to_channel_zero():
    separated = WienerSeparator(2).separate_frames(SPECTRA)

    assert_allclose(separated.sum(axis=0)[:, :-1], SPECTRA[0, :, :-1], atol=0.01)


def test_single_channel_output_is_the_input_times_the_final_masks():
    separator = WienerSeparator(1, final_estimator=ConstantMaskEstimator(0.7, 0.2, 0.1))

    separated = separator.separate_frames(SPECTRA[:1])

    expected = np.float32([0.7, 0.2, 0.1, 0])[:, None, None] * SPECTRA[0]
    assert_allclose(separated[..., :-1], expected[..., :-1], atol=1e-3)
    assert all(source.tdoas is None for source in separator.sources)


def test_levels_only_repeats_every_other_frame():
    separated = WienerSeparator(2).separate_frames(SPECTRA, levels_only=True)

    assert separated[:, 0].any()
    assert_array_equal(separated[:, 1::2], separated[:, ::2])

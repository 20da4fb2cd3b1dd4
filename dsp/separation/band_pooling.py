"""The frequency axis of the separation networks, and vectorizable arithmetic on it.

STFT bins are pooled into `MASK_BAND_COUNT` bands. A *feature map* holds one value per band. Consecutive bands form
`BAND_GROUP_COUNT` groups.
"""

import numpy as np

from earmark.dsp.kernels.fast_math import clip_symmetric
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.types import FloatArray, Spectra

# Bins per band: one up to 1 kHz, where most of the power is, and more above. `sum_into_bands` hard-codes this layout.
MASK_BAND_WIDTHS = np.repeat([1, 2, 8, 16], [256, 128, 64, 64])
MASK_BAND_COUNT = len(MASK_BAND_WIDTHS)
BANDS_PER_GROUP = 16
BAND_GROUP_COUNT = MASK_BAND_COUNT // BANDS_PER_GROUP

# Logarithmic features are clipped and scaled to a range that suits the networks. The trained weights depend on both.
FEATURE_LIMIT = 10.0
FEATURE_SCALE = 0.3

# exp(x) is approximated by (1 + x / 2**n) ** 2**n, which takes n squarings.
_EXP_SQUARING_COUNT = 6
_EXP_ARGUMENT_SCALE = 2.0**-_EXP_SQUARING_COUNT
_MIN_EXP_ARGUMENT = -14  # keeps every probability positive, so that its logarithm is finite

_BAND_OF_BIN = np.repeat(np.arange(MASK_BAND_COUNT, dtype=np.uint32), MASK_BAND_WIDTHS)
_RECIPROCAL_WIDTHS = (1 / MASK_BAND_WIDTHS).astype(np.float32)


def compute_band_powers(spectra: Spectra) -> FloatArray:
    """Return the power in each band, from shape `(..., BIN_COUNT)` to `(..., MASK_BAND_COUNT)`."""
    first_bins = np.cumsum(MASK_BAND_WIDTHS) - MASK_BAND_WIDTHS
    return np.asarray(np.add.reduceat(np.abs(spectra[..., :USED_BIN_COUNT]) ** 2, first_bins, axis=-1))


@compile_kernel
def sum_into_bands(bin_values: FloatArray) -> FloatArray:
    """Return each band's sum of the first `USED_BIN_COUNT` `bin_values`."""
    # The loops have literal bounds and strides so that they vectorize.
    sums = np.zeros(MASK_BAND_COUNT, np.float32)
    for band in range(256):
        sums[band] = bin_values[band]
    for band in range(128):
        sums[256 + band] = bin_values[256 + 2 * band] + bin_values[257 + 2 * band]
    for band in range(64):
        for offset in range(8):
            sums[384 + band] += bin_values[512 + 8 * band + offset]
        for offset in range(16):
            sums[448 + band] += bin_values[1024 + 16 * band + offset]
    return sums


@compile_kernel
def average_into_bands(bin_values: FloatArray) -> FloatArray:
    """Return each band's mean of the first `USED_BIN_COUNT` `bin_values`."""
    means = sum_into_bands(bin_values)
    for band in range(MASK_BAND_COUNT):
        means[band] *= _RECIPROCAL_WIDTHS[band]
    return means


@compile_kernel
def expand_to_bins(band_values: FloatArray) -> FloatArray:
    """Repeat each band's value for its bins, to shape `(USED_BIN_COUNT,)`."""
    bin_values = np.empty(USED_BIN_COUNT, np.float32)
    for bin_index in range(USED_BIN_COUNT):
        bin_values[bin_index] = band_values[_BAND_OF_BIN[bin_index]]
    return bin_values


@compile_kernel
def approximate_softmax(logits: FloatArray) -> FloatArray:
    """Return the softmax over axis 0 of `logits`, shape `(classes, MASK_BAND_COUNT)`, to within 0.01."""
    maxima = logits[0].copy()
    for class_index in range(1, len(logits)):
        for band in range(MASK_BAND_COUNT):
            maxima[band] = max(maxima[band], logits[class_index, band])
    probabilities = np.empty_like(logits)
    totals = np.zeros(MASK_BAND_COUNT, np.float32)
    for class_index in range(len(logits)):
        for band in range(MASK_BAND_COUNT):
            argument = max(logits[class_index, band] - maxima[band], np.float32(_MIN_EXP_ARGUMENT))
            exponential = np.float32(1) + argument * np.float32(_EXP_ARGUMENT_SCALE)
            for _ in range(_EXP_SQUARING_COUNT):
                exponential *= exponential
            probabilities[class_index, band] = exponential
            totals[band] += exponential
    for class_index in range(len(logits)):
        for band in range(MASK_BAND_COUNT):
            probabilities[class_index, band] /= totals[band]
    return probabilities


@compile_kernel
def clip_and_scale(value: np.float32) -> np.float32:
    """Clip `value` to ±`FEATURE_LIMIT`, and multiply it by `FEATURE_SCALE`."""
    return clip_symmetric(value, FEATURE_LIMIT) * np.float32(FEATURE_SCALE)


@compile_kernel
def copy_feature_map(source: FloatArray, target: FloatArray) -> None:
    """Copy one feature map, without the shape and overlap checks of a slice assignment."""
    for band in range(MASK_BAND_COUNT):
        target[band] = source[band]

"""The sources' spatial covariance matrices: their online estimation, and the multichannel Wiener filter.

`covariances` are packed matrices of shape `(sources, channels, channels, USED_BIN_COUNT)`. An `observation` is the
planar microphone vector of one frame, normalized to unit norm in every bin (see `dsp.kernels.hermitian`).
"""

import numpy as np

from earmark.dsp.constants import EPSILON
from earmark.dsp.kernels import hermitian
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.separation.band_pooling import expand_to_bins
from earmark.dsp.types import FloatArray, Spectra

FORGETTING_FACTOR = 1 - 1 / 160  # per frame: a time constant of 10 s
PRIOR_FRAME_COUNT = 1.0  # weight of a covariance that has no observations yet
MIN_QUADRATIC_FORM = 0.5  # bounds the weight of one observation in Tyler's estimator
REFERENCE_POWER_OFFSET = 0.01  # bounds a source's variance in bins where its covariance has a null at channel 0


@compile_kernel
def normalize_spectrum(spectrum: Spectra) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Split one frame of shape `(channels, BIN_COUNT)` into the observation, its norms, and the powers of channel 0."""
    observation = hermitian.convert_to_planar(spectrum)
    reference_powers = observation[0, 0] ** 2 + observation[1, 0] ** 2 + np.float32(EPSILON)
    norms = np.sqrt(hermitian.compute_squared_norm(observation))
    for part in range(2):
        for channel in range(len(spectrum)):
            for bin_index in range(USED_BIN_COUNT):
                observation[part, channel, bin_index] /= norms[bin_index]
    return observation, norms, reference_powers


@compile_kernel
def factorize_covariances(covariances: FloatArray, cholesky_factors: FloatArray) -> None:
    """Normalize `covariances` to unit trace, since their scale is arbitrary and would drift, and factorize them."""
    for source_index in range(len(covariances)):
        scale = np.float32(1) / hermitian.compute_trace(covariances[source_index])
        elements = covariances[source_index].reshape(-1, USED_BIN_COUNT)
        for element in range(len(elements)):
            for bin_index in range(USED_BIN_COUNT):
                elements[element, bin_index] *= scale[bin_index]
        hermitian.factorize_cholesky(covariances[source_index], cholesky_factors[source_index])


@compile_kernel
def apply_wiener_filter(
    observation: FloatArray, norms: FloatArray, covariances: FloatArray, masks: FloatArray
) -> FloatArray:
    """Return each source's image at channel 0, as real and imaginary parts of shape `(sources, 2, USED_BIN_COUNT)`.

    `masks`, of shape `(sources, MASK_BAND_COUNT)`, are the sources' fractions of the power at channel 0.
    """
    source_count = len(covariances)
    variances = np.empty((source_count, USED_BIN_COUNT), np.float32)
    mixture_covariance = np.zeros_like(covariances[0])
    ones = np.ones(USED_BIN_COUNT, np.float32)
    for source_index in range(source_count):
        bin_masks = expand_to_bins(masks[source_index])
        for bin_index in range(USED_BIN_COUNT):
            reference_power = covariances[source_index, 0, 0, bin_index] + np.float32(REFERENCE_POWER_OFFSET)
            variances[source_index, bin_index] = bin_masks[bin_index] / reference_power
        hermitian.accumulate_weighted(mixture_covariance, ones, covariances[source_index], variances[source_index])

    mixture_factor = np.empty_like(mixture_covariance)
    hermitian.factorize_cholesky(mixture_covariance, mixture_factor)
    solution = hermitian.solve_cholesky(mixture_factor, observation)
    images = np.empty((source_count, 2, USED_BIN_COUNT), np.float32)
    for source_index in range(source_count):
        product = hermitian.multiply_first_row(covariances[source_index], solution)
        for part in range(2):
            for bin_index in range(USED_BIN_COUNT):
                images[source_index, part, bin_index] = (
                    product[part, bin_index] * variances[source_index, bin_index] * norms[bin_index]
                )
    return images


@compile_kernel
def write_complex_images(images: FloatArray, spectra: Spectra) -> None:
    """Write the result of `apply_wiener_filter` to `spectra`, shape `(at least sources, BIN_COUNT)`."""
    for source_index in range(len(images)):
        for bin_index in range(USED_BIN_COUNT):
            spectra[source_index, bin_index] = complex(
                images[source_index, 0, bin_index], images[source_index, 1, bin_index]
            )


@compile_kernel
def update_covariances(
    observation: FloatArray,
    band_weights: FloatArray,
    quadratic_forms: FloatArray,
    covariances: FloatArray,
    effective_frame_counts: FloatArray,
) -> None:
    """Run one step of a weighted, recursive form of Tyler's (1987) estimator.

    Args:
        observation: The frame to add.
        band_weights: Its weight for each source, shape `(sources, MASK_BAND_COUNT)`.
        quadratic_forms: xᴴ R⁻¹ x for each source's covariance R, shape `(sources, USED_BIN_COUNT)`.
        covariances: Updated in place.
        effective_frame_counts: The decayed sums of the weights, shape `(sources, USED_BIN_COUNT)`. Updated in place.
    """
    channel_count = np.float32(observation.shape[1])
    outer_product = hermitian.compute_outer_product(observation)
    has_signal = hermitian.compute_trace(outer_product)  # 1, or 0 in digital silence
    old_weights = np.empty(USED_BIN_COUNT, np.float32)
    new_weights = np.empty(USED_BIN_COUNT, np.float32)
    for source_index in range(len(covariances)):
        bin_weights = expand_to_bins(band_weights[source_index])
        for bin_index in range(USED_BIN_COUNT):
            weight = bin_weights[bin_index] * has_signal[bin_index]
            decayed_count = np.float32(FORGETTING_FACTOR) * effective_frame_counts[source_index, bin_index]
            frame_count = max(decayed_count, np.float32(PRIOR_FRAME_COUNT)) + weight
            quadratic_form = max(quadratic_forms[source_index, bin_index], np.float32(MIN_QUADRATIC_FORM))
            step_size = weight / frame_count
            effective_frame_counts[source_index, bin_index] = frame_count
            old_weights[bin_index] = np.float32(1) - step_size
            new_weights[bin_index] = step_size * channel_count / quadratic_form
        hermitian.accumulate_weighted(covariances[source_index], old_weights, outer_product, new_weights)

"""Input features of the source classifier. They use one channel, and are invariant to its gain.

The shipped weights were trained on these features, so no constant here can change without retraining.
"""

import numpy as np

from earmark.dsp.constants import EPSILON
from earmark.dsp.kernels.fast_math import approximate_log_coarse
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT, convert_to_planar
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT, clip_and_scale, sum_into_bands
from earmark.dsp.types import FloatArray, Spectra

# Indices of the feature maps. A level is the natural logarithm of a band's power.
SPECTRAL_FLUX = 0  # level minus that of the previous frame
BAND_RELATIVE_LEVEL = 1  # level minus the band's running mean
GLOBAL_RELATIVE_LEVEL = 2  # level minus the running mean of all bands
TEMPORAL_SPREAD = 3  # whether the energy fills the window or is concentrated in it
TEMPORAL_CENTROID = 4  # whether the energy lies early or late in the window
PHASE_STATIONARITY = 5  # cosine of the second difference of the phase over time
CLASSIFIER_FEATURE_COUNT = 6

MEAN_LEVEL_FRAMES = 48  # time constant of the running mean: 3 s
MAX_LEVEL_ABOVE_MEAN = 14  # 60 dB; the mean is raised to within this, so that digital silence is forgotten at once

# Gains and an offset that give the features similar ranges.
SPECTRAL_FLUX_GAIN = 2
RELATIVE_LEVEL_GAIN = 1.5
GROUP_DELAY_GAIN = 4
TEMPORAL_SPREAD_OFFSET = 5

PHASE_LAG_FRAMES = 2  # step of the phase difference
PHASE_HISTORY_FRAMES = 2 * PHASE_LAG_FRAMES


class ClassifierFeatureExtractor:
    """Computes the classifier's features for consecutive frames."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._previous_levels = np.zeros(MASK_BAND_COUNT, np.float32)
        self._mean_levels = np.zeros(MASK_BAND_COUNT, np.float32)
        self._phasor_history = np.zeros((PHASE_HISTORY_FRAMES, 2, USED_BIN_COUNT), np.float32)  # a ring buffer

    def extract_features(self, spectra: Spectra) -> FloatArray:
        """Map the next `(frames, BIN_COUNT)` spectra to shape `(frames, CLASSIFIER_FEATURE_COUNT, MASK_BAND_COUNT)`."""
        features = _extract_features(
            np.ascontiguousarray(spectra),
            self._frame_count,
            self._previous_levels,
            self._mean_levels,
            self._phasor_history,
        )
        self._frame_count += len(spectra)
        return features


@compile_kernel
def _extract_features(
    spectra: Spectra, start_frame: int, previous_levels: FloatArray, mean_levels: FloatArray, phasor_history: FloatArray
) -> FloatArray:
    features = np.empty((len(spectra), CLASSIFIER_FEATURE_COUNT, MASK_BAND_COUNT), np.float32)
    for offset in range(len(spectra)):
        frame = start_frame + offset
        spectrum = convert_to_planar(spectra[offset : offset + 1]).reshape(2, USED_BIN_COUNT)
        bin_powers = np.empty(USED_BIN_COUNT, np.float32)
        for bin_index in range(USED_BIN_COUNT):
            bin_powers[bin_index] = spectrum[0, bin_index] ** 2 + spectrum[1, bin_index] ** 2 + np.float32(EPSILON)
        band_powers = sum_into_bands(bin_powers)
        step_size = np.float32(1 / min(frame + 1, MEAN_LEVEL_FRAMES))
        _write_level_features(band_powers, step_size, previous_levels, mean_levels, features[offset])
        _write_group_delay_features(spectrum, band_powers, features[offset])
        _write_phase_stationarity(
            spectrum,
            bin_powers,
            band_powers,
            phasor_history[(frame + PHASE_LAG_FRAMES) % PHASE_HISTORY_FRAMES],
            phasor_history[frame % PHASE_HISTORY_FRAMES],
            features[offset, PHASE_STATIONARITY],
        )
    return features


@compile_kernel
def _write_level_features(
    band_powers: FloatArray,
    step_size: np.float32,
    previous_levels: FloatArray,
    mean_levels: FloatArray,
    features: FloatArray,
) -> None:
    """Write the three level features, and update `previous_levels` and `mean_levels`."""
    has_previous_frame = np.float32(step_size < 1)
    global_mean_level = np.float32(0)
    for band in range(MASK_BAND_COUNT):
        level = approximate_log_coarse(band_powers[band])
        mean_level = mean_levels[band] + step_size * (level - mean_levels[band])
        mean_level = max(mean_level, level - np.float32(MAX_LEVEL_ABOVE_MEAN))
        flux = clip_and_scale(level - previous_levels[band])
        features[SPECTRAL_FLUX, band] = np.float32(SPECTRAL_FLUX_GAIN) * flux * has_previous_frame
        features[BAND_RELATIVE_LEVEL, band] = np.float32(RELATIVE_LEVEL_GAIN) * clip_and_scale(level - mean_level)
        previous_levels[band] = level
        mean_levels[band] = mean_level
        global_mean_level += mean_level / np.float32(MASK_BAND_COUNT)
    for band in range(MASK_BAND_COUNT):
        features[GLOBAL_RELATIVE_LEVEL, band] = clip_and_scale(previous_levels[band] - global_mean_level)


@compile_kernel
def _write_group_delay_features(spectrum: FloatArray, band_powers: FloatArray, features: FloatArray) -> None:
    """Write the real and imaginary part of the correlation between adjacent bins, normalized by the band's power."""
    real = np.zeros(USED_BIN_COUNT, np.float32)
    imaginary = np.zeros(USED_BIN_COUNT, np.float32)
    for lower in range(USED_BIN_COUNT - 2):
        center = lower + 1
        upper = lower + 2
        center_real = spectrum[0, center]
        center_imaginary = spectrum[1, center]
        real_sum = spectrum[0, lower] + spectrum[0, upper]
        imaginary_sum = spectrum[1, lower] + spectrum[1, upper]
        real_difference = spectrum[0, lower] - spectrum[0, upper]
        imaginary_difference = spectrum[1, lower] - spectrum[1, upper]
        real[center] = center_real * real_sum + center_imaginary * imaginary_sum
        imaginary[center] = center_imaginary * real_difference - center_real * imaginary_difference
    band_real = sum_into_bands(real)
    band_imaginary = sum_into_bands(imaginary)
    gain = np.float32(GROUP_DELAY_GAIN)
    for band in range(MASK_BAND_COUNT):
        spread = gain * band_real[band] / band_powers[band] + np.float32(TEMPORAL_SPREAD_OFFSET)
        features[TEMPORAL_SPREAD, band] = clip_and_scale(spread)
        features[TEMPORAL_CENTROID, band] = clip_and_scale(gain * band_imaginary[band] / band_powers[band])


@compile_kernel
def _write_phase_stationarity(
    spectrum: FloatArray,
    bin_powers: FloatArray,
    band_powers: FloatArray,
    middle_phasors: FloatArray,
    oldest_phasors: FloatArray,
    stationarity: FloatArray,
) -> None:
    """Write the power-weighted cosine of the phase's second difference, which is 1 for a sustained partial.

    The phasors are the unit-magnitude spectra of one and two lags ago. The present one replaces `oldest_phasors`.
    """
    weighted_cosines = np.empty(USED_BIN_COUNT, np.float32)
    for bin_index in range(USED_BIN_COUNT):
        magnitude = np.sqrt(bin_powers[bin_index])
        real = spectrum[0, bin_index] / magnitude
        imaginary = spectrum[1, bin_index] / magnitude
        middle_real = middle_phasors[0, bin_index]
        middle_imaginary = middle_phasors[1, bin_index]
        # Re(present * oldest * conj(middle²))
        product_real = real * oldest_phasors[0, bin_index] - imaginary * oldest_phasors[1, bin_index]
        product_imaginary = real * oldest_phasors[1, bin_index] + imaginary * oldest_phasors[0, bin_index]
        weighted_cosines[bin_index] = bin_powers[bin_index] * (
            product_real * (middle_real * middle_real - middle_imaginary * middle_imaginary)
            + product_imaginary * np.float32(2) * middle_real * middle_imaginary
        )
        oldest_phasors[0, bin_index] = real
        oldest_phasors[1, bin_index] = imaginary
    band_cosines = sum_into_bands(weighted_cosines)
    for band in range(MASK_BAND_COUNT):
        stationarity[band] = band_cosines[band] / band_powers[band]

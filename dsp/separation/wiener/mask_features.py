"""Input features of the mask estimators, per source and band. All are invariant to the input gain.

The kernels write to `features`, of shape `(sources, MASK_FEATURE_COUNT, MASK_BAND_COUNT)`. `magnitudes` are the band
magnitudes of channel 0, and `masks` have shape `(sources, MASK_BAND_COUNT)`. The shipped weights were trained on these
features, so no constant here can change without retraining.
"""

import numpy as np

from earmark.dsp.constants import EPSILON
from earmark.dsp.kernels.fast_math import approximate_log_coarse
from earmark.dsp.kernels.hermitian import compute_squared_norm, whiten_vector
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.separation.band_pooling import (
    BAND_GROUP_COUNT,
    BANDS_PER_GROUP,
    MASK_BAND_COUNT,
    approximate_softmax,
    average_into_bands,
    clip_and_scale,
    copy_feature_map,
)
from earmark.dsp.separation.base import SOURCE_KINDS
from earmark.dsp.separation.classifier_features import CLASSIFIER_FEATURE_COUNT, GLOBAL_RELATIVE_LEVEL
from earmark.dsp.types import FloatArray

# The index of the first feature map of each kind. "Context" is a `write_context_means` at two or three scales, and a
# "posterior" is the four maps of `_write_posterior_features`. The classifier's input features come first.
PEAK_PROMINENCE = CLASSIFIER_FEATURE_COUNT  # level above the neighbors at each of PROMINENCE_DISTANCES
BAND_POSITION = PEAK_PROMINENCE + 3
KIND_LOG_PROBABILITY = BAND_POSITION + 1  # the classifier's output for each of SOURCE_KINDS
SPEECH_PROBABILITY_CONTEXT = KIND_LOG_PROBABILITY + 3
ECHO_LEVEL = SPEECH_PROBABILITY_CONTEXT + 3  # of the subtracted echo, relative to the residual
ECHO_FLAG = ECHO_LEVEL + 1  # 1 while an echo is subtracted
ECHO_LEVEL_CONTEXT = ECHO_FLAG + 1  # at the middle scale only
STEERED_RESPONSE_POSTERIOR = ECHO_LEVEL_CONTEXT + 1  # how well the source's TDOAs explain the band
COVARIANCE_CONFIDENCE = STEERED_RESPONSE_POSTERIOR + 4
SOURCE_STATUS = COVARIANCE_CONFIDENCE + 1  # the four values of `compute_source_status`
# The first pass uses only the maps above. None depends on the covariances' values, whose errors it thus cannot amplify.
FIRST_PASS_FEATURE_COUNT = SOURCE_STATUS + 4
SPATIAL_POSTERIOR = FIRST_PASS_FEATURE_COUNT  # how well the source's covariance explains the band
SPATIAL_LOG_LIKELIHOOD = SPATIAL_POSTERIOR + 4
PREVIOUS_MASK_CONTEXT = SPATIAL_LOG_LIKELIHOOD + 1
MEAN_MASK_CONTEXT = PREVIOUS_MASK_CONTEXT + 2
PREVIOUS_LEVEL = MEAN_MASK_CONTEXT + 2  # the source's, relative to the present mixture
MEAN_LEVEL = PREVIOUS_LEVEL + 1
FIRST_PASS_POSTERIOR = MEAN_LEVEL + 1  # from the levels of the images that the first-pass masks give
FIRST_PASS_LEVEL = FIRST_PASS_POSTERIOR + 4
FIRST_PASS_LOG_MASK = FIRST_PASS_LEVEL + 1
FIRST_PASS_MASK_CONTEXT = FIRST_PASS_LOG_MASK + 1
AGREEMENT_CONTEXT = FIRST_PASS_MASK_CONTEXT + 3  # covariance over time of first-pass mask and spatial posterior
MEAN_FIRST_PASS_MASK = AGREEMENT_CONTEXT + 2
MASK_FEATURE_COUNT = MEAN_FIRST_PASS_MASK + 1

# The rows of a source's `history`, which has shape `(sources, HISTORY_ROW_COUNT, MASK_BAND_COUNT)`.
_PREVIOUS_MASK_ROW = 0
_PREVIOUS_POWER_ROW = 1
_MEAN_MASK_ROW = 2
_MEAN_POWER_ROW = 3
_MEAN_FIRST_PASS_MASK_ROW = 4
_MEAN_SPATIAL_POSTERIOR_ROW = 5
_AGREEMENT_ROW = 6
HISTORY_ROW_COUNT = 7
HISTORY_STEP_SIZE = 1 / 48  # per frame: the running means have a time constant of 3 s

PROMINENCE_DISTANCES = (1, 2, 4)  # bands
MAX_PROMINENCE_DISTANCE = max(PROMINENCE_DISTANCES)
BAND_POSITION_RANGE = 3  # centered on 0

CONTEXT_GAIN = 2
MIDDLE_CONTEXT_RADIUS = 1  # band groups
WIDE_CONTEXT_RADIUS = 10
AGREEMENT_GAIN = 6

# Inverse temperatures of the posteriors over the sources.
STEERED_RESPONSE_SHARPNESS = 2
SPATIAL_SHARPNESS = 0.5
FIRST_PASS_SHARPNESS = 1
ODDS_CEILING = 1.0001  # replaces the 1 in p / (1 - p), which keeps the odds finite

# The floor of the steered residual rises with frequency, as does the phase error that an inexact TDOA causes.
STEERED_RESIDUAL_FLOOR = 1e-3
STEERED_RESIDUAL_FLOOR_PER_BIN = 2e-4
MAX_STEERED_RESIDUAL_FLOOR_RISE = 0.15

# Floors of power ratios under a logarithm.
HISTORY_POWER_RATIO_FLOOR = 1e-4
FIRST_PASS_POWER_RATIO_FLOOR = 1e-5

# The values at which the two confidence features are 0.5.
HALF_CONFIDENCE_FRAME_COUNT = 6
HALF_CONFIDENCE_VOTES = 3

_SPEECH_INDEX = SOURCE_KINDS.index("speech")


def compute_source_status(votes: float, same_kind_count: int, channel_count: int) -> tuple[float, ...]:
    """Return a source's features that are equal in all bands. The last is a constant, which replaces the biases.

    Args:
        votes: `TrackedSource.votes`, or 0 if the source is not localized.
        same_kind_count: Number of sources of its kind, including itself.
        channel_count: Number of microphone channels.
    """
    return (votes / (votes + HALF_CONFIDENCE_VOTES), same_kind_count - 1, 2 / channel_count, 1)


@compile_kernel
def write_spectral_features(
    classifier_features: FloatArray, kind_probabilities: FloatArray, magnitudes: FloatArray, features: FloatArray
) -> None:
    """Write the maps before `ECHO_LEVEL`, which are equal for all sources."""
    shared = features[0]
    for kind_index in range(len(kind_probabilities)):
        for band in range(MASK_BAND_COUNT):
            log_probability = approximate_log_coarse(kind_probabilities[kind_index, band])
            shared[KIND_LOG_PROBABILITY + kind_index, band] = clip_and_scale(log_probability)
    write_context_means(kind_probabilities[_SPEECH_INDEX], magnitudes, shared[SPEECH_PROBABILITY_CONTEXT:ECHO_LEVEL])
    _write_peak_features(classifier_features[GLOBAL_RELATIVE_LEVEL], shared)
    for feature in range(CLASSIFIER_FEATURE_COUNT):
        copy_feature_map(classifier_features[feature], shared[feature])
    for source_index in range(1, len(features)):
        for feature in range(ECHO_LEVEL):
            copy_feature_map(shared[feature], features[source_index, feature])


@compile_kernel
def write_echo_features(echo_powers: FloatArray, magnitudes: FloatArray, features: FloatArray) -> None:
    """Write the echo maps from the subtracted power per bin. Residual echo is likely wherever that is high."""
    shared = features[0]
    band_powers = average_into_bands(echo_powers)
    for band in range(MASK_BAND_COUNT):
        power_ratio = band_powers[band] / magnitudes[band] ** 2
        shared[ECHO_LEVEL, band] = clip_and_scale(approximate_log_coarse(np.float32(1) + power_ratio))
    # The flag overwrites the narrow context.
    write_context_means(shared[ECHO_LEVEL], magnitudes, shared[ECHO_FLAG : ECHO_LEVEL_CONTEXT + 1])
    shared[ECHO_FLAG] = 1
    for source_index in range(1, len(features)):
        for feature in range(ECHO_LEVEL, STEERED_RESPONSE_POSTERIOR):
            copy_feature_map(shared[feature], features[source_index, feature])


def clear_echo_features(features: FloatArray) -> None:
    """Zero the echo maps, for a frame from which nothing was subtracted."""
    features[:, ECHO_LEVEL:STEERED_RESPONSE_POSTERIOR] = 0


@compile_kernel
def write_steered_response_features(
    observation: FloatArray, steering_vectors: FloatArray, magnitudes: FloatArray, features: FloatArray
) -> None:
    """Score each source by how little of the unit-norm `observation` is orthogonal to its planar steering vector."""
    source_count, _, channel_count, bin_count = steering_vectors.shape
    band_scores = np.empty((source_count, MASK_BAND_COUNT), np.float32)
    bin_scores = np.empty(bin_count, np.float32)
    real = np.empty(bin_count, np.float32)
    imaginary = np.empty(bin_count, np.float32)
    for source_index in range(source_count):
        steering = steering_vectors[source_index]
        real[:] = 0
        imaginary[:] = 0
        for channel in range(channel_count):
            for bin_index in range(bin_count):
                real[bin_index] += (
                    steering[0, channel, bin_index] * observation[0, channel, bin_index]
                    + steering[1, channel, bin_index] * observation[1, channel, bin_index]
                )
                imaginary[bin_index] += (
                    steering[0, channel, bin_index] * observation[1, channel, bin_index]
                    - steering[1, channel, bin_index] * observation[0, channel, bin_index]
                )
        for bin_index in range(bin_count):
            floor_rise = np.float32(bin_index) * np.float32(STEERED_RESIDUAL_FLOOR_PER_BIN)
            floor = np.float32(STEERED_RESIDUAL_FLOOR) + min(floor_rise, np.float32(MAX_STEERED_RESIDUAL_FLOOR_RISE))
            residual = max(np.float32(1) - real[bin_index] ** 2 - imaginary[bin_index] ** 2, np.float32(0))
            bin_scores[bin_index] = -approximate_log_coarse(residual + floor)
        copy_feature_map(average_into_bands(bin_scores), band_scores[source_index])
    sharpness = np.float32(STEERED_RESPONSE_SHARPNESS)
    _write_posterior_features(band_scores, sharpness, magnitudes, features, np.int64(STEERED_RESPONSE_POSTERIOR))


@compile_kernel
def write_status_features(effective_frame_counts: FloatArray, statuses: FloatArray, features: FloatArray) -> None:
    """Write how much data each covariance has, and each source's row of `compute_source_status`."""
    for source_index in range(len(effective_frame_counts)):
        frame_counts = average_into_bands(effective_frame_counts[source_index])
        for band in range(MASK_BAND_COUNT):
            confidence = frame_counts[band] / (frame_counts[band] + np.float32(HALF_CONFIDENCE_FRAME_COUNT))
            features[source_index, COVARIANCE_CONFIDENCE, band] = confidence
        for status_index in range(statuses.shape[1]):
            features[source_index, SOURCE_STATUS + status_index] = statuses[source_index, status_index]


@compile_kernel
def write_spatial_likelihood_features(
    observation: FloatArray, cholesky_factors: FloatArray, magnitudes: FloatArray, features: FloatArray
) -> FloatArray:
    """Score each source by the complex angular central Gaussian likelihood (Ito, Araki and Nakatani 2016).

    Returns:
        The quadratic forms xᴴ R⁻¹ x of `observation` with each source's covariance R, shape `(sources, bins)`.
    """
    source_count, channel_count, _, bin_count = cholesky_factors.shape
    quadratic_forms = np.empty((source_count, bin_count), np.float32)
    band_scores = np.empty((source_count, MASK_BAND_COUNT), np.float32)
    log_likelihoods = np.empty(bin_count, np.float32)
    for source_index in range(source_count):
        factor = cholesky_factors[source_index]
        quadratic_form = compute_squared_norm(whiten_vector(factor, observation))
        for bin_index in range(bin_count):
            quadratic_forms[source_index, bin_index] = quadratic_form[bin_index]
            log_likelihoods[bin_index] = np.float32(-channel_count) * approximate_log_coarse(quadratic_form[bin_index])
        # The factor's diagonal holds reciprocals, so this subtracts the log determinant.
        for channel in range(channel_count):
            for bin_index in range(bin_count):
                reciprocal = factor[channel, channel, bin_index]
                log_likelihoods[bin_index] += np.float32(2) * approximate_log_coarse(reciprocal)
        copy_feature_map(average_into_bands(log_likelihoods), band_scores[source_index])
    sharpness = np.float32(SPATIAL_SHARPNESS)
    _write_posterior_features(band_scores, sharpness, magnitudes, features, np.int64(SPATIAL_POSTERIOR))
    for source_index in range(source_count):
        for band in range(MASK_BAND_COUNT):
            features[source_index, SPATIAL_LOG_LIKELIHOOD, band] = clip_and_scale(band_scores[source_index, band])
    return quadratic_forms


@compile_kernel
def write_history_features(history: FloatArray, magnitudes: FloatArray, features: FloatArray) -> None:
    """Write each source's mask and level in the previous frame, and their running means."""
    for source_index in range(len(history)):
        rows = history[source_index]
        maps = features[source_index]
        write_context_means(rows[_PREVIOUS_MASK_ROW], magnitudes, maps[PREVIOUS_MASK_CONTEXT:MEAN_MASK_CONTEXT])
        write_context_means(rows[_MEAN_MASK_ROW], magnitudes, maps[MEAN_MASK_CONTEXT:PREVIOUS_LEVEL])
        for row, feature in ((_PREVIOUS_POWER_ROW, PREVIOUS_LEVEL), (_MEAN_POWER_ROW, MEAN_LEVEL)):
            for band in range(MASK_BAND_COUNT):
                power_ratio = rows[row, band] / magnitudes[band] ** 2 + np.float32(HISTORY_POWER_RATIO_FLOOR)
                maps[feature, band] = clip_and_scale(approximate_log_coarse(power_ratio))


@compile_kernel
def update_history(masks: FloatArray, magnitudes: FloatArray, history: FloatArray) -> None:
    """Record a frame's final `masks` for `write_history_features`."""
    for source_index in range(len(history)):
        rows = history[source_index]
        for band in range(MASK_BAND_COUNT):
            mask = masks[source_index, band]
            rows[_PREVIOUS_MASK_ROW, band] = mask
            rows[_PREVIOUS_POWER_ROW, band] = mask * magnitudes[band] ** 2
        for mean_row, row in ((_MEAN_MASK_ROW, _PREVIOUS_MASK_ROW), (_MEAN_POWER_ROW, _PREVIOUS_POWER_ROW)):
            for band in range(MASK_BAND_COUNT):
                rows[mean_row, band] += np.float32(HISTORY_STEP_SIZE) * (rows[row, band] - rows[mean_row, band])


@compile_kernel
def write_first_pass_features(
    masks: FloatArray, images: FloatArray, magnitudes: FloatArray, features: FloatArray
) -> None:
    """Write the first-pass `masks`, and the levels of the `(sources, 2, bins)` `images` that they give."""
    source_count, _, bin_count = images.shape
    levels = np.empty((source_count, MASK_BAND_COUNT), np.float32)
    bin_powers = np.empty(bin_count, np.float32)
    for source_index in range(source_count):
        maps = features[source_index]
        for bin_index in range(bin_count):
            bin_powers[bin_index] = images[source_index, 0, bin_index] ** 2 + images[source_index, 1, bin_index] ** 2
        band_powers = average_into_bands(bin_powers)
        for band in range(MASK_BAND_COUNT):
            power_ratio = band_powers[band] / magnitudes[band] ** 2 + np.float32(FIRST_PASS_POWER_RATIO_FLOOR)
            levels[source_index, band] = approximate_log_coarse(power_ratio)
        for band in range(MASK_BAND_COUNT):
            maps[FIRST_PASS_LEVEL, band] = clip_and_scale(levels[source_index, band])
        for band in range(MASK_BAND_COUNT):
            maps[FIRST_PASS_LOG_MASK, band] = clip_and_scale(approximate_log_coarse(masks[source_index, band]))
        write_context_means(masks[source_index], magnitudes, maps[FIRST_PASS_MASK_CONTEXT:AGREEMENT_CONTEXT])
    sharpness = np.float32(FIRST_PASS_SHARPNESS)
    _write_posterior_features(levels, sharpness, magnitudes, features, np.int64(FIRST_PASS_POSTERIOR))


@compile_kernel
def write_agreement_features(
    masks: FloatArray, history: FloatArray, magnitudes: FloatArray, features: FloatArray
) -> None:
    """Update and write the covariance over time of the first-pass `masks` with the spatial posterior.

    It is negative in the bands where a spatial covariance was estimated from the wrong source.
    """
    step_size = np.float32(HISTORY_STEP_SIZE)
    for source_index in range(len(history)):
        maps = features[source_index]
        posterior = maps[SPATIAL_POSTERIOR + 1]  # its narrow context
        mean_mask = history[source_index, _MEAN_FIRST_PASS_MASK_ROW]
        mean_posterior = history[source_index, _MEAN_SPATIAL_POSTERIOR_ROW]
        agreement = history[source_index, _AGREEMENT_ROW]
        for band in range(MASK_BAND_COUNT):
            mask_deviation = masks[source_index, band] - mean_mask[band]
            posterior_deviation = posterior[band] - mean_posterior[band]
            mean_mask[band] += step_size * mask_deviation
            mean_posterior[band] += step_size * posterior_deviation
            product = np.float32(AGREEMENT_GAIN) * mask_deviation * posterior_deviation
            agreement[band] += step_size * (product - agreement[band])
        write_context_means(agreement, magnitudes, maps[AGREEMENT_CONTEXT:MEAN_FIRST_PASS_MASK])
        copy_feature_map(mean_mask, maps[MEAN_FIRST_PASS_MASK])


@compile_kernel
def write_context_means(values: FloatArray, magnitudes: FloatArray, maps: FloatArray) -> None:
    """Write `CONTEXT_GAIN` times the magnitude-weighted local means of `values` to two or three `maps`.

    The scales are five bands, `MIDDLE_CONTEXT_RADIUS` and `WIDE_CONTEXT_RADIUS`.
    """
    gain = np.float32(CONTEXT_GAIN)
    weighted = values * magnitudes
    for band in range(MASK_BAND_COUNT - 4):
        numerator = weighted[band] + weighted[band + 1] + weighted[band + 2] + weighted[band + 3] + weighted[band + 4]
        denominator = (
            magnitudes[band] + magnitudes[band + 1] + magnitudes[band + 2] + magnitudes[band + 3] + magnitudes[band + 4]
        )
        maps[0, band + 2] = gain * numerator / denominator
    for edge_offset in range(2):
        maps[0, edge_offset] = maps[0, 2]
        maps[0, MASK_BAND_COUNT - 1 - edge_offset] = maps[0, MASK_BAND_COUNT - 3]

    cumulative_means = np.zeros(BAND_GROUP_COUNT + 1, np.float32)
    for group in range(BAND_GROUP_COUNT):
        numerator = np.float32(0)
        denominator = np.float32(EPSILON)
        for offset in range(BANDS_PER_GROUP):
            numerator += weighted[group * BANDS_PER_GROUP + offset]
            denominator += magnitudes[group * BANDS_PER_GROUP + offset]
        cumulative_means[group + 1] = cumulative_means[group] + numerator / denominator
    for scale in range(1, len(maps)):
        radius = MIDDLE_CONTEXT_RADIUS if scale == 1 else WIDE_CONTEXT_RADIUS
        for group in range(BAND_GROUP_COUNT):
            start_group = max(0, group - radius)
            end_group = min(BAND_GROUP_COUNT, group + radius + 1)
            total = cumulative_means[end_group] - cumulative_means[start_group]
            mean = gain * total / np.float32(end_group - start_group)
            for offset in range(BANDS_PER_GROUP):
                maps[scale, group * BANDS_PER_GROUP + offset] = mean


@compile_kernel
def _write_posterior_features(
    scores: FloatArray, sharpness: np.float32, magnitudes: FloatArray, features: FloatArray, first_feature: np.int64
) -> None:
    """Write four maps from the softmax of `scores` over the sources: its log odds, and its context at three scales.

    Callers cast `first_feature`, because numba would compile one version per integer literal.
    """
    posteriors = approximate_softmax(sharpness * scores)
    for source_index in range(len(scores)):
        for band in range(MASK_BAND_COUNT):
            posterior = posteriors[source_index, band]
            log_odds = approximate_log_coarse(posterior / (np.float32(ODDS_CEILING) - posterior))
            features[source_index, first_feature, band] = clip_and_scale(log_odds)
        context_maps = features[source_index, first_feature + 1 : first_feature + 4]
        write_context_means(posteriors[source_index], magnitudes, context_maps)


@compile_kernel
def _write_peak_features(levels: FloatArray, maps: FloatArray) -> None:
    """Write the `PEAK_PROMINENCE` maps, except for their outermost bands, and `BAND_POSITION`."""
    for distance_index, distance in enumerate(PROMINENCE_DISTANCES):
        lower_levels = levels[MAX_PROMINENCE_DISTANCE - distance :]
        upper_levels = levels[MAX_PROMINENCE_DISTANCE + distance :]
        prominences = maps[PEAK_PROMINENCE + distance_index, MAX_PROMINENCE_DISTANCE:]
        for offset in range(MASK_BAND_COUNT - 2 * MAX_PROMINENCE_DISTANCE):
            neighbor_level = np.float32(0.5) * (lower_levels[offset] + upper_levels[offset])
            prominences[offset] = levels[offset + MAX_PROMINENCE_DISTANCE] - neighbor_level
    for band in range(MASK_BAND_COUNT):
        position = np.float32(band) * np.float32(BAND_POSITION_RANGE / MASK_BAND_COUNT)
        maps[BAND_POSITION, band] = position - np.float32(BAND_POSITION_RANGE / 2)

"""The echo path as a convolutive transfer function (CTF; Talmon, Cohen and Gannot 2009).

In every frequency bin, the echo is a short FIR filter over recent frames of the reference signal. The filter is fitted
by weighted, regularized least squares. All vectors are planar (see `dsp.kernels.hermitian`): `regressors` have shape
`(2, taps, USED_BIN_COUNT)`; microphone signals and echoes have shape `(2, microphones, USED_BIN_COUNT)`.
"""

import numpy as np

from earmark.dsp.kernels.hermitian import USED_BIN_COUNT, compute_squared_norm, factorize_cholesky, solve_cholesky
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.types import FloatArray

LOOKAHEAD_FRAMES = 1  # overlapping windows mix future reference frames into the current one

# The lags of the taps in frames: for the mid channel, and for the weaker side channel.
TAP_LAGS = (range(-LOOKAHEAD_FRAMES, 7), range(-LOOKAHEAD_FRAMES, 5))

# The prior variance of each tap, relative to the power gain, starts as an exponential decay over the lags.
INITIAL_DIRECT_VARIANCE = 0.3
INITIAL_DECAY_DB_PER_FRAME = 5.0
LOOKAHEAD_EQUIVALENT_LAG = 2  # a look-ahead tap starts with the variance of this lag
MIN_TAP_VARIANCE = 1e-5
MAX_TAP_VARIANCE = 1 / MIN_TAP_VARIANCE
VARIANCE_PRIOR_BIN_COUNT = 20  # weight of the previous variance in its re-estimate
OVERLAP_DISCOUNT = 0.8  # overlapping frames are not independent, so the evidence for a tap is overestimated

# Fraction of the echo's power that the model cannot explain: loudspeaker distortion, and leakage between bins.
MODEL_ERROR_RATIO = 0.003
RELATIVE_NOISE_FLOOR = 1e-7  # of the residual's mean power
ABSOLUTE_NOISE_FLOOR = 1e-14


class CtfFilter:
    """The filters from the reference channels to each microphone, and their normal equations."""

    def __init__(self, microphone_count: int, reference_channel_count: int, power_gain: FloatArray) -> None:
        """Create filters that are all zero.

        Args:
            microphone_count: Number of microphone channels.
            reference_channel_count: 1 for mid only, or 2 for mid and side.
            power_gain: Rough ratio of microphone power to reference power, shape `(USED_BIN_COUNT,)`.
        """
        lags = np.concatenate(TAP_LAGS[:reference_channel_count])
        tap_count = len(lags)
        decay_frames = np.where(lags < 0, LOOKAHEAD_EQUIVALENT_LAG, lags)
        tap_variances = INITIAL_DIRECT_VARIANCE * 10 ** (-INITIAL_DECAY_DB_PER_FRAME / 10 * decay_frames)
        self._tap_variances = tap_variances.astype(np.float32)
        self._power_gain = power_gain
        self._autocorrelation = np.zeros((tap_count, tap_count, USED_BIN_COUNT), np.float32)
        self._cross_correlations = np.zeros((microphone_count, 2, tap_count, USED_BIN_COUNT), np.float32)
        self._coefficients = np.zeros_like(self._cross_correlations)

    def predict_echo(self, regressors: FloatArray) -> FloatArray:
        """Return the echo of one frame."""
        return _apply_filters(self._coefficients, regressors)

    def add_frame(self, regressors: FloatArray, microphone: FloatArray, weights: FloatArray) -> None:
        """Add one frame to the normal equations, with one weight per bin."""
        _accumulate_correlations(regressors, microphone, weights, self._autocorrelation, self._cross_correlations)

    def decay_statistics(self, forgetting_factor: float) -> None:
        """Scale the weight of all frames added so far."""
        self._autocorrelation *= np.float32(forgetting_factor)
        self._cross_correlations *= np.float32(forgetting_factor)

    def update_coefficients(self) -> None:
        """Solve the normal equations, then re-estimate each tap's prior variance from all bins (MacKay 1992).

        The prior of an unused reference channel thus shrinks, and its taps soon add no estimation error.
        """
        prior_precisions = np.reciprocal(np.outer(self._tap_variances, self._power_gain), dtype=np.float32)
        effective_bin_counts = _solve_normal_equations(
            self._autocorrelation, self._cross_correlations, prior_precisions, self._coefficients
        )
        real, imaginary = self._coefficients[0]
        tap_powers = (real**2 + imaginary**2) @ (1 / self._power_gain)
        weighted_sums = OVERLAP_DISCOUNT * tap_powers + VARIANCE_PRIOR_BIN_COUNT * self._tap_variances
        tap_variances = weighted_sums / (effective_bin_counts + VARIANCE_PRIOR_BIN_COUNT)
        self._tap_variances = np.clip(tap_variances, MIN_TAP_VARIANCE, MAX_TAP_VARIANCE)


@compile_kernel
def compute_bin_weights(microphone: FloatArray, echo: FloatArray) -> FloatArray:
    """Return the least-squares weights: the reciprocal of the near-end power, smoothed over five bins.

    The two outermost bins at each end have weight 0.
    """
    residual_power = compute_squared_norm(microphone - echo)
    echo_power = compute_squared_norm(echo)
    microphone_count = np.float32(microphone.shape[1])
    noise_floor = np.float32(RELATIVE_NOISE_FLOOR) * residual_power.mean() + np.float32(ABSOLUTE_NOISE_FLOOR)
    weights = np.zeros(USED_BIN_COUNT, np.float32)
    for first_bin in range(USED_BIN_COUNT - 4):
        near_end_power = np.float32(1 / 5) * (
            residual_power[first_bin]
            + residual_power[first_bin + 1]
            + residual_power[first_bin + 2]
            + residual_power[first_bin + 3]
            + residual_power[first_bin + 4]
        )
        model_error = np.float32(MODEL_ERROR_RATIO) * echo_power[first_bin + 2]
        weights[first_bin + 2] = microphone_count / (near_end_power + model_error + noise_floor)
    return weights


@compile_kernel
def _apply_filters(coefficients: FloatArray, regressors: FloatArray) -> FloatArray:
    """Return wᴴ x for each microphone's filter w."""
    echo = np.zeros((2, len(coefficients), USED_BIN_COUNT), np.float32)
    for channel in range(len(coefficients)):
        for tap in range(regressors.shape[1]):
            for bin_index in range(USED_BIN_COUNT):
                echo[0, channel, bin_index] += (
                    coefficients[channel, 0, tap, bin_index] * regressors[0, tap, bin_index]
                    + coefficients[channel, 1, tap, bin_index] * regressors[1, tap, bin_index]
                )
                echo[1, channel, bin_index] += (
                    coefficients[channel, 0, tap, bin_index] * regressors[1, tap, bin_index]
                    - coefficients[channel, 1, tap, bin_index] * regressors[0, tap, bin_index]
                )
    return echo


@compile_kernel
def _accumulate_correlations(
    regressors: FloatArray,
    microphone: FloatArray,
    weights: FloatArray,
    autocorrelation: FloatArray,
    cross_correlations: FloatArray,
) -> None:
    """Add the weighted x xᴴ to the packed `autocorrelation`, and x y* to each microphone's `cross_correlations`."""
    for tap in range(len(autocorrelation)):
        real = weights * regressors[0, tap]
        imaginary = weights * regressors[1, tap]
        for other in range(tap + 1):
            for bin_index in range(USED_BIN_COUNT):
                autocorrelation[tap, other, bin_index] += (
                    real[bin_index] * regressors[0, other, bin_index]
                    + imaginary[bin_index] * regressors[1, other, bin_index]
                )
            if other < tap:
                for bin_index in range(USED_BIN_COUNT):
                    autocorrelation[other, tap, bin_index] += (
                        imaginary[bin_index] * regressors[0, other, bin_index]
                        - real[bin_index] * regressors[1, other, bin_index]
                    )
        for channel in range(len(cross_correlations)):
            for bin_index in range(USED_BIN_COUNT):
                cross_correlations[channel, 0, tap, bin_index] += (
                    real[bin_index] * microphone[0, channel, bin_index]
                    + imaginary[bin_index] * microphone[1, channel, bin_index]
                )
                cross_correlations[channel, 1, tap, bin_index] += (
                    imaginary[bin_index] * microphone[0, channel, bin_index]
                    - real[bin_index] * microphone[1, channel, bin_index]
                )


@compile_kernel
def _solve_normal_equations(
    autocorrelation: FloatArray, cross_correlations: FloatArray, prior_precisions: FloatArray, coefficients: FloatArray
) -> FloatArray:
    """Write the regularized solution to `coefficients`.

    Returns:
        For each tap, the effective number of bins in which the data outweigh the prior.
    """
    factor = autocorrelation.copy()
    effective_bin_counts = np.zeros(len(autocorrelation), np.float32)
    for tap in range(len(autocorrelation)):
        for bin_index in range(USED_BIN_COUNT):
            factor[tap, tap, bin_index] += prior_precisions[tap, bin_index]
            effective_bin_counts[tap] += autocorrelation[tap, tap, bin_index] / factor[tap, tap, bin_index]
    factorize_cholesky(factor, factor)
    for channel in range(len(cross_correlations)):
        coefficients[channel] = solve_cholesky(factor, cross_correlations[channel])
    return effective_bin_counts

"""An STFT-domain echo canceller that tracks the drift between the playback clock and the capture clock."""

from collections import deque
from collections.abc import Callable

import numpy as np
import scipy

from earmark.dsp.constants import EPSILON, HOP_LENGTH, WINDOW_LENGTH
from earmark.dsp.echo.ctf_filter import LOOKAHEAD_FRAMES, TAP_LAGS, CtfFilter, compute_bin_weights
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT, compute_squared_norm, convert_to_planar
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.spectral.stft import HANN_WINDOW
from earmark.dsp.types import FloatArray, Samples, Spectra

ReferenceSignal = Callable[[int, int], Samples]
"""Maps `(start_sample, sample_count)` to shape `(1 or 2, sample_count)`: the track's mid and side channels."""

# Initialization.
DELAY_SEARCH_PASS_COUNT = 2
INITIAL_REFIT_COUNT = 3

# During its first MAX_REFIT_FRAMES, the filter is refitted to all frames whenever their number has grown by a factor.
MAX_REFIT_FRAMES = 160
REFIT_GROWTH_FACTOR = 1.35

# How far before the playback position a `ReferenceSignal` must stay readable. The margin covers the taps and a window.
REFERENCE_LOOKBACK_SAMPLES = (MAX_REFIT_FRAMES + 32) * HOP_LENGTH

FORGETTING_FACTOR = 1 - 1 / 500  # per frame: a time constant of 32 s
FILTER_UPDATE_INTERVAL_FRAMES = 4

# The timing loop is a PI controller, whose input is each frame's timing error in samples.
PROPORTIONAL_GAIN = 0.3
INTEGRAL_GAIN = 0.02
MAX_DRIFT_SAMPLES_PER_FRAME = 1e-3 * HOP_LENGTH  # 1,000 ppm
TIMING_PRIOR_PRECISION = 10  # in 1 / samples²: shrinks the timing error toward 0 when the echo is weak

# Cancellation is effective while MIN_CANCELED_FRACTION of the echo's magnitude lies in bins that are canceled by 10 dB.
CANCELED_POWER_RATIO = 0.1
MIN_CANCELED_FRACTION = 0.1
CANCELED_FRACTION_STEP_SIZE = 1 / 12  # per frame

# The echo estimate is discarded in a subband where the residual has more than this multiple of the microphone's power.
DIVERGENCE_POWER_RATIO = 2
DIVERGENCE_SUBBAND_BINS = 32

# The initial estimate of the power gain.
GAIN_SMOOTHING_BINS = 9
GAIN_PASSBAND_BINS = slice(32, 768)  # 125 Hz to 3 kHz
GAIN_HEADROOM = 2  # only bins below half the median ratio count as attenuated
MIN_RELATIVE_GAIN = 1e-3
MICROPHONE_POWER_FLOOR = 1e-12
REFERENCE_POWER_FLOOR = 1e-6

ANGULAR_FREQUENCIES = (2 * np.pi * np.arange(USED_BIN_COUNT) / WINDOW_LENGTH).astype(np.float32)  # radians per sample


class EchoCanceller:
    """Estimates a known track's contribution to each microphone signal."""

    def __init__(self, read_reference: ReferenceSignal, position_samples: float, history: Spectra) -> None:
        """Align the reference signal with `history`, and fit the initial filter to it.

        Args:
            read_reference: The track's audio.
            position_samples: The track's approximate sample at the center of the next frame.
            history: The microphone frames before that one, shape `(microphones, frames, BIN_COUNT)`.
        """
        self._read_reference = read_reference
        self._position_samples = position_samples
        self._drift_samples_per_frame = 0.0
        self._history = deque(map(convert_to_planar, history.swapaxes(0, 1)), maxlen=MAX_REFIT_FRAMES)
        self._frame_count = len(self._history)
        self._next_refit_frame_count = np.inf
        self._canceled_fraction = MIN_CANCELED_FRACTION

        microphone = history[0, :, :USED_BIN_COUNT]
        for _ in range(DELAY_SEARCH_PASS_COUNT):
            reference = self._compute_past_mid_spectra(len(microphone))
            self._position_samples -= _estimate_delay_samples(microphone, reference)
        reference_channel_count = self._compute_reference_frame(0).shape[1]
        self._filter = CtfFilter(len(history), reference_channel_count, _estimate_power_gain(microphone, reference))

        # The delay line holds planar reference frames, newest first. Each tap reads one channel of one of them.
        self._delay_line: deque[FloatArray] = deque(maxlen=len(TAP_LAGS[0]))
        self._tap_inputs = [
            (lag + LOOKAHEAD_FRAMES, channel) for channel in range(reference_channel_count) for lag in TAP_LAGS[channel]
        ]
        for _ in range(INITIAL_REFIT_COUNT):
            self._refit_filter()

    @property
    def position_samples(self) -> float:
        """The track's sample at the center of the next frame."""
        return self._position_samples

    @property
    def is_effective(self) -> bool:
        """Whether the recent estimates have canceled a useful part of the echo."""
        return self._canceled_fraction >= MIN_CANCELED_FRACTION

    def estimate_echo(self, spectra: Spectra) -> Spectra:
        """Return the echo in the next frames, and adapt. Both arrays have shape `(microphones, frames, BIN_COUNT)`."""
        echo = np.zeros_like(spectra)
        for frame in range(spectra.shape[1]):
            real, imaginary = self._process_frame(convert_to_planar(spectra[:, frame]))
            echo.real[:, frame, :USED_BIN_COUNT] = real
            echo.imag[:, frame, :USED_BIN_COUNT] = imaginary
        return echo

    def _process_frame(self, microphone: FloatArray) -> FloatArray:
        echo, timing_error = self._accumulate_frame(microphone, frame_offset=0)
        drift = self._drift_samples_per_frame + INTEGRAL_GAIN * timing_error
        self._drift_samples_per_frame = min(max(drift, -MAX_DRIFT_SAMPLES_PER_FRAME), MAX_DRIFT_SAMPLES_PER_FRAME)
        self._position_samples += HOP_LENGTH + self._drift_samples_per_frame + PROPORTIONAL_GAIN * timing_error

        self._history.append(microphone)
        self._frame_count += 1
        if self._frame_count >= self._next_refit_frame_count:
            self._refit_filter()
        elif self._frame_count % FILTER_UPDATE_INTERVAL_FRAMES == 0:
            self._filter.decay_statistics(FORGETTING_FACTOR**FILTER_UPDATE_INTERVAL_FRAMES)
            self._filter.update_coefficients()

        canceled_fraction = _measure_canceled_fraction(microphone, echo)
        self._canceled_fraction += CANCELED_FRACTION_STEP_SIZE * (canceled_fraction - self._canceled_fraction)
        _gate_divergent_bands(microphone, echo)
        return echo

    def _accumulate_frame(self, microphone: FloatArray, frame_offset: int) -> tuple[FloatArray, float]:
        """Add one frame to the filter's statistics. Return its a priori echo, and its timing error in samples."""
        self._delay_line.appendleft(self._compute_reference_frame(frame_offset + LOOKAHEAD_FRAMES))
        regressors = np.stack([self._delay_line[delay][:, channel] for delay, channel in self._tap_inputs], axis=1)
        echo = self._filter.predict_echo(regressors)
        weights = compute_bin_weights(microphone, echo)
        self._filter.add_frame(regressors, microphone, weights)
        return echo, _estimate_timing_error(microphone, echo, weights)

    def _refit_filter(self) -> None:
        """Run one pass of iteratively reweighted least squares over the history, and correct the clock drift.

        A better filter gives better weights for the bins without near-end signal, and better timing errors.
        """
        frame_offsets = np.arange(-len(self._history), 0)
        self._filter.decay_statistics(0)
        first_lookahead_offset = frame_offsets[0] + LOOKAHEAD_FRAMES
        for delay in range(len(TAP_LAGS[0]), 0, -1):
            self._delay_line.appendleft(self._compute_reference_frame(first_lookahead_offset - delay))
        timing_errors = []
        for frame_offset, microphone in zip(frame_offsets.tolist(), self._history, strict=True):
            _, timing_error = self._accumulate_frame(microphone, frame_offset)
            timing_errors.append(timing_error)
        self._filter.update_coefficients()

        drift_error = np.polyfit(frame_offsets, timing_errors, 1)[0]
        self._drift_samples_per_frame += drift_error
        self._position_samples -= drift_error * frame_offsets.mean()
        next_frame_count = self._frame_count * REFIT_GROWTH_FACTOR
        self._next_refit_frame_count = next_frame_count if next_frame_count <= MAX_REFIT_FRAMES else np.inf

    def _compute_reference_frame(self, frame_offset: int) -> FloatArray:
        """Return the planar reference spectrum `frame_offset` frames after the next, shape `(2, channels, bins)`."""
        center = self._position_samples + frame_offset * (HOP_LENGTH + self._drift_samples_per_frame)
        samples = self._read_reference(round(center) - WINDOW_LENGTH // 2, WINDOW_LENGTH)
        spectra = scipy.fft.rfft(samples * HANN_WINDOW)[:, :USED_BIN_COUNT]
        # A linear phase applies the fractional part of the position.
        phases = ANGULAR_FREQUENCIES * np.float32(center - round(center))
        cosine = np.cos(phases)
        sine = np.sin(phases)
        return np.stack([spectra.real * cosine - spectra.imag * sine, spectra.real * sine + spectra.imag * cosine])

    def _compute_past_mid_spectra(self, frame_count: int) -> Spectra:
        """Return the mid channel of the last `frame_count` frames, shape `(frame_count, USED_BIN_COUNT)`."""
        planar = np.array([self._compute_reference_frame(offset)[:, 0] for offset in range(-frame_count, 0)])
        return np.asarray(planar[:, 0] + 1j * planar[:, 1])


def _estimate_delay_samples(microphone: Spectra, reference: Spectra) -> int:
    """Return the delay of the direct path by GCC-PHAT. Both arrays have shape `(frames, USED_BIN_COUNT)`."""
    cross_spectra = microphone * reference.conj()
    phase_transform = cross_spectra / (np.abs(cross_spectra) + EPSILON)
    correlation = np.abs(scipy.fft.irfft(phase_transform.sum(axis=0), WINDOW_LENGTH))
    return int((correlation.argmax() + WINDOW_LENGTH // 2) % WINDOW_LENGTH - WINDOW_LENGTH // 2)


def _estimate_power_gain(microphone: Spectra, reference: Spectra) -> FloatArray:
    """Return a flat power gain, lowered in the bins that the loudspeaker attenuates, such as a small one's bass."""
    microphone_power = _compute_smoothed_power(microphone) + MICROPHONE_POWER_FLOOR
    reference_power = _compute_smoothed_power(reference) + REFERENCE_POWER_FLOOR
    power_ratios = microphone_power / reference_power
    median_ratio = np.median(power_ratios[GAIN_PASSBAND_BINS])
    return np.asarray(np.clip(GAIN_HEADROOM * power_ratios, MIN_RELATIVE_GAIN * median_ratio, median_ratio), np.float32)


def _compute_smoothed_power(spectra: Spectra) -> np.ndarray:
    return np.convolve((np.abs(spectra) ** 2).sum(axis=0), np.ones(GAIN_SMOOTHING_BINS), "same")


@compile_kernel
def _estimate_timing_error(microphone: FloatArray, echo: FloatArray, weights: FloatArray) -> float:
    """Return the samples by which `microphone` leads `echo`: the weighted slope of their phase difference."""
    correlation = np.float32(0)
    precision = np.float32(TIMING_PRIOR_PRECISION)
    for channel in range(microphone.shape[1]):
        for bin_index in range(USED_BIN_COUNT):
            echo_real = echo[0, channel, bin_index]
            echo_imaginary = echo[1, channel, bin_index]
            quadrature = (
                microphone[1, channel, bin_index] * echo_real - microphone[0, channel, bin_index] * echo_imaginary
            )
            frequency = ANGULAR_FREQUENCIES[bin_index]
            correlation += weights[bin_index] * frequency * quadrature
            precision += weights[bin_index] * frequency**2 * (echo_real**2 + echo_imaginary**2)
    return float(correlation / precision)


@compile_kernel
def _measure_canceled_fraction(microphone: FloatArray, echo: FloatArray) -> float:
    """Return the fraction of the echo's magnitude in bins whose residual is below `CANCELED_POWER_RATIO`."""
    residual_power = compute_squared_norm(microphone - echo)
    echo_power = compute_squared_norm(echo)
    canceled_magnitude = np.float32(EPSILON)
    total_magnitude = np.float32(EPSILON)
    for bin_index in range(USED_BIN_COUNT):
        magnitude = np.sqrt(echo_power[bin_index])
        is_canceled = residual_power[bin_index] < np.float32(CANCELED_POWER_RATIO) * echo_power[bin_index]
        total_magnitude += magnitude
        canceled_magnitude += magnitude * np.float32(is_canceled)
    return float(canceled_magnitude / total_magnitude)


@compile_kernel
def _gate_divergent_bands(microphone: FloatArray, echo: FloatArray) -> None:
    """Zero `echo` in the subbands where subtracting it would add power, as it does when playback pauses."""
    power_limit = np.float32(DIVERGENCE_POWER_RATIO) * compute_squared_norm(microphone)
    excess_power = (compute_squared_norm(microphone - echo) - power_limit).reshape(-1, DIVERGENCE_SUBBAND_BINS)
    for subband in range(len(excess_power)):
        if excess_power[subband].sum() > 0:
            echo[:, :, subband * DIVERGENCE_SUBBAND_BINS : (subband + 1) * DIVERGENCE_SUBBAND_BINS] = 0

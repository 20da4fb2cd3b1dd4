"""Streaming inference of a small convolutional network, which estimates the LLR of a reference peak at each point.

`training/likelihood/model.py` holds the same layers in PyTorch, and produces the weights.
"""

from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import BAND_COUNT
from earmark.dsp.kernels.jit import compile_inline, compile_kernel
from earmark.dsp.likelihood.features import SMOOTHING_FRAMES, FeatureMaps
from earmark.dsp.types import FloatArray
from earmark.dsp.weights import Weights, load_weights


class LayerGeometry(NamedTuple):
    """The taps of a 3 x 3 convolution."""

    frame_dilation: int
    band_dilation: int
    future_tap_count: int

    @property
    def lookahead_frames(self) -> int:
        return self.frame_dilation * self.future_tap_count


LAYER_GEOMETRIES = (
    LayerGeometry(frame_dilation=1, band_dilation=1, future_tap_count=1),
    LayerGeometry(frame_dilation=2, band_dilation=2, future_tap_count=1),
    LayerGeometry(frame_dilation=2, band_dilation=1, future_tap_count=0),  # causal, like the context that it is given
)
LOOKAHEAD_FRAMES = sum(geometry.lookahead_frames for geometry in LAYER_GEOMETRIES)
KERNEL_SIZE = 3

# The last layer is biased by a context: the mean activations of its frequency region and of all regions.
REGION_COUNT = 32
_BANDS_PER_REGION = BAND_COUNT // REGION_COUNT
CONTEXT_STATISTIC_COUNT = 4  # per channel: current and running mean, each regional and global

_PADDING = 8  # zero bands to each side of an activation map, for the outermost taps
_PADDED_BAND_COUNT = BAND_COUNT + 2 * _PADDING

# The lower bound of a layer's output. Kernels may assume finite numbers, so the linear one is not -inf.
_RELU_FLOOR = 0.0
_LINEAR_FLOOR = -1e30

_Activations = FloatArray  # (frames, channels, _PADDED_BAND_COUNT)


def load_network_weights() -> Weights:
    """Return the shipped weights of the layers, and `rank_weights`, which scale a peak's LLR by its rank."""
    return load_weights("earmark.dsp.likelihood")


class LikelihoodNetwork:
    """The network's state for one stream. Its output lags its input by `LOOKAHEAD_FRAMES`."""

    def __init__(self, weights: Weights | None = None) -> None:
        weights = weights or load_network_weights()
        self._convolutions = [
            _Convolution(weights[f"convolutions.{index}.weight"], weights[f"convolutions.{index}.bias"], geometry)
            for index, geometry in enumerate(LAYER_GEOMETRIES)
        ]
        self._context = _ContextModule(weights)
        self._output_weight = weights["output.weight"]
        self._output_bias = weights["output.bias"]

    def push(self, features: FeatureMaps, is_last: bool = False) -> FeatureMaps:
        """Return the output for the frames that `features` completes; with `is_last`, for all remaining frames.

        Returns:
            `(frames, PEAK_CLASS_COUNT + 1, BAND_COUNT)`: the LLRs of each peak class, and then a map whose sum is the
            frame bias, which is subtracted from every track's score for that frame.
        """
        activations = np.zeros((*features.shape[:2], _PADDED_BAND_COUNT), np.float32)
        activations[..., _PADDING:-_PADDING] = features
        for convolution in self._convolutions[:-1]:
            activations = convolution.push(activations, is_last, _RELU_FLOOR)
        preactivations = self._convolutions[-1].push(activations, is_last, _LINEAR_FLOOR)
        context_biases = self._context.push(activations)
        return _compute_output(preactivations, context_biases, self._output_weight, self._output_bias)


class _Convolution:
    """A streaming dilated 3 x 3 convolution, with zero padding in time and frequency."""

    def __init__(self, weight: FloatArray, bias: FloatArray, geometry: LayerGeometry) -> None:
        self._weight = weight
        self._bias = bias
        self._band_dilation = geometry.band_dilation
        self._lookahead_frames = geometry.lookahead_frames
        receptive_frames = (KERNEL_SIZE - 1) * geometry.frame_dilation + 1
        self._ring_buffer = np.zeros((receptive_frames, weight.shape[1], _PADDED_BAND_COUNT), np.float32)
        self._frame_count = 0

    def push(self, inputs: _Activations, is_last: bool, floor: float) -> _Activations:
        if is_last:
            inputs = np.pad(inputs, ((0, self._lookahead_frames), (0, 0), (0, 0)))
        outputs = _convolve_frames(
            inputs, self._ring_buffer, self._frame_count, self._weight, self._bias, self._band_dilation, floor
        )
        warm_up_frames = max(0, self._lookahead_frames - self._frame_count)
        self._frame_count += len(inputs)
        return outputs[warm_up_frames:]


class _ContextModule:
    """A two-layer perceptron that estimates the noise conditions from the mean activations."""

    def __init__(self, weights: Weights) -> None:
        self._input_weight = weights["context_input.weight"]
        self._input_bias = weights["context_input.bias"][:, None]
        self._output_weight = weights["context_output.weight"]
        self._output_bias = weights["context_output.bias"][:, None]
        channel_count = self._input_weight.shape[1] // CONTEXT_STATISTIC_COUNT
        self._running_means = np.zeros((channel_count, REGION_COUNT), np.float32)
        self._frame_count = 0

    def push(self, activations: _Activations) -> FloatArray:
        """Return a bias of shape `(frames, channels, REGION_COUNT)`."""
        statistics = _pool_regions(activations, self._running_means, self._frame_count)
        self._frame_count += len(activations)
        hidden = np.maximum(self._input_weight @ statistics + self._input_bias, 0)
        biases: FloatArray = self._output_weight @ hidden + self._output_bias
        return biases


@compile_kernel
def _convolve_frames(
    inputs: _Activations,
    ring_buffer: _Activations,
    previous_frame_count: int,
    weight: FloatArray,
    bias: FloatArray,
    band_dilation: int,
    floor: float,
) -> _Activations:
    """Append each input frame to `ring_buffer`, and convolve the oldest, the middle and the newest frame in it.

    `weight` is `(output channels, input channels, 3, 3)`, with an even number of output channels.
    """
    outputs = np.empty((len(inputs), len(bias), _PADDED_BAND_COUNT), np.float32)
    outputs[..., :_PADDING] = 0
    outputs[..., -_PADDING:] = 0
    ring_length = len(ring_buffer)
    for frame in range(len(inputs)):
        position = previous_frame_count + frame
        newest = position % ring_length
        tap_frames = ((position + 1) % ring_length, (position - ring_length // 2) % ring_length, newest)
        for channel in range(ring_buffer.shape[1]):
            for band in range(_PADDED_BAND_COUNT):
                ring_buffer[newest, channel, band] = inputs[frame, channel, band]
        for channel in range(0, len(bias), 2):
            even_output = outputs[frame, channel, _PADDING:-_PADDING]
            odd_output = outputs[frame, channel + 1, _PADDING:-_PADDING]
            even_output[:] = bias[channel]
            odd_output[:] = bias[channel + 1]
            pair_weight = weight[channel : channel + 2]
            _accumulate_taps(ring_buffer, tap_frames, band_dilation, pair_weight, even_output, odd_output)
            for band in range(BAND_COUNT):
                even_output[band] = max(even_output[band], np.float32(floor))
                odd_output[band] = max(odd_output[band], np.float32(floor))
    return outputs


@compile_inline
def _accumulate_taps(
    ring_buffer: _Activations,
    tap_frames: tuple[int, ...],
    band_dilation: int,
    pair_weight: FloatArray,
    even_output: FloatArray,
    odd_output: FloatArray,
) -> None:
    """Add all taps to two output channels at once, which halves the number of input loads."""
    for channel in range(ring_buffer.shape[1]):
        even_taps = _flatten_kernel(pair_weight[0, channel])
        odd_taps = _flatten_kernel(pair_weight[1, channel])
        for band in range(np.uint64(BAND_COUNT)):  # unsigned: the check for negative indices prevents vectorization
            even_sum = even_output[band]
            odd_sum = odd_output[band]
            for tap in range(KERNEL_SIZE * KERNEL_SIZE):
                band_offset = np.uint64(_PADDING + (tap % KERNEL_SIZE - 1) * band_dilation)
                value = ring_buffer[tap_frames[tap // KERNEL_SIZE], channel, band + band_offset]
                even_sum += even_taps[tap] * value
                odd_sum += odd_taps[tap] * value
            even_output[band] = even_sum
            odd_output[band] = odd_sum


@compile_inline
def _flatten_kernel(taps: FloatArray) -> tuple[float, ...]:
    """Return a 3 x 3 array as a tuple, which stays in registers."""
    return taps[0, 0], taps[0, 1], taps[0, 2], taps[1, 0], taps[1, 1], taps[1, 2], taps[2, 0], taps[2, 1], taps[2, 2]


@compile_kernel
def _pool_regions(activations: _Activations, running_means: FloatArray, previous_frame_count: int) -> FloatArray:
    """Return `(frames, CONTEXT_STATISTIC_COUNT * channels, REGION_COUNT)`, and update `running_means` in place."""
    channel_count = activations.shape[1]
    statistics = np.empty((len(activations), CONTEXT_STATISTIC_COUNT * channel_count, REGION_COUNT), np.float32)
    for frame in range(len(activations)):
        rate = 1 / min(previous_frame_count + frame + 1, SMOOTHING_FRAMES)
        for channel in range(channel_count):
            for region in range(REGION_COUNT):
                mean = np.float32(0)
                for band in range(_BANDS_PER_REGION):
                    value = activations[frame, channel, _PADDING + region * _BANDS_PER_REGION + band]
                    mean += value / np.float32(_BANDS_PER_REGION)
                running_means[channel, region] += rate * (mean - running_means[channel, region])
                statistics[frame, channel, region] = mean
                statistics[frame, channel_count + channel, region] = running_means[channel, region]
        for row in range(2 * channel_count):
            statistics[frame, 2 * channel_count + row] = statistics[frame, row].mean()
    return statistics


@compile_kernel
def _compute_output(
    hidden: _Activations, context_biases: FloatArray, weight: FloatArray, bias: FloatArray
) -> FeatureMaps:
    """Add the context to `hidden` and rectify it, both in place, and apply the final 1 x 1 convolution."""
    outputs = np.empty((len(hidden), len(weight), BAND_COUNT), np.float32)
    for frame in range(len(hidden)):
        for channel in range(hidden.shape[1]):
            for region in range(REGION_COUNT):
                context_bias = context_biases[frame, channel, region]
                region_values = hidden[frame, channel, _PADDING + region * _BANDS_PER_REGION :]
                for band in range(_BANDS_PER_REGION):
                    region_values[band] = max(region_values[band] + context_bias, np.float32(0))
        for output_channel in range(len(weight)):
            outputs[frame, output_channel] = bias[output_channel]
            for channel in range(hidden.shape[1]):
                factor = weight[output_channel, channel]
                for band in range(BAND_COUNT):
                    outputs[frame, output_channel, band] += factor * hidden[frame, channel, _PADDING + band]
    return outputs

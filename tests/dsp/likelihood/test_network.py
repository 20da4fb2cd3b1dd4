"""The network against SciPy. tests/training/likelihood compares it with the PyTorch model."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import signal

from earmark.dsp.constants import BAND_COUNT
from earmark.dsp.likelihood.features import FEATURE_COUNT, SMOOTHING_FRAMES
from earmark.dsp.likelihood.network import (
    LAYER_GEOMETRIES,
    LOOKAHEAD_FRAMES,
    REGION_COUNT,
    LikelihoodNetwork,
    load_network_weights,
)

FEATURES = np.random.default_rng(0).standard_normal((9, FEATURE_COUNT, BAND_COUNT), np.float32)
WEIGHTS = load_network_weights()


def apply_convolution(index, inputs):
    frame_dilation, band_dilation, future_tap_count = LAYER_GEOMETRIES[index]
    weight = WEIGHTS[f"convolutions.{index}.weight"]
    kernels = np.zeros((len(weight), 2 * frame_dilation + 1, inputs.shape[1], 2 * band_dilation + 1))
    kernels[:, ::frame_dilation, :, ::band_dilation] = weight.transpose(0, 2, 1, 3)
    frame_padding = ((2 - future_tap_count) * frame_dilation, future_tap_count * frame_dilation)
    padded = np.pad(inputs.astype(np.float64), (frame_padding, (0, 0), (band_dilation, band_dilation)))
    outputs = np.concatenate([signal.correlate(padded, kernel, "valid") for kernel in kernels], axis=1)
    return outputs + WEIGHTS[f"convolutions.{index}.bias"][:, None]


def apply_linear_layer(name, inputs):
    return WEIGHTS[f"{name}.weight"] @ inputs + WEIGHTS[f"{name}.bias"][:, None]


def compute_context(activations):
    assert len(activations) <= SMOOTHING_FRAMES  # so that the running mean is the cumulative mean
    means = activations.reshape(*activations.shape[:2], REGION_COUNT, -1).mean(axis=3)
    running_means = means.cumsum(axis=0) / np.arange(1, len(means) + 1)[:, None, None]
    regional = np.concatenate([means, running_means], axis=1)
    statistics = np.concatenate([regional, regional.mean(axis=2, keepdims=True).repeat(REGION_COUNT, axis=2)], axis=1)
    biases = apply_linear_layer("context_output", apply_linear_layer("context_input", statistics).clip(0))
    return biases.repeat(BAND_COUNT // REGION_COUNT, axis=2)


def test_network_matches_dilated_correlations():
    activations = apply_convolution(1, apply_convolution(0, FEATURES).clip(0)).clip(0)
    hidden = (apply_convolution(2, activations) + compute_context(activations)).clip(0)

    assert_allclose(LikelihoodNetwork().push(FEATURES, is_last=True), apply_linear_layer("output", hidden), atol=1e-4)


def test_network_output_lags_until_the_last_frame():
    network = LikelihoodNetwork()
    assert len(network.push(FEATURES)) == len(FEATURES) - LOOKAHEAD_FRAMES
    assert len(network.push(FEATURES[:0], is_last=True)) == LOOKAHEAD_FRAMES

"""Multilayer perceptrons that estimate time-frequency masks. `training/separation/train_masks.py` fits the weights."""

from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np

from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.separation.band_pooling import FEATURE_SCALE, MASK_BAND_COUNT, approximate_softmax
from earmark.dsp.separation.base import SOURCE_KINDS, SourceKind
from earmark.dsp.separation.classifier import MODELED_KINDS
from earmark.dsp.separation.wiener.mask_features import KIND_LOG_PROBABILITY
from earmark.dsp.types import FloatArray
from earmark.dsp.weights import Weights, load_weights

WEIGHTS_FILE_NAME = "weights.npz"
LAYER_COUNT = 3

MaskPass = Literal["first_pass", "final"]


class MaskEstimator(Protocol):
    """Divides each band's power among the sources."""

    def estimate_masks(self, features: FloatArray, kinds: Sequence[SourceKind]) -> FloatArray:
        """Return one frame's masks, shape `(sources, MASK_BAND_COUNT)`, which sum to 1 over the sources.

        Args:
            features: Shape `(sources, MASK_FEATURE_COUNT, MASK_BAND_COUNT)`. The caller reuses the array.
            kinds: The kind of each source.
        """


class MlpMaskEstimator:
    """Adds a learned correction to the source classifier's log probabilities.

    The perceptron is shared by all bands, and has one set of weights for each of `MODELED_KINDS`. It has no biases;
    one input feature is constant instead.
    """

    def __init__(self, mask_pass: MaskPass, weights: Weights | None = None) -> None:
        """Create the estimator of `mask_pass` from `weights`, by default the shipped ones."""
        weights = weights or load_weights("earmark.dsp.separation.wiener", WEIGHTS_FILE_NAME)
        # Each has shape (len(MODELED_KINDS), outputs, inputs).
        layers = [weights[f"{mask_pass}.layers.{layer_index}"] for layer_index in range(LAYER_COUNT)]
        self._layers_by_kind = {
            kind: [layer[kind_index] for layer in layers] for kind_index, kind in enumerate(MODELED_KINDS)
        }
        self._activations = [np.empty((layer.shape[1], MASK_BAND_COUNT), np.float32) for layer in layers[:-1]]

    def estimate_masks(self, features: FloatArray, kinds: Sequence[SourceKind]) -> FloatArray:
        """See `MaskEstimator.estimate_masks`."""
        logits = features[0, get_prior_feature_indices(kinds)] * np.float32(1 / FEATURE_SCALE)
        first_hidden, second_hidden = self._activations
        for source_index, kind in enumerate(kinds):
            if kind in self._layers_by_kind:
                input_layer, hidden_layer, output_layer = self._layers_by_kind[kind]
                inputs = features[source_index, : input_layer.shape[1]]
                _apply_relu(np.dot(input_layer, inputs, out=first_hidden))
                _apply_relu(np.dot(hidden_layer, first_hidden, out=second_hidden))
                logits[source_index] += np.dot(output_layer[0], second_hidden)
        return approximate_softmax(logits)


def get_prior_feature_indices(kinds: Sequence[SourceKind]) -> list[int]:
    """Return the index of the feature map that holds the classifier's scaled log probability of each of `kinds`."""
    return [KIND_LOG_PROBABILITY + SOURCE_KINDS.index(kind) for kind in kinds]


@compile_kernel
def _apply_relu(activations: FloatArray) -> None:
    for unit in range(len(activations)):
        for band in range(MASK_BAND_COUNT):
            activations[unit, band] = max(activations[unit, band], np.float32(0))

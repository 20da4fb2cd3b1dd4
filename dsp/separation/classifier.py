"""A causal network that classifies each band of one channel as music, speech or other.

Each band group is one token. A residual block mixes the tokens (MLP-Mixer; Tolstikhin et al. 2021), then runs a minimal
gated recurrent unit over time (minGRU; Feng et al. 2024). `training/separation/train_classifier.py` fits the weights.
"""

import numpy as np

from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.separation.band_pooling import (
    BAND_GROUP_COUNT,
    MASK_BAND_COUNT,
    approximate_softmax,
    copy_feature_map,
)
from earmark.dsp.separation.base import SOURCE_KINDS, SourceKind
from earmark.dsp.separation.classifier_features import CLASSIFIER_FEATURE_COUNT
from earmark.dsp.types import FloatArray
from earmark.dsp.weights import Weights, load_weights

WEIGHTS_FILE_NAME = "classifier.npz"
BLOCK_COUNT = 3
HIDDEN_SIZE = 48

# The kinds for which the networks have outputs. The logit of "other", which is last in SOURCE_KINDS, is fixed at 0.
MODELED_KINDS: tuple[SourceKind, ...] = ("music", "speech")
_KIND_COUNT = len(SOURCE_KINDS)


class SourceClassifier:
    """Streaming inference. The recurrent state carries over from call to call."""

    def __init__(self, weights: Weights | None = None) -> None:
        """Create a classifier with `weights`, by default the shipped ones."""
        self._weights = weights or load_weights("earmark.dsp.separation", WEIGHTS_FILE_NAME)
        self._states = np.zeros((BLOCK_COUNT, BAND_GROUP_COUNT, HIDDEN_SIZE), np.float32)

    def compute_logits(self, features: FloatArray) -> FloatArray:
        """Return the log odds of each of `MODELED_KINDS` against "other".

        Args:
            features: The next frames, shape `(frames, CLASSIFIER_FEATURE_COUNT, MASK_BAND_COUNT)`.

        Returns:
            Shape `(frames, len(MODELED_KINDS), MASK_BAND_COUNT)`.
        """
        frame_count = len(features)
        tokens = features.reshape(frame_count, CLASSIFIER_FEATURE_COUNT, BAND_GROUP_COUNT, -1).swapaxes(1, 2)
        hidden = self._apply_linear_relu("input", tokens.reshape(frame_count, BAND_GROUP_COUNT, -1))
        for block_index, state in enumerate(self._states):
            block = f"blocks.{block_index}"
            hidden = hidden + self._weights[f"{block}.mixing"] @ self._apply_linear_relu(f"{block}.projection", hidden)
            hidden = hidden + _run_min_gru(self._apply_linear(f"{block}.gates", hidden), state)
        logits = self._apply_linear("output", hidden).reshape(frame_count, BAND_GROUP_COUNT, len(MODELED_KINDS), -1)
        return logits.swapaxes(1, 2).reshape(frame_count, len(MODELED_KINDS), MASK_BAND_COUNT)

    def _apply_linear(self, layer: str, inputs: FloatArray) -> FloatArray:
        """Apply a layer whose weight matrix is shared by all tokens, and whose bias is not."""
        products = inputs.reshape(-1, inputs.shape[2]) @ self._weights[f"{layer}.weight"]
        outputs = products.reshape(len(inputs), BAND_GROUP_COUNT, -1)
        outputs += self._weights[f"{layer}.bias"]
        return outputs

    def _apply_linear_relu(self, layer: str, inputs: FloatArray) -> FloatArray:
        outputs = self._apply_linear(layer, inputs)
        return np.maximum(outputs, 0, out=outputs)


@compile_kernel
def compute_kind_probabilities(logits: FloatArray) -> FloatArray:
    """Convert one frame of classifier logits to probabilities, shape `(len(SOURCE_KINDS), MASK_BAND_COUNT)`."""
    padded_logits = np.zeros((_KIND_COUNT, MASK_BAND_COUNT), np.float32)
    for kind_index in range(len(logits)):
        copy_feature_map(logits[kind_index], padded_logits[kind_index])
    return approximate_softmax(padded_logits)


@compile_kernel
def _run_min_gru(gate_inputs: FloatArray, state: FloatArray) -> FloatArray:
    """Update `state` frame by frame, and return its values, shape `(frames, BAND_GROUP_COUNT, HIDDEN_SIZE)`.

    The last axis of `gate_inputs` holds the update gate's pre-activations, then the candidate states. The gate uses
    an algebraic sigmoid, which vectorizes.
    """
    outputs = np.empty((len(gate_inputs), BAND_GROUP_COUNT, HIDDEN_SIZE), np.float32)
    for frame in range(len(gate_inputs)):
        for token in range(BAND_GROUP_COUNT):
            inputs = gate_inputs[frame, token]
            token_state = state[token]
            token_outputs = outputs[frame, token]
            for unit in range(len(token_state)):
                gate = np.float32(0.5) + np.float32(0.5) * inputs[unit] / np.sqrt(np.float32(1) + inputs[unit] ** 2)
                updated = token_state[unit] + gate * (inputs[HIDDEN_SIZE + unit] - token_state[unit])
                token_outputs[unit] = updated
                token_state[unit] = updated
    return outputs

"""The mask estimators in PyTorch. The `state_dict` of `MaskModels` is the weight file of `MlpMaskEstimator`."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from earmark.dsp.separation.band_pooling import FEATURE_SCALE
from earmark.dsp.separation.base import SourceKind
from earmark.dsp.separation.classifier import MODELED_KINDS
from earmark.dsp.separation.wiener.mask_estimator import get_prior_feature_indices
from earmark.dsp.separation.wiener.mask_features import FIRST_PASS_FEATURE_COUNT, MASK_FEATURE_COUNT
from earmark.dsp.weights import Weights

FIRST_PASS_LAYER_SIZES = (FIRST_PASS_FEATURE_COUNT, 16, 16, 1)
FINAL_LAYER_SIZES = (MASK_FEATURE_COUNT, 32, 16, 1)


class MaskModel(nn.Module):
    """One perceptron per modeled kind. The output layer starts at zero, where the masks are the classifier's."""

    def __init__(self, layer_sizes: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ParameterList(
            torch.randn(len(MODELED_KINDS), output_size, input_size) / input_size**0.5
            for input_size, output_size in pairwise(layer_sizes)
        )
        nn.init.zeros_(self.layers[-1])

    def forward(self, features: Tensor, kinds: Sequence[SourceKind]) -> Tensor:
        """Map `(examples, at least len(kinds), MASK_FEATURE_COUNT)` to mask logits `(examples, len(kinds))`."""
        prior_logits = features[:, 0, get_prior_feature_indices(kinds)] / FEATURE_SCALE
        corrections = [self._compute_correction(features[:, index], kind) for index, kind in enumerate(kinds)]
        return prior_logits + torch.cat(corrections, dim=1)

    def _compute_correction(self, features: Tensor, kind: SourceKind) -> Tensor:
        if kind not in MODELED_KINDS:
            return features.new_zeros(len(features), 1)
        *hidden_layers, output_layer = (layer[MODELED_KINDS.index(kind)] for layer in self.layers)
        activations = features[:, : hidden_layers[0].shape[1]]
        for layer in hidden_layers:
            activations = (activations @ layer.T).relu()
        return activations @ output_layer.T


class MaskModels(nn.Module):
    """The models of both passes."""

    def __init__(self) -> None:
        super().__init__()
        self.first_pass = MaskModel(FIRST_PASS_LAYER_SIZES)
        self.final = MaskModel(FINAL_LAYER_SIZES)

    def export_weights(self) -> Weights:
        """Return a copy of the parameters for `MlpMaskEstimator`."""
        return {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}

"""The source classifier in PyTorch. Its `state_dict` is the weight file of `dsp.separation.classifier`."""

import torch
from torch import Tensor, nn

from earmark.dsp.separation.band_pooling import BAND_GROUP_COUNT, BANDS_PER_GROUP
from earmark.dsp.separation.classifier import BLOCK_COUNT, HIDDEN_SIZE, MODELED_KINDS
from earmark.dsp.separation.classifier_features import CLASSIFIER_FEATURE_COUNT
from earmark.dsp.weights import Weights

# Initialization.
WEIGHT_GAIN = 0.6
MIXING_DIAGONAL = 0.3
MIXING_DECAY = 0.5  # per band group of distance from the diagonal
GATE_BIAS_RANGE = (-3, 1)  # gives the units time constants from about 40 frames down to 1


class TokenLinear(nn.Module):
    """A linear layer whose weight matrix is shared by all band groups, and whose bias is not."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(WEIGHT_GAIN / input_size**0.5 * torch.randn(input_size, output_size))
        self.bias = nn.Parameter(torch.zeros(BAND_GROUP_COUNT, output_size))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight + self.bias


class MixerGruBlock(nn.Module):
    """Residual mixing across band groups, then a residual minGRU over time."""

    def __init__(self) -> None:
        super().__init__()
        groups = torch.arange(BAND_GROUP_COUNT)
        self.projection = TokenLinear(HIDDEN_SIZE, HIDDEN_SIZE)
        self.mixing = nn.Parameter(MIXING_DIAGONAL * MIXING_DECAY ** (groups[:, None] - groups).abs())
        self.gates = TokenLinear(HIDDEN_SIZE, 2 * HIDDEN_SIZE)
        with torch.no_grad():
            self.gates.bias[:, :HIDDEN_SIZE] = torch.linspace(*GATE_BIAS_RANGE, HIDDEN_SIZE)

    def forward(self, hidden: Tensor) -> Tensor:
        """Map shape `(batch, frames, BAND_GROUP_COUNT, HIDDEN_SIZE)` to the same, starting from a zero state."""
        hidden = hidden + self.mixing @ self.projection(hidden).relu()
        gate_inputs, candidates = self.gates(hidden).chunk(2, dim=-1)
        update_gates = 0.5 + 0.5 * gate_inputs * torch.rsqrt(1 + gate_inputs.square())
        state = torch.zeros_like(hidden[:, 0])
        states = []
        for update_gate, candidate in zip(update_gates.unbind(1), candidates.unbind(1), strict=True):
            state = torch.lerp(state, candidate, update_gate)
            states.append(state)
        return hidden + torch.stack(states, dim=1)


class ClassifierModel(nn.Module):
    """The trainable equivalent of `SourceClassifier`."""

    def __init__(self) -> None:
        super().__init__()
        self.input = TokenLinear(CLASSIFIER_FEATURE_COUNT * BANDS_PER_GROUP, HIDDEN_SIZE)
        self.blocks = nn.Sequential(*(MixerGruBlock() for _ in range(BLOCK_COUNT)))
        self.output = TokenLinear(HIDDEN_SIZE, len(MODELED_KINDS) * BANDS_PER_GROUP)

    def forward(self, features: Tensor) -> Tensor:
        """Map `(batch, frames, CLASSIFIER_FEATURE_COUNT, bands)` to logits `(batch, frames, MODELED_KINDS, bands)`."""
        tokens = features.unflatten(3, (BAND_GROUP_COUNT, BANDS_PER_GROUP)).transpose(2, 3).flatten(3)
        logits = self.output(self.blocks(self.input(tokens).relu()))
        return logits.unflatten(3, (len(MODELED_KINDS), BANDS_PER_GROUP)).transpose(2, 3).flatten(3)

    def export_weights(self) -> Weights:
        """Return a copy of the parameters for `SourceClassifier`."""
        return {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}

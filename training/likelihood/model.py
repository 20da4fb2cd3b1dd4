"""The layers of `earmark.dsp.likelihood.network` in PyTorch."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earmark.dsp.constants import BAND_COUNT, PEAK_CLASS_COUNT, PEAKS_PER_GROUP
from earmark.dsp.likelihood.features import FEATURE_COUNT, SMOOTHING_FRAMES
from earmark.dsp.likelihood.network import CONTEXT_STATISTIC_COUNT, KERNEL_SIZE, LAYER_GEOMETRIES, REGION_COUNT
from earmark.dsp.weights import Weights

HIDDEN_CHANNEL_COUNT = 16
CONTEXT_UNIT_COUNT = 32

# Adam moves all parameters at the same rate. These factors set the effective learning rate of each kind.
LLR_SCALE = 0.3
FRAME_BIAS_SCALE = 3.0
RANK_WEIGHT_SCALE = 3.0
THRESHOLD_SCALE = 10.0

COMPRESSION_KNEE = 3.0  # block score beyond which growth is logarithmic

# These calibrate the loss, and are not exported.
_TRAINING_ONLY_PARAMETERS = ("log_score_gain", "threshold")


class LikelihoodModel(nn.Module):
    """The likelihood network, the rank weights, and a calibration from block scores to logits."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(
                HIDDEN_CHANNEL_COUNT if index else FEATURE_COUNT,
                HIDDEN_CHANNEL_COUNT,
                KERNEL_SIZE,
                dilation=(geometry.frame_dilation, geometry.band_dilation),
                padding=(0, geometry.band_dilation),
            )
            for index, geometry in enumerate(LAYER_GEOMETRIES)
        )
        self.context_input = nn.Linear(CONTEXT_STATISTIC_COUNT * HIDDEN_CHANNEL_COUNT, CONTEXT_UNIT_COUNT)
        self.context_output = nn.Linear(CONTEXT_UNIT_COUNT, HIDDEN_CHANNEL_COUNT)
        self.output = nn.Linear(HIDDEN_CHANNEL_COUNT, PEAK_CLASS_COUNT + 1)
        self.log_rank_weights = nn.Parameter(torch.zeros(PEAKS_PER_GROUP))
        self.log_score_gain = nn.Parameter(torch.tensor([0.4]))
        self.threshold = nn.Parameter(torch.tensor([0.75]))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network on whole clips of `(clips, frames, BAND_COUNT, FEATURE_COUNT)`.

        Returns:
            The LLRs as `(clips, frames, BAND_COUNT, PEAK_CLASS_COUNT)`, and the frame biases as `(clips, frames)`.
        """
        last_index = len(LAYER_GEOMETRIES) - 1
        activations = features
        for index in range(last_index):
            activations = self._apply_convolution(index, activations).relu()
        by_region = self._apply_convolution(last_index, activations).unflatten(2, (REGION_COUNT, -1))
        hidden = (by_region + self._compute_context(activations)[:, :, :, None]).flatten(2, 3).relu()
        outputs = self.output(hidden).float()
        return LLR_SCALE * outputs[..., :PEAK_CLASS_COUNT], FRAME_BIAS_SCALE * outputs[..., PEAK_CLASS_COUNT].mean(-1)

    def compute_rank_weights(self) -> Tensor:
        """Return the factor on a peak's LLR for each rank in its frame group."""
        return (RANK_WEIGHT_SCALE * self.log_rank_weights).exp()

    def compute_logits(self, block_scores: Tensor) -> Tensor:
        """Return the log-odds of a match against no match, reducing the last axis of `(..., blocks)`."""
        compressed_score = (block_scores / COMPRESSION_KNEE).asinh().sum(-1)
        return self.log_score_gain.exp() * compressed_score - THRESHOLD_SCALE * self.threshold

    def export_weights(self) -> Weights:
        """Return the arrays that `LikelihoodNetwork` takes, with the output scales folded in."""
        weights = {
            name: np.array(value.numpy(), order="C")
            for name, value in self.state_dict().items()
            if name not in (*_TRAINING_ONLY_PARAMETERS, "log_rank_weights")
        }
        output_scales = np.float32([LLR_SCALE] * PEAK_CLASS_COUNT + [FRAME_BIAS_SCALE / BAND_COUNT])
        weights["output.weight"] *= output_scales[:, None]
        weights["output.bias"] *= output_scales
        weights["rank_weights"] = self.compute_rank_weights().detach().numpy()
        return weights

    def _apply_convolution(self, index: int, activations: Tensor) -> Tensor:
        """Apply one layer to `(clips, frames, bands, channels)`, with zero padding in time."""
        geometry = LAYER_GEOMETRIES[index]
        past_frames = (KERNEL_SIZE - 1) * geometry.frame_dilation - geometry.lookahead_frames
        padded = functional.pad(activations, (0, 0, 0, 0, past_frames, geometry.lookahead_frames))
        return self.convolutions[index](padded.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def _compute_context(self, activations: Tensor) -> Tensor:
        """Return the last layer's bias as `(clips, frames, REGION_COUNT, channels)`."""
        means = activations.unflatten(2, (REGION_COUNT, -1)).mean(3)
        running_means = torch.einsum("st,ctrh->csrh", _build_smoothing_matrix(means.shape[1]), means)
        regional = torch.cat([means, running_means], -1)
        statistics = torch.cat([regional, regional.mean(2, keepdim=True).expand_as(regional)], -1)
        return self.context_output(self.context_input(statistics).relu())


@cache
def _build_smoothing_matrix(frame_count: int) -> Tensor:
    """Return the matrix whose row `n` holds each frame's weight in the running mean after frame `n`."""
    matrix = torch.eye(frame_count)
    for frame in range(1, frame_count):
        matrix[frame] = torch.lerp(matrix[frame - 1], matrix[frame], 1 / min(frame + 1, SMOOTHING_FRAMES))
    return matrix

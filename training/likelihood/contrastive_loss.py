"""A contrastive loss between each clip's true alignment and its hardest negatives in the other tracks."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earmark.dsp.constants import BAND_COUNT, FRAMES_PER_BLOCK, FRAMES_PER_GROUP, PEAK_CLASS_COUNT, PEAKS_PER_GROUP
from earmark.dsp.fingerprint.peaks import get_peak_band, get_peak_class, get_peak_frame
from earmark.dsp.matching.cross_correlation import QueryTemplateBuilder, correlate_peaks
from earmark.dsp.types import Peaks

PADDING_GROUPS = 20  # empty frame groups on both sides of each track: more than the longest clip
NEGATIVE_COUNT = 40  # per clip
FALSE_ALARM_WEIGHT = 5  # the cost of a wrong answer relative to a miss
LOSS_COMPRESSION_KNEE = 8  # loss beyond which growth is logarithmic

_PEAK_PSEUDOCOUNT = 0.1
_RATE_SMOOTHING_BANDS = 5
_EXCLUDED_SCORE = -30_000  # below any correlation score


class ReferenceSet:
    """The fingerprints of all tracks on one frame axis.

    Attributes:
        start_frames: `(tracks,)`: where each track begins on that axis.
    """

    def __init__(self, fingerprints: list[Peaks]) -> None:
        padded = [np.pad(peaks, ((PADDING_GROUPS, PADDING_GROUPS), (0, 0))) for peaks in fingerprints]
        group_counts = np.array([len(peaks) for peaks in padded])
        self.start_frames = torch.tensor((group_counts.cumsum() - group_counts + PADDING_GROUPS) * FRAMES_PER_GROUP)
        self._peaks = np.concatenate(padded)
        self._group_tracks = np.repeat(np.arange(len(padded)), group_counts)

        # Each is (groups, PEAKS_PER_GROUP).
        entries = torch.tensor(self._peaks[:, :PEAKS_PER_GROUP].astype(np.int64))
        self._is_peak = entries > 0
        self._peak_columns = get_peak_band(entries) * PEAK_CLASS_COUNT + get_peak_class(entries)
        self._peak_frames = get_peak_frame(entries) + FRAMES_PER_GROUP * torch.arange(len(entries))[:, None]

    def estimate_peak_rates(self) -> Tensor:
        """Return the prior expectation of peaks per frame, as `(BAND_COUNT, PEAK_CLASS_COUNT)`."""
        counts = torch.bincount(self._peak_columns[self._is_peak], minlength=BAND_COUNT * PEAK_CLASS_COUNT)
        by_class = counts.reshape(BAND_COUNT, PEAK_CLASS_COUNT).T + _PEAK_PSEUDOCOUNT
        smoothed = functional.avg_pool1d(by_class, _RATE_SMOOTHING_BANDS, stride=1, padding=_RATE_SMOOTHING_BANDS // 2)
        return smoothed.T * PEAKS_PER_GROUP / FRAMES_PER_GROUP / self._is_peak.sum()

    def sum_block_llrs(self, llrs: Tensor, rank_weights: Tensor, offsets: Tensor) -> Tensor:
        """Sum the weighted LLRs at the reference peaks for each frame block: a differentiable `sum_peak_llrs`.

        Args:
            llrs: `(clips, frames, BAND_COUNT, PEAK_CLASS_COUNT)`, with whole blocks.
            rank_weights: `(PEAKS_PER_GROUP,)`.
            offsets: `(clips, hypotheses)`: the reference frame at each clip's first frame.

        Returns:
            `(clips, hypotheses, blocks)`.
        """
        clip_count, frame_count = llrs.shape[:2]
        groups = offsets[..., None] // FRAMES_PER_GROUP + torch.arange(frame_count // FRAMES_PER_GROUP + 2)
        frames = self._peak_frames[groups] - offsets[..., None, None]
        is_visible = self._is_peak[groups] & (frames >= 0) & (frames < frame_count)
        frames = frames.clamp(0, frame_count - 1)
        flat_indices = frames * BAND_COUNT * PEAK_CLASS_COUNT + self._peak_columns[groups]
        peak_llrs = llrs.reshape(clip_count, -1).gather(1, flat_indices.flatten(1)).reshape(frames.shape)
        weighted_llrs = (peak_llrs * is_visible * rank_weights).flatten(2)
        block_sums = torch.zeros(*offsets.shape, frame_count // FRAMES_PER_BLOCK)
        return block_sums.scatter_add(2, frames.flatten(2) // FRAMES_PER_BLOCK, weighted_llrs)

    def mine_negatives(self, llrs: Tensor, track_index: int) -> list[int]:
        """Return the `NEGATIVE_COUNT` offsets outside `track_index` that correlate best, at most one per frame group.

        `llrs` is one clip's `(frames, BAND_COUNT, PEAK_CLASS_COUNT)`.
        """
        class_major_llrs = llrs.detach().transpose(1, 2).flatten(1).numpy()
        template = QueryTemplateBuilder(class_major_llrs, PEAKS_PER_GROUP).build_template(speed=1.0, pitch=1.0)
        scores = correlate_peaks(template, self._peaks, PEAKS_PER_GROUP)[len(llrs) - 1 :]  # by the clip's first frame
        group_tracks = self._group_tracks[:-PADDING_GROUPS]
        scores_by_group = scores[: len(group_tracks) * FRAMES_PER_GROUP].reshape(-1, FRAMES_PER_GROUP)
        group_maxima = reduce(np.maximum, scores_by_group.T)  # `max` is slow along a short axis
        group_maxima[group_tracks == track_index] = _EXCLUDED_SCORE
        groups = np.argpartition(group_maxima, -NEGATIVE_COUNT)[-NEGATIVE_COUNT:]
        return (groups * FRAMES_PER_GROUP + scores_by_group[groups].argmax(1)).tolist()


def compute_contrastive_loss(logits: Tensor, has_track: Tensor) -> Tensor:
    """Return the mean of two cross-entropies: the truth against all else, and no match against the negatives.

    Args:
        logits: `(clips, 1 + negatives)`, with the true alignment first. No match has a logit of 0.
        has_track: `(clips,)`: false for a clip without music, whose first logit is ignored.
    """
    false_alarm_loss = functional.pad(logits[:, 1:], (0, 1)).logsumexp(1)
    miss_loss = functional.softplus(false_alarm_loss - logits[:, 0])
    return (_compress_loss(miss_loss) * has_track + FALSE_ALARM_WEIGHT * _compress_loss(false_alarm_loss)).mean()


def _compress_loss(loss: Tensor) -> Tensor:
    """Keep outliers from dominating: an unrecognizable clip, or a passage that two tracks really share."""
    return LOSS_COMPRESSION_KNEE * torch.log1p(loss / LOSS_COMPRESSION_KNEE)

"""A CUSUM test (Page 1954) for the end of playback."""

import math

from earmark.engine.parameters import TrackerParameters


class PlaybackCusum:
    """Accumulates the shortfall of the frame scores against what this play has been scoring.

    Args:
        mean_frame_score: The mean score per frame of the accepted match.
        mean_relative_level: The mean reference level minus query level over the same frames, in nepers.

    Attributes:
        statistic: 0 while the track is detected; playback has ended at 1.
    """

    def __init__(self, mean_frame_score: float, mean_relative_level: float, parameters: TrackerParameters) -> None:
        self.statistic = 0.0
        self._mean_frame_score = max(0.0, mean_frame_score)
        self._mean_relative_level = mean_relative_level
        self._parameters = parameters

    def update_statistic(self, frame_score: float, relative_level: float, frame_count: int) -> None:
        """Add `frame_count` frames, given their mean score and their mean relative level."""
        params = self._parameters
        # The relative level falls in quiet passages and under speech, but not when playback ends. A masked
        # reference gives little evidence of a stop, so its frames are down-weighted.
        level_drop = max(0.0, self._mean_relative_level - relative_level - params.masking_margin)
        weight = max(params.min_frame_weight, math.exp(-level_drop / params.masking_margin))
        drift = params.base_drift + params.drift_ratio * self._mean_frame_score
        threshold = params.base_threshold + params.threshold_frames * self._mean_frame_score
        increment = (weight * (drift - min(frame_score, 0)) - max(frame_score, 0)) / threshold
        self.statistic = max(0.0, self.statistic + frame_count * min(increment, params.max_increment))
        if self.statistic == 0:
            smoothing = frame_count * params.smoothing_rate
            self._mean_frame_score += smoothing * (frame_score - self._mean_frame_score)
            self._mean_relative_level += smoothing * (relative_level - self._mean_relative_level)

"""Stage 4: accept or reject. No other module compares a match score with an acceptance threshold."""

import logging
import math
from typing import NamedTuple

from earmark.engine.false_alarm_model import FalseAlarmModel
from earmark.engine.parameters import DecisionParameters

logger = logging.getLogger(__name__)


class Decision(NamedTuple):
    accepted: bool
    score: float  # after the corrections of its kind of decision
    threshold: float
    confidence: float  # posterior probability that the match is correct
    reason: str  # the test that was applied


class DecisionPolicy:
    """The acceptance tests for one index size.

    Args:
        index_frame_count: The total length of the tracks that are searched, local and remote.
    """

    def __init__(self, index_frame_count: int, parameters: DecisionParameters) -> None:
        self._index_frame_count = index_frame_count
        self._parameters = parameters

    def decide_clip(self, score: float, runner_up_score: float | None, *, is_featureless: bool) -> Decision:
        """Test the best candidate of a clip by its margin over the runner-up.

        Hiss and hum fit many tracks slightly, so the runner-up measures what chance achieves on this very clip.

        Args:
            runner_up_score: The best score of another recording, if it `is_competitive`.
            is_featureless: Whether the matched reference passage is itself only noise.
        """
        params = self._parameters
        if runner_up_score is not None and self.is_competitive(runner_up_score):
            score -= min(runner_up_score, params.max_runner_up_score) - params.typical_runner_up_score
        if is_featureless:
            score -= params.featureless_penalty
        return _compare_score("clip", score, params.clip_model, self._index_frame_count)

    def is_competitive(self, runner_up_score: float) -> bool:
        """Return whether a runner-up is strong enough to affect `decide_clip`."""
        return runner_up_score > self._parameters.typical_runner_up_score

    def is_conclusive(self, clip_decision: Decision) -> bool:
        """Return whether a clip's match is so certain that the costlier retrieval stages can be skipped."""
        params = self._parameters
        threshold = params.clip_model.compute_threshold(self._index_frame_count, params.early_exit_probability)
        return clip_decision.score > threshold

    def is_promising(self, score: float) -> bool:
        """Return whether a live candidate is likely to be accepted once more frames have arrived."""
        return score > self._parameters.promising_score

    def decide_live(self, score: float, *, follows_unknown_music: bool) -> Decision:
        """Test the best candidate of a live search.

        Args:
            follows_unknown_music: Whether unrecognized music immediately precedes the matched frames.
        """
        params = self._parameters
        if follows_unknown_music:
            margin = params.unknown_music_margin
            return _compare_score("live in unknown music", score, params.live_model, self._index_frame_count, margin)
        return _compare_score("live", score, params.live_model, self._index_frame_count)

    def decide_continuation(self, score: float) -> Decision:
        """Test whether the tracked track still plays beside a new match. Only one hypothesis is tested."""
        return _compare_score("continuation", score, self._parameters.live_model, index_frame_count=0)

    def decide_realignment(self, score: float) -> Decision:
        """Test another alignment in the tracked track, on a window of fixed length, which is scored like a clip."""
        return _compare_score("realignment", score, self._parameters.clip_model, index_frame_count=0)

    def decide_fetch(self, score: float, best_score: float) -> Decision:
        """Test whether a shard's candidate justifies the transfer of its track."""
        params = self._parameters
        model = params.live_model._replace(false_alarm_probability=params.fetch_probability)
        margin = max(0.0, params.fetch_score_ratio * best_score - model.compute_threshold(self._index_frame_count))
        return _compare_score("fetch", score, model, self._index_frame_count, margin)

    def is_confirmed(self, evidence_for: float) -> bool:
        """Return whether another version or repetition has proved better than the accepted match."""
        return evidence_for > self._parameters.confirmation_evidence

    def is_refuted(self, evidence_against: float) -> bool:
        """Return whether another version or repetition need not be considered any more."""
        return evidence_against > self._parameters.refutation_evidence

    def decide_sound(self, score: float, *, is_active: bool) -> Decision:
        """Test a segment of a learned sound by its log-odds `score`.

        Args:
            is_active: Whether the sound has started already, and would only be prolonged.
        """
        threshold = self._parameters.active_sound_threshold if is_active else self._parameters.sound_threshold
        return Decision(score > threshold, score, threshold, (1 + math.tanh(score / 2)) / 2, "sound")

    def compute_live_confidence(self, score: float) -> float:
        """Return the confidence to publish for a live alignment that was accepted with `score`."""
        return self._parameters.live_model.compute_confidence(score, self._index_frame_count)


def _compare_score(
    reason: str, score: float, model: FalseAlarmModel, index_frame_count: int, margin: float = 0.0
) -> Decision:
    threshold = model.compute_threshold(index_frame_count) + margin
    confidence = model.compute_confidence(score, index_frame_count)
    decision = Decision(score > threshold, score, threshold, confidence, reason)
    logger.debug("%s", decision)
    return decision

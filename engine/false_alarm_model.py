"""The distribution of the best match score for audio that is not in the index. docs/recognition.md derives it."""

import math
from typing import NamedTuple

from earmark.dsp.constants import HOP_S

FRAMES_PER_HOUR = 3600 / HOP_S
TRUE_SCORE_RANGE = 40  # correct matches are modeled as uniform over this range of scores
MAX_EXPONENT = 50  # prevents overflow for very negative scores


class ExponentialTail(NamedTuple):
    """P(best impostor score > s) = exp((location - s) / scale)."""

    location: float
    scale: float

    def compute_probability(self, score: float) -> float:
        return math.exp(min(MAX_EXPONENT, (self.location - score) / self.scale))

    def compute_threshold(self, probability: float) -> float:
        return self.location - self.scale * math.log(probability)


class FalseAlarmModel(NamedTuple):
    """The upper envelope of two impostor tails. Every `index_frame_count` is the size of the searched index."""

    similar_impostors: ExponentialTail  # same composer and instruments; independent of the index size
    unrelated_impostors: ExponentialTail  # per hour of any other music
    false_alarm_probability: float  # tolerated per search
    searches_per_match: int  # on unknown audio for each correct match, if known and unknown audio are equally common

    def compute_probability(self, score: float, index_frame_count: int) -> float:
        """Return the probability that one search of unknown audio reaches `score`."""
        return max(tail.compute_probability(score) for tail in self._get_tails(index_frame_count))

    def compute_threshold(self, index_frame_count: int, probability: float | None = None) -> float:
        """Return the score that unknown audio reaches with `probability`, by default the tolerated one."""
        probability = probability or self.false_alarm_probability
        return max(tail.compute_threshold(probability) for tail in self._get_tails(index_frame_count))

    def compute_confidence(self, score: float, index_frame_count: int) -> float:
        """Return the posterior probability that a match with `score` is correct, by Bayes' rule."""
        tails = self._get_tails(index_frame_count)
        impostor_density = max(tail.compute_probability(score) / tail.scale for tail in tails)
        return 1 / (1 + self.searches_per_match * impostor_density * TRUE_SCORE_RANGE)

    def _get_tails(self, index_frame_count: int) -> tuple[ExponentialTail, ExponentialTail]:
        index_hours = max(1, index_frame_count) / FRAMES_PER_HOUR
        location = self.unrelated_impostors.compute_threshold(1 / index_hours)
        return self.similar_impostors, ExponentialTail(location, self.unrelated_impostors.scale)

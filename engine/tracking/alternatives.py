"""The alternatives to an accepted match, each kept until the audio confirms or refutes it."""

from dataclasses import dataclass

from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.types import FrameScores
from earmark.engine.decision import DecisionPolicy
from earmark.engine.events import Ambiguity
from earmark.engine.verification.versions import Alternative, ReferenceComparison


@dataclass
class _SequentialTest:
    """A two-sided CUSUM test (Page 1954) on the advantage of one alternative."""

    comparison: ReferenceComparison
    evidence_for: float = 0.0
    evidence_against: float = 0.0
    is_refuted: bool = False

    def add_advantages(self, advantages: FrameScores) -> None:
        for advantage in advantages.tolist():
            self.evidence_for = max(0.0, self.evidence_for + advantage)
            self.evidence_against = max(0.0, self.evidence_against - advantage)


class AlternativeTracker:
    """Tests other versions of a track, and other repetitions of its passage, from `start_frame` on.

    Args:
        track_key: The matched track.
    """

    def __init__(self, track_key: int, comparisons: dict[Alternative, ReferenceComparison], start_frame: int) -> None:
        self._track_key = track_key
        self._tests = {alternative: _SequentialTest(comparison) for alternative, comparison in comparisons.items()}
        self._open_tests = list(self._tests.values())
        self._end_frame = start_frame

    @property
    def ambiguities(self) -> tuple[Ambiguity, ...]:
        kinds: set[Ambiguity] = {
            "position" if alternative.track_key == self._track_key else "version"
            for alternative, test in self._tests.items()
            if not test.is_refuted
        }
        return tuple(sorted(kinds))

    @property
    def versions(self) -> list[Alternative]:
        return [alternative for alternative in self._tests if alternative.track_key != self._track_key]

    def is_testable(self, alignment: Alignment, frame: int) -> bool:
        """Return whether an open alternative differs from the match at the query frame `frame`."""
        if not self._open_tests:
            return False
        reference_frame = alignment.get_reference_frame(frame)
        return any(test.comparison.differs_at(reference_frame) for test in self._open_tests)

    def update_tests(
        self, likelihood: LikelihoodMap, alignment: Alignment, policy: DecisionPolicy
    ) -> Alternative | None:
        """Add the new frames of `likelihood`, and return the best alternative if it is confirmed.

        A refuted alternative is still tested whenever the likelihood map is available, in case that was an error.
        """
        start_frame = max(self._end_frame, likelihood.start_frame)
        self._end_frame = likelihood.end_frame
        for test in self._tests.values():
            test.add_advantages(test.comparison.compute_advantages(likelihood, start_frame, alignment))
            test.is_refuted |= policy.is_refuted(test.evidence_against)
        self._open_tests = [test for test in self._open_tests if not test.is_refuted]
        if not self._tests:
            return None
        best = max(self._tests, key=lambda alternative: self._tests[alternative].evidence_for)
        return best if policy.is_confirmed(self._tests[best].evidence_for) else None

"""Dense verification: the match score of a candidate, from all of its reference peaks on the likelihood map."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.match_score import score_latest_span, score_whole_span
from earmark.dsp.matching.refinement import AlignmentRefiner, compute_warp_cost
from earmark.dsp.types import FrameScores, Peaks
from earmark.engine.parameters import EngineParameters
from earmark.engine.retrieval.candidate import Candidate, Warp, get_warp


class ScoredCandidate(NamedTuple):
    score: float  # match score minus the cost of the warp
    track_key: int
    alignment: Alignment
    start_frame: int  # the first query frame of the scored span


class QueryWindow(NamedTuple):
    """The frames of `likelihood` from `start_frame` on, and how they are scored."""

    likelihood: LikelihoodMap
    start_frame: int
    span: Literal["whole", "latest"]  # all of these frames, or the best span that ends at the last one
    explained_scores: FrameScores | float = 0.0  # per frame: evidence that the tracked track already accounts for


class CandidateScorer:
    """Scores candidates on one query window, and caches the results. It is invalid once the likelihood map advances.

    Args:
        get_peaks: Returns the reference peaks for a candidate's `track_key`.
    """

    def __init__(self, get_peaks: Callable[[int], Peaks], window: QueryWindow, parameters: EngineParameters) -> None:
        self._get_peaks = get_peaks
        self._likelihood = window.likelihood
        self._start_frame = window.start_frame
        self._score_span = score_whole_span if window.span == "whole" else score_latest_span
        frame_count = window.likelihood.end_frame - window.start_frame
        self._explained_scores = np.full(frame_count, window.explained_scores, np.float32)
        self._parameters = parameters
        self._scored: dict[tuple[int, Alignment], ScoredCandidate] = {}
        self._refined: dict[ScoredCandidate, ScoredCandidate] = {}

    def rank_candidates(self, candidates: Iterable[Candidate | ScoredCandidate]) -> list[ScoredCandidate]:
        """Score all candidates and refine the best. Return one per track, the highest score first."""
        params = self._parameters.verification
        hypotheses = {(candidate.track_key, candidate.alignment) for candidate in candidates}
        scored = sorted((self.score_candidate(*hypothesis) for hypothesis in hypotheses), reverse=True)
        scored += [
            self.score_candidate(candidate.track_key, alignment)
            for candidate in scored[: params.perturbed_candidate_count]
            for alignment in self._perturb_alignment(candidate.alignment)
        ]
        ranked = _select_best_per_track(scored)
        refined = [self._refine_candidate(candidate) for candidate in ranked[: params.refined_candidate_count]]
        return _select_best_per_track(refined + ranked[params.refined_candidate_count :])

    def score_candidate(self, track_key: int, alignment: Alignment) -> ScoredCandidate:
        """Score exactly this alignment."""
        scored = self._scored.get((track_key, alignment))
        if scored is None:
            params = self._parameters
            peaks = self._get_peaks(track_key)
            score, start_frame = self._score_span(
                self._likelihood, self._start_frame, peaks, alignment, self._explained_scores, params.score
            )
            score -= compute_warp_cost(alignment, params.refinement)
            scored = ScoredCandidate(score, track_key, alignment, start_frame)
            self._scored[track_key, alignment] = scored
        return scored

    def _perturb_alignment(self, alignment: Alignment) -> list[Alignment]:
        """Return the neighbors of a retrieved alignment, which may be off by one frame and slightly in pitch."""
        neighbors = [alignment.shift_offset(-1), alignment.shift_offset(1)]
        if get_warp(alignment) != Warp():
            pitch_errors = self._parameters.verification.pitch_perturbations
            neighbors += [alignment._replace(pitch=alignment.pitch + error) for error in pitch_errors]
        return neighbors

    def _refine_candidate(self, candidate: ScoredCandidate) -> ScoredCandidate:
        params = self._parameters
        score_without_cost = candidate.score + compute_warp_cost(candidate.alignment, params.refinement)
        if score_without_cost <= params.verification.min_refinement_score:
            return candidate
        if candidate not in self._refined:
            peaks = self._get_peaks(candidate.track_key)
            refiner = AlignmentRefiner(self._likelihood, candidate.start_frame, peaks, params.refinement)
            refined = self.score_candidate(candidate.track_key, refiner.refine_alignment(candidate.alignment))
            self._refined[candidate] = refined
            self._refined[refined] = refined
        return self._refined[candidate]


def _select_best_per_track(candidates: Iterable[ScoredCandidate]) -> list[ScoredCandidate]:
    """Sort by score. The lower key wins a tie, so that identical copies of a recording never alternate."""
    best_by_key: dict[int, ScoredCandidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: (-candidate.score, *candidate[1:])):
        best_by_key.setdefault(candidate.track_key, candidate)
    return list(best_by_key.values())

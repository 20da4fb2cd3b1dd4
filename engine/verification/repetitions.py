"""Repetitions: passages of one track, such as its choruses, that fit the same query."""

from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.refinement import AlignmentRefiner
from earmark.dsp.types import Peaks
from earmark.engine.parameters import EngineParameters
from earmark.engine.retrieval.candidate import get_warp
from earmark.engine.retrieval.correlation_search import find_track_alignments


class RepetitionSearch:
    """The other alignments of one track with the frames from `start_frame` on, at the warp of `alignment`.

    Attributes:
        alternatives: The best of them, however badly they fit.
    """

    def __init__(
        self,
        likelihood: LikelihoodMap,
        start_frame: int,
        peaks: Peaks,
        alignment: Alignment,
        parameters: EngineParameters,
    ) -> None:
        self._likelihood = likelihood
        self._peaks = peaks
        self._alignment = alignment
        self._parameters = parameters
        self._refiner = AlignmentRefiner(likelihood, start_frame, peaks, parameters.refinement)
        self.alternatives = [
            other
            for other in find_track_alignments(peaks, likelihood, start_frame, get_warp(alignment))
            if abs(other.offset_frames - alignment.offset_frames) > parameters.verification.min_repetition_offset_frames
        ]

    def list_repetitions(self, score_ratio: float) -> list[Alignment]:
        """Return the alternatives whose frame scores sum to more than `score_ratio` times those of `alignment`."""
        min_sum = score_ratio * self._refiner.sum_frame_scores(self._alignment)
        return [other for other in self.alternatives if self._refiner.sum_frame_scores(other) > min_sum]

    def select_alignment(self, *, is_new_play: bool) -> Alignment:
        """Choose among the alignments that fit equally well.

        A new play is likeliest at the first occurrence, and a continuing one at the occurrence that best fits all
        buffered frames.
        """
        params = self._parameters
        alignments = [self._alignment, *self.list_repetitions(params.verification.repetition_score_ratio)]
        if is_new_play:
            return min(alignments)
        refiner = AlignmentRefiner(self._likelihood, self._likelihood.start_frame, self._peaks, params.refinement)
        return max(alignments, key=refiner.sum_frame_scores)

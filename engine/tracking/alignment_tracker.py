"""Tracking of one accepted alignment: drift correction, and detection of its end."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import FRAMES_PER_BLOCK, FRAMES_PER_GROUP
from earmark.dsp.fingerprint.peaks import get_group_levels
from earmark.dsp.likelihood.buffer import LikelihoodBuffer
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.frame_scores import compute_frame_scores
from earmark.dsp.matching.presence_detector import PresenceDetector
from earmark.dsp.matching.refinement import AlignmentRefiner
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.dsp.types import FrameScores, Peaks
from earmark.engine.decision import DecisionPolicy
from earmark.engine.parameters import EngineParameters
from earmark.engine.tracking.alternatives import AlternativeTracker
from earmark.engine.tracking.cusum import PlaybackCusum
from earmark.engine.tracking.estimate import TrackEstimate
from earmark.engine.verification.versions import Alternative


class AlignmentTracker:
    """Tracks on the likelihood map, or, once locked, with the presence detector, which needs no network.

    Args:
        estimate: The accepted match.
        peaks: The reference peaks. They are copied, since the tracker may outlive the index.

    Attributes:
        estimate: The state at the last `update_estimate`.
        alternatives: The other hypotheses that still fit.
        is_locked: Whether the presence detector has confirmed the alignment since then.
    """

    def __init__(
        self,
        estimate: TrackEstimate,
        peaks: Peaks,
        alternatives: AlternativeTracker,
        likelihood: LikelihoodBuffer,
        parameters: EngineParameters,
    ) -> None:
        self.estimate = estimate._replace(undecided=alternatives.ambiguities)
        self.peaks = peaks.copy()
        self.is_locked = False
        self.alternatives = alternatives
        self._parameters = parameters
        self._reference_levels = get_group_levels(peaks)
        self._start_frame = estimate.start_frame  # of the uninterrupted evidence for the alignment
        self._end_frame = likelihood.end_frame  # of the frames that the CUSUM has seen
        self._refined_frame = likelihood.end_frame
        self._cusum = PlaybackCusum(
            float(self.compute_scores(likelihood, estimate.start_frame).mean()),
            float(self._compute_relative_levels(likelihood, estimate.start_frame).mean()),
            parameters.tracker,
        )
        self._presence = PresenceDetector(self.peaks, parameters.presence)
        self._presence.set_alignments(estimate.alignment, [])
        self._unchecked_block_count = 0
        self._set_alignment(estimate.alignment, self._create_refiner(likelihood))

    def lock_alignment(self, repetitions: Sequence[Alignment]) -> None:
        """Rely on the presence detector until the track fades, drifts, or fits one of `repetitions` better."""
        params = self._parameters.tracker
        alignment = self.estimate.alignment
        drifted = [alignment.shift_offset(sign * params.offset_tolerance_frames) for sign in (-1, 1)]
        detuned = [alignment._replace(pitch=alignment.pitch + sign * params.pitch_tolerance) for sign in (-1, 1)]
        self._presence.set_alignments(alignment, [*drifted, *detuned, *repetitions])
        self.is_locked = True

    def check_lock(self, frames: LazySpectra, start_frame: int) -> bool:
        """Pass a frame block to the presence detector if it is due, and return whether the tracker is still locked."""
        self._unchecked_block_count += 1
        is_due = self._unchecked_block_count >= self._parameters.tracker.presence_interval_blocks
        if is_due or not self.is_locked or self._presence.is_fading:
            self._unchecked_block_count = 0
            self.is_locked &= self._presence.check_presence(frames.get_spectra(), start_frame)
        return self.is_locked

    def update_estimate(self, likelihood: LikelihoodBuffer) -> None:
        """Track the frames of `likelihood` that are new."""
        last_detected_frame = self.estimate.last_detected_frame
        if likelihood.start_frame > self._end_frame:  # the presence detector covered the frames in between
            last_detected_frame = likelihood.start_frame
            self._start_frame = self._end_frame = self._refined_frame = likelihood.start_frame
        if likelihood.end_frame >= self._refined_frame + self._parameters.tracker.refinement_interval_frames:
            self._correct_drift(likelihood)

        frame_scores = self.compute_scores(likelihood, self._end_frame)
        relative_levels = self._compute_relative_levels(likelihood, self._end_frame)
        for start in range(0, len(frame_scores), FRAMES_PER_BLOCK):
            block = slice(start, start + FRAMES_PER_BLOCK)
            frame_count = len(frame_scores[block])
            self._cusum.update_statistic(
                float(frame_scores[block].mean()), float(relative_levels[block].mean()), frame_count
            )
            self._end_frame += frame_count
            if self._cusum.statistic == 0:
                last_detected_frame = self._end_frame
        self.estimate = self.estimate._replace(cusum=self._cusum.statistic, last_detected_frame=last_detected_frame)

    def test_alternatives(self, likelihood: LikelihoodBuffer, policy: DecisionPolicy) -> Alternative | None:
        """Return the alternative that the frames so far confirm, if any."""
        confirmed = self.alternatives.update_tests(likelihood, self.estimate.alignment, policy)
        self.estimate = self.estimate._replace(undecided=self.alternatives.ambiguities)
        return confirmed

    def compute_scores(self, likelihood: LikelihoodBuffer, start_frame: int) -> FrameScores:
        """Return the frame scores of the current alignment from `start_frame` on."""
        return compute_frame_scores(likelihood, start_frame, self.peaks, self.estimate.alignment)

    def _compute_relative_levels(self, likelihood: LikelihoodBuffer, start_frame: int) -> NDArray[np.float64]:
        """Return reference level minus query level per frame. Past its end, the track counts as fully audible."""
        alignment = self.estimate.alignment
        frame_offsets = alignment.speed * np.arange(likelihood.end_frame - start_frame)
        groups = ((alignment.get_reference_frame(start_frame) + frame_offsets) // FRAMES_PER_GROUP).astype(int)
        levels = self._reference_levels
        reference_levels = np.where(groups < len(levels), levels.take(groups, mode="clip"), levels.max())
        return np.asarray(reference_levels - likelihood.get_mean_levels(start_frame))

    def _correct_drift(self, likelihood: LikelihoodBuffer) -> None:
        """Follow the speed variation of a turntable, or the drift between two sample clocks."""
        params = self._parameters.tracker
        self._refined_frame = likelihood.end_frame
        refiner = self._create_refiner(likelihood)
        refined = refiner.refine_alignment(self.estimate.alignment)
        baseline = max(refiner.compute_objective(self.estimate.alignment), params.min_refinement_objective)
        if refiner.compute_objective(refined) > baseline + params.refinement_margin:
            self._set_alignment(refined, refiner)

    def _set_alignment(self, alignment: Alignment, refiner: AlignmentRefiner) -> None:
        subframe_offset = refiner.estimate_subframe_offset(alignment)
        self.estimate = self.estimate._replace(alignment=alignment, subframe_offset=subframe_offset)

    def _create_refiner(self, likelihood: LikelihoodBuffer) -> AlignmentRefiner:
        params = self._parameters
        start_frame = max(self._start_frame, likelihood.end_frame - params.tracker.refinement_window_frames)
        return AlignmentRefiner(likelihood, start_frame, self.peaks, params.refinement)

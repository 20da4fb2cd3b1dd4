"""Refinement of a coarse alignment by coordinate ascent on offset, speed and pitch."""

from collections.abc import Callable

from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.matching.alignment import WARP_DECIMALS, Alignment
from earmark.dsp.matching.frame_scores import compute_frame_scores
from earmark.dsp.parameters import DEFAULT_REFINEMENT_PARAMETERS, RefinementParameters
from earmark.dsp.types import Peaks


def compute_warp_cost(alignment: Alignment, parameters: RefinementParameters = DEFAULT_REFINEMENT_PARAMETERS) -> float:
    """Return the score that a warped alignment has to gain over an unwarped one."""
    return parameters.warp_cost * _get_warp_complexity(alignment)


class AlignmentRefiner:
    """Optimizes the alignment of one track with the frames from `start_frame`.

    It caches scores, so `likelihood` must not advance while it is in use.
    """

    def __init__(
        self,
        likelihood: LikelihoodMap,
        start_frame: int,
        peaks: Peaks,
        parameters: RefinementParameters = DEFAULT_REFINEMENT_PARAMETERS,
    ) -> None:
        self._likelihood = likelihood
        self._start_frame = start_frame
        self._peaks = peaks
        self._parameters = parameters
        self._frame_count = likelihood.end_frame - start_frame
        self._center_frame = (start_frame + likelihood.end_frame) / 2
        self._score_cache: dict[Alignment, float] = {}

    def sum_frame_scores(self, alignment: Alignment) -> float:
        if alignment not in self._score_cache:
            frame_scores = compute_frame_scores(self._likelihood, self._start_frame, self._peaks, alignment)
            self._score_cache[alignment] = float(frame_scores.sum())
        return self._score_cache[alignment]

    def compute_objective(self, alignment: Alignment) -> float:
        """Return the sum of frame scores, minus what the alignment's warp could have gained by chance."""
        parameters = self._parameters
        score = self.sum_frame_scores(alignment)
        free_factor_count = len({alignment.speed, alignment.pitch} - {1.0})
        speed_deviation = min(abs(alignment.speed - 1), abs(alignment.speed - alignment.pitch))
        chance_ratio = (
            free_factor_count * parameters.boundary_frames / self._frame_count
            + parameters.speed_deviation_penalty * speed_deviation
        )
        return score - compute_warp_cost(alignment, parameters) - chance_ratio * abs(score)

    def refine_offset(self, alignment: Alignment) -> Alignment:
        """Return the locally best offset at the same speed and pitch."""
        steps_frames = self._parameters.offset_steps_frames
        if alignment.speed == 1:
            # Peaks are scored at the nearest frame, so a fraction of a frame matters only at another speed.
            steps_frames = steps_frames[:1]
        for step_frames in steps_frames:
            alignment = self._run_line_search(alignment, Alignment.shift_offset, step_frames)
        return alignment

    def refine_alignment(self, alignment: Alignment) -> Alignment:
        """Fit offset, speed and pitch freely, and then select the warp model with the best objective."""
        parameters = self._parameters
        fitted = self.refine_offset(alignment)
        for _ in range(parameters.iteration_count):
            for pitch_step in parameters.pitch_steps:
                fitted = self._run_line_search(fitted, self._step_pitch, pitch_step)
            for step_frames in parameters.speed_steps_frames:
                speed_step = 2 * step_frames / self._frame_count  # the ends are half the span from the pivot
                fitted = self.refine_offset(self._run_line_search(fitted, self._step_speed, speed_step))
        # From the simplest model to the most complex, so that the simpler one wins a tie.
        warps = (
            (1.0, 1.0),
            (fitted.pitch, fitted.pitch),  # resampled
            (fitted.speed, 1.0),  # time-stretched
            (1.0, fitted.pitch),  # pitch-shifted
            (fitted.speed, fitted.pitch),
        )
        models = [self.refine_offset(fitted.change_warp(speed, pitch, self._center_frame)) for speed, pitch in warps]
        return max(models, key=self.compute_objective)

    def estimate_subframe_offset(self, alignment: Alignment) -> float:
        """Return the correction to the offset, from -0.5 to 0.5 frames, by parabolic interpolation."""
        previous_score = self.sum_frame_scores(alignment.shift_offset(-1))
        next_score = self.sum_frame_scores(alignment.shift_offset(1))
        curvature = 2 * self.sum_frame_scores(alignment) - previous_score - next_score
        if curvature <= 0:
            return 0.0
        return max(-0.5, min(0.5, (next_score - previous_score) / (2 * curvature)))

    def _run_line_search(
        self, alignment: Alignment, apply_step: Callable[[Alignment, float], Alignment], step: float
    ) -> Alignment:
        """Step in each direction for as long as the sum of frame scores improves."""
        for signed_step in (step, -step):
            neighbor = apply_step(alignment, signed_step)
            while self.sum_frame_scores(neighbor) > self.sum_frame_scores(alignment):
                alignment = neighbor
                neighbor = apply_step(alignment, signed_step)
        return alignment

    def _step_pitch(self, alignment: Alignment, step: float) -> Alignment:
        return alignment._replace(pitch=self._clip_warp(alignment.pitch + step))

    def _step_speed(self, alignment: Alignment, step: float) -> Alignment:
        return alignment.change_warp(self._clip_warp(alignment.speed + step), alignment.pitch, self._center_frame)

    def _clip_warp(self, factor: float) -> float:
        max_warp = self._parameters.max_warp
        return round(max(1 - max_warp, min(1 + max_warp, factor)), WARP_DECIMALS)


def _get_warp_complexity(alignment: Alignment) -> int:
    """Rank a warp by rarity: none (0), resampling as by a turntable (1), speed or pitch alone (2), or both (3)."""
    if alignment.speed == alignment.pitch:
        return 0 if alignment.speed == 1 else 1
    return 2 if 1 in (alignment.speed, alignment.pitch) else 3

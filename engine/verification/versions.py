"""Versions: tracks that share passages but differ elsewhere, such as an album version, its edit and its instrumental.

Their match scores are nearly equal, and differ more by the phase of their STFT frames than by their content. So two
hypotheses are compared only by their exclusive peaks, and only where they have enough of those to differ audibly.
The same test tells a passage of one track from its repetition.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import FRAMES_PER_GROUP, PEAKS_PER_GROUP
from earmark.dsp.fingerprint.comparison import convert_to_query_peaks, select_exclusive_peaks
from earmark.dsp.fingerprint.peaks import get_group_levels
from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.frame_scores import compute_frame_scores
from earmark.dsp.types import FrameScores, Peaks
from earmark.engine.parameters import VersionParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.candidate import Warp
from earmark.engine.retrieval.hash_search import HashQuery
from earmark.engine.verification.scorer import ScoredCandidate


class Alternative(NamedTuple):
    """Another hypothesis for a match. It runs in parallel with the match's alignment."""

    track_key: int
    offset_frames: int  # its reference frame minus that of the match


class ReferenceComparison:
    """Where and how the reference of an alternative differs from that of a match.

    Args:
        start_group: The first frame group of `peaks` to compare. The comparison covers `horizon_groups` from there.

    Attributes:
        has_difference: Whether the references differ at all. Copies of one recording do not.
    """

    def __init__(
        self, peaks: Peaks, other_peaks: Peaks, offset_frames: int, start_group: int, parameters: VersionParameters
    ) -> None:
        self._start_frame = start_group * FRAMES_PER_GROUP
        offset_groups, self._residual_offset_frames = divmod(offset_frames, FRAMES_PER_GROUP)
        remaining_group_count = max(len(peaks), len(other_peaks) - offset_groups) - start_group
        group_count = max(1, min(parameters.horizon_groups, remaining_group_count))
        own = _extract_groups(peaks, start_group, group_count)
        other = _extract_groups(other_peaks, start_group + offset_groups, group_count)
        options = {"rank_count": parameters.strong_peak_count, "tolerance_frames": parameters.tolerance_frames}
        self._own_peaks = select_exclusive_peaks(own, other, self._residual_offset_frames, **options)
        self._other_peaks = select_exclusive_peaks(other, own, -self._residual_offset_frames, **options)

        exclusive_counts = [_count_group_peaks(exclusive) for exclusive in (self._own_peaks, self._other_peaks)]
        levels = np.array([get_group_levels(own), get_group_levels(other)])
        relative_levels = levels - levels.max(axis=1, keepdims=True)  # the two may differ in gain
        is_audible = (relative_levels > -parameters.audible_range).any(axis=0)
        self._exclusive_ratios = is_audible * np.array(exclusive_counts) / parameters.strong_peak_count
        smoothed_ratios = _smooth_ratios(self._exclusive_ratios.mean(axis=0), parameters.smoothing_groups)
        self._is_different = smoothed_ratios > parameters.min_exclusive_ratio
        strong_counts = [_count_group_peaks(excerpt[:, : parameters.strong_peak_count]) for excerpt in (own, other)]
        self._shared_ratios = (np.array(strong_counts) - exclusive_counts).max(axis=0) / parameters.strong_peak_count
        self._parameters = parameters
        self.has_difference = bool(self._is_different.any())

    def shares_first_groups(self, group_count: int) -> bool:
        """Return whether one reference contains most strong peaks of the other in the first `group_count` groups."""
        ratios = self._exclusive_ratios[:, :group_count].mean(axis=1)
        return bool(ratios.min() < self._parameters.max_shared_exclusive_ratio)

    def list_shared_groups(self) -> NDArray[np.intp]:
        """Return the frame groups of `peaks` in which one reference contains most strong peaks of the other."""
        params = self._parameters
        is_shared = _smooth_ratios(self._shared_ratios, params.smoothing_groups) > params.min_shared_ratio
        return np.flatnonzero(is_shared) + self._start_frame // FRAMES_PER_GROUP

    def measure_local_excess(self) -> float:
        """Return by how much the smoothed ratio of exclusive peaks exceeds its lower quartile anywhere."""
        return max(
            float(_smooth_ratios(ratios, self._parameters.smoothing_groups).max() - np.quantile(ratios, 0.25))
            for ratios in self._exclusive_ratios
        )

    def differs_at(self, reference_frame: float) -> bool:
        group = int(reference_frame - self._start_frame) // FRAMES_PER_GROUP
        return 0 <= group < len(self._is_different) and bool(self._is_different[group])

    def compute_advantages(self, likelihood: LikelihoodMap, start_frame: int, alignment: Alignment) -> FrameScores:
        """Return the evidence for the alternative over the match in each frame, which is 0 where they do not differ."""
        own_alignment = alignment.shift_offset(-self._start_frame)
        other_alignment = own_alignment.shift_offset(self._residual_offset_frames)
        own_scores = compute_frame_scores(likelihood, start_frame, self._own_peaks, own_alignment)
        other_scores = compute_frame_scores(likelihood, start_frame, self._other_peaks, other_alignment)
        frames = range(start_frame, likelihood.end_frame)
        is_different = np.array([self.differs_at(alignment.get_reference_frame(frame)) for frame in frames], bool)
        return np.where(is_different, other_scores - own_scores, np.float32(0))


def apply_alternative(match: ScoredCandidate, alternative: Alternative) -> ScoredCandidate:
    return match._replace(
        track_key=alternative.track_key, alignment=match.alignment.shift_offset(alternative.offset_frames)
    )


def compare_alternatives(
    index: FingerprintIndex,
    match: ScoredCandidate,
    end_frame: int,
    repetitions: list[Alignment],
    parameters: VersionParameters,
) -> dict[Alternative, ReferenceComparison]:
    """Find the hypotheses that fit the matched frames up to `end_frame` as well as `match`, but differ from it.

    Args:
        repetitions: Other alignments in the matched track that fit those frames.
    """
    peaks = index.get_peaks(match.track_key)
    start_group = max(0, int(match.alignment.get_reference_frame(match.start_frame)) // FRAMES_PER_GROUP)
    end_group = int(match.alignment.get_reference_frame(end_frame)) // FRAMES_PER_GROUP
    matched_group_count = max(1, min(end_group - start_group, parameters.query_groups))

    def compare_reference(alternative: Alternative) -> ReferenceComparison:
        other_peaks = index.get_peaks(alternative.track_key)
        return ReferenceComparison(peaks, other_peaks, alternative.offset_frames, start_group, parameters)

    comparisons = {}
    for version in search_versions(index, match.track_key, start_group, parameters):
        comparison = compare_reference(version)
        if comparison.has_difference and comparison.shares_first_groups(matched_group_count):
            comparisons[version] = comparison
    for alignment in repetitions[: parameters.max_repetition_count]:
        repetition = Alternative(match.track_key, round(alignment.offset_frames - match.alignment.offset_frames))
        comparisons[repetition] = compare_reference(repetition)
    return comparisons


def search_versions(
    index: FingerprintIndex, track_key: int, start_group: int, parameters: VersionParameters
) -> list[Alternative]:
    """Query the index with a passage's stored peaks, which, unlike the room's audio, are free of noise."""
    passage = index.get_peaks(track_key)[start_group : start_group + parameters.query_groups]
    query = HashQuery(convert_to_query_peaks(passage), start_group * FRAMES_PER_GROUP, Warp(), parameters.query_depth)
    candidates = query.find_candidates(index.segments, parameters.query_candidate_count).candidates
    offsets_by_key: dict[int, int] = {}
    for candidate in candidates:
        is_strong = candidate.vote_count >= parameters.min_vote_ratio * candidates[0].vote_count
        if is_strong and candidate.track_key != track_key:
            offsets_by_key.setdefault(candidate.track_key, round(candidate.alignment.offset_frames))
    versions = [
        Alternative(key, offset_frames)
        for key, offset_frames in offsets_by_key.items()
        if (track := index.get_track(key)) and track.kind == "music"
    ]
    return versions[: parameters.max_version_count]


def _extract_groups(peaks: Peaks, start_group: int, group_count: int) -> Peaks:
    """Return `group_count` groups from `start_group`. Those outside the track are empty."""
    groups = np.arange(start_group, start_group + group_count)
    is_inside = (groups >= 0) & (groups < len(peaks))
    excerpt = np.zeros((group_count, peaks.shape[1]), peaks.dtype)
    excerpt[is_inside] = peaks[groups[is_inside]]
    return excerpt


def _smooth_ratios(ratios: NDArray[np.float64], group_count: int) -> NDArray[np.float64]:
    """Return the centered moving average over `group_count` groups."""
    return np.convolve(ratios, np.full(group_count, 1 / group_count))[group_count // 2 :][: len(ratios)]


def _count_group_peaks(peaks: Peaks) -> NDArray[np.intp]:
    return np.asarray(np.count_nonzero(peaks[:, :PEAKS_PER_GROUP], axis=1))

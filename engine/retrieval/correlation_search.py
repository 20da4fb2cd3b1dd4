"""Candidates from cross-correlating the likelihood map with whole tracks, for music too faint for hashes."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from earmark.dsp.constants import FRAMES_PER_GROUP, PEAKS_PER_GROUP
from earmark.dsp.likelihood.buffer import CLEAR_MUSICNESS, LikelihoodMap
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.cross_correlation import PEAKS_PER_PASS, QueryTemplateBuilder, correlate_peaks, find_maximum
from earmark.dsp.types import Peaks
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.candidate import Candidate, StageResult, Warp
from earmark.engine.retrieval.warp_grid import BLURRED_PITCH_STEP

# Enough for clear music. With fewer, the search misses more than it gains by reaching more tracks.
MIN_PEAKS_PER_GROUP = 2 * PEAKS_PER_PASS
MAX_CANDIDATE_COUNT = 8
NO_WARP = (Warp(),)

# Work units, as in `budget`.
TEMPLATE_WORK = 300_000
PEAK_WORK = 3


class CorrelationSearch:
    """Covers the likely tracks in every call, and the rest of the index round-robin."""

    def __init__(self, index: FingerprintIndex) -> None:
        self._index = index
        self._cursor = 0

    def search_index(
        self,
        likelihood: LikelihoodMap,
        start_frame: int,
        work_limit: float,
        likely_keys: Sequence[int] = (),
        warps: Sequence[Warp] = NO_WARP,
    ) -> StageResult:
        """Correlate as many tracks as `work_limit` allows, with fewer peaks if the index is too large for it."""
        max_peak_count = int(work_limit / len(warps) / PEAK_WORK)
        group_count = max(1, self._index.frame_count // FRAMES_PER_GROUP)
        affordable_per_group = max_peak_count // group_count // PEAKS_PER_PASS * PEAKS_PER_PASS
        useful_per_group = MIN_PEAKS_PER_GROUP if likelihood.musicness > CLEAR_MUSICNESS else PEAKS_PER_GROUP
        peaks_per_group = max(MIN_PEAKS_PER_GROUP, min(useful_per_group, affordable_per_group))
        track_keys = self._select_tracks(likely_keys, max_peak_count // peaks_per_group)
        candidates = correlate_tracks(self._index, likelihood, start_frame, track_keys, warps, peaks_per_group)
        work_per_warp = TEMPLATE_WORK + PEAK_WORK * min(max_peak_count, group_count * peaks_per_group)
        return StageResult(candidates, len(warps) * work_per_warp)

    def _select_tracks(self, likely_keys: Sequence[int], remaining_group_count: int) -> Iterator[int]:
        for track_key in chain(likely_keys, self._cycle_tracks()):
            yield track_key
            remaining_group_count -= len(self._index.get_peaks(track_key))
            if remaining_group_count <= 0:
                return

    def _cycle_tracks(self) -> Iterator[int]:
        track_keys = self._index.track_keys
        for _ in track_keys:
            self._cursor = (self._cursor + 1) % len(track_keys)
            yield track_keys[self._cursor]


def correlate_tracks(
    index: FingerprintIndex,
    likelihood: LikelihoodMap,
    start_frame: int,
    track_keys: Iterable[int],
    warps: Sequence[Warp] = NO_WARP,
    peaks_per_group: int = PEAKS_PER_GROUP,
) -> list[Candidate]:
    """Return the best alignments, at most one per track and warp. Several warps are blurred to cover their grid."""
    peaks_by_key = {track_key: peaks for track_key in track_keys if len(peaks := index.get_peaks(track_key))}
    pitch_tolerance = BLURRED_PITCH_STEP / 2 if len(warps) > 1 else 0.0
    builder = QueryTemplateBuilder(likelihood.get_llrs(start_frame), peaks_per_group, pitch_tolerance)
    maxima = []
    for warp in warps:
        template = builder.build_template(warp.speed, warp.pitch)
        for track_key, peaks in peaks_by_key.items():
            score, reference_frame = find_maximum(correlate_peaks(template, peaks, peaks_per_group))
            maxima.append((score / warp.speed, track_key, reference_frame, warp))
    best_maxima = heapq.nlargest(MAX_CANDIDATE_COUNT, maxima, key=lambda maximum: maximum[0])
    return [Candidate(key, _align_last_frame(likelihood, frame, warp)) for _, key, frame, warp in best_maxima]


def find_track_alignments(peaks: Peaks, likelihood: LikelihoodMap, start_frame: int, warp: Warp) -> list[Alignment]:
    """Return the highest correlation maxima within one track, which are its repetitions of the query."""
    builder = QueryTemplateBuilder(likelihood.get_llrs(start_frame), PEAKS_PER_GROUP)
    scores = correlate_peaks(builder.build_template(warp.speed, warp.pitch), peaks, PEAKS_PER_GROUP)
    alignments = []
    for _ in range(MAX_CANDIDATE_COUNT):
        _, reference_frame = find_maximum(scores)
        scores[max(0, reference_frame - FRAMES_PER_GROUP) : reference_frame + FRAMES_PER_GROUP] = scores.min()
        alignments.append(_align_last_frame(likelihood, reference_frame, warp))
    return alignments


def _align_last_frame(likelihood: LikelihoodMap, reference_frame: int, warp: Warp) -> Alignment:
    return Alignment(reference_frame - warp.speed * (likelihood.end_frame - 1), *warp)

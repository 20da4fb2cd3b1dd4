"""Candidates from peak-pair hashes, which vote in a histogram of time offsets (Wang 2003)."""

import heapq
import math
from bisect import bisect
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import FRAMES_PER_BLOCK
from earmark.dsp.fingerprint.hash_table import MAX_SEGMENT_FRAMES, HashSegment, Offsets, look_up_offsets
from earmark.dsp.fingerprint.offset_histogram import find_offset_peaks
from earmark.dsp.fingerprint.pair_hashes import MAX_PAIR_GAP_FRAMES, compute_query_hashes
from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.frame_scores import compute_frame_scores
from earmark.dsp.spectral.filterbank import get_shifted_bands
from earmark.dsp.types import QueryPeaks
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.candidate import Candidate, StageResult, Warp

MAX_POSTINGS_PER_HASH = 100  # in one segment; a more common hash carries too little information
MAX_SEGMENT_SHARE = 6  # times its even share of the histogram peaks, that one segment may supply
MAX_CANDIDATE_COUNT = 6  # passed on to verification

# Work units, as in `budget`.
LOOKUP_WORK = 60
VOTE_WORK = 8
MIN_QUERY_WORK = 50e3  # a query without hashes or postings must still drain the budget


class HashQuery:
    """The hashes of a query at one warp.

    Args:
        query_peaks: `(blocks, QUERY_PEAKS_PER_BLOCK)`, beginning at the query frame `start_frame`.
        depth: How many peaks of each frame block are paired.
    """

    def __init__(self, query_peaks: QueryPeaks, start_frame: int, warp: Warp, depth: int) -> None:
        self._warp = warp
        self._hashes, frames = compute_query_hashes(query_peaks, depth, warp.speed, get_shifted_bands(1 / warp.pitch))
        self._warped_frames = np.rint((frames + np.float64(start_frame)) * warp.speed).astype(np.int64)
        # A track may begin within the query, so an offset is attributed to the track that lies at the query's end.
        end_frame = start_frame + len(query_peaks) * FRAMES_PER_BLOCK
        self._anchor_frame = round((end_frame - MAX_PAIR_GAP_FRAMES) * warp.speed)

    def find_candidates(self, segments: Sequence[HashSegment], max_count: int) -> StageResult:
        """Return the `max_count` offsets with the most votes."""
        if not segments:
            return StageResult([], 0)
        count_per_segment = min(max_count, MAX_SEGMENT_SHARE * math.ceil(max_count / len(segments)))
        histogram_peaks = []
        work = 0
        for segment in segments:
            votes = self._look_up_votes(segment)
            histogram_peaks.append(find_offset_peaks(votes, count_per_segment))
            work += LOOKUP_WORK * len(self._hashes) + VOTE_WORK * len(votes)
        vote_counts, offsets = map(np.concatenate, zip(*histogram_peaks, strict=True))
        best_indices = np.argsort(-vote_counts, kind="stable")[: min(max_count, np.count_nonzero(vote_counts))]
        candidates = [
            self._resolve_offset(segments[index // count_per_segment], int(offsets[index]), int(vote_counts[index]))
            for index in best_indices.tolist()
        ]
        return StageResult(candidates, work)

    def list_track_votes(self, segments: Sequence[HashSegment], track_key: int) -> NDArray[np.float64]:
        """Return the `Alignment.offset_frames` of every vote for one track."""
        votes = (
            self._resolve_offset(segment, offset, vote_count=1)
            for segment in segments
            if track_key in segment.track_keys
            for offset in self._look_up_votes(segment).tolist()
        )
        return np.array([vote.alignment.offset_frames for vote in votes if vote.track_key == track_key])

    def _look_up_votes(self, segment: HashSegment) -> Offsets:
        return look_up_offsets(segment.table, self._hashes, self._warped_frames, MAX_POSTINGS_PER_HASH)

    def _resolve_offset(self, segment: HashSegment, offset: int, vote_count: int) -> Candidate:
        """Convert an offset on the segment's timeline, modulo `MAX_SEGMENT_FRAMES`, to a track and an alignment."""
        segment_frame = (offset + self._anchor_frame + MAX_PAIR_GAP_FRAMES) % MAX_SEGMENT_FRAMES - MAX_PAIR_GAP_FRAMES
        track_index = max(0, bisect(segment.start_frames, segment_frame) - 1)
        offset_frames = float(segment_frame - segment.start_frames[track_index] - self._anchor_frame)
        return Candidate(segment.track_keys[track_index], Alignment(offset_frames, *self._warp), vote_count)


class HashSearch:
    """Hash queries on the whole frame blocks of `likelihood` from `start_frame` on."""

    def __init__(self, index: FingerprintIndex, likelihood: LikelihoodMap, start_frame: int) -> None:
        self._index = index
        self._likelihood = likelihood
        self._start_frame = start_frame + (likelihood.end_frame - start_frame) % FRAMES_PER_BLOCK

    @cached_property
    def _query_peaks(self) -> QueryPeaks:
        return self._likelihood.get_query_peaks(self._start_frame)

    def search_warps(
        self, warps: Iterable[Warp], work_limit: float, depth: int, offsets_per_segment: int
    ) -> StageResult:
        """Run one query per warp until `work_limit` is spent, and rank the results by their frame scores."""
        segments = self._index.segments
        candidates = []
        work = 0.0
        for warp in warps:
            query = HashQuery(self._query_peaks, self._start_frame, warp, depth)
            result = query.find_candidates(segments, offsets_per_segment * len(segments))
            candidates += result.candidates
            work += max(result.work, MIN_QUERY_WORK)
            if work >= work_limit:
                break
        return StageResult(heapq.nlargest(MAX_CANDIDATE_COUNT, candidates, key=self._sum_frame_scores), work)

    def _sum_frame_scores(self, candidate: Candidate) -> float:
        peaks = self._index.get_peaks(candidate.track_key)
        return float(compute_frame_scores(self._likelihood, self._start_frame, peaks, candidate.alignment).sum())

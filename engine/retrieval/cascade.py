"""The retrieval cascades: the stages of a clip, a live and a remote search, each from the cheapest to the costliest.

A cascade is a generator of candidate lists. The caller verifies each list, and stops iterating once it is satisfied.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

from earmark.dsp.constants import HOP_S, QUERY_PEAKS_PER_BLOCK
from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.engine.parameters import RetrievalParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval import warp_grid
from earmark.engine.retrieval.budget import SearchBudget, TokenBucket
from earmark.engine.retrieval.candidate import Candidate, StageResult, Warp
from earmark.engine.retrieval.correlation_search import NO_WARP, CorrelationSearch
from earmark.engine.retrieval.hash_search import HashSearch

Cascade = Iterator[list[Candidate]]


def run_clip_cascade(index: FingerprintIndex, likelihood: LikelihoodMap, parameters: RetrievalParameters) -> Cascade:
    """Search for a whole clip, whose first frame is 0."""
    hashes = HashSearch(index, likelihood, start_frame=0)
    work_limit = parameters.clip_stage_work
    for depth in (parameters.shallow_depth, parameters.deep_depth, QUERY_PEAKS_PER_BLOCK):
        yield hashes.search_warps(NO_WARP, work_limit, depth, parameters.clip_offsets_per_segment).candidates
    yield hashes.search_warps(
        warp_grid.SMALL_RESAMPLING_WARPS, work_limit, parameters.deep_depth, parameters.resampled_offsets_per_segment
    ).candidates
    yield CorrelationSearch(index).search_index(likelihood, 0, work_limit).candidates
    warped_candidates = hashes.search_warps(
        warp_grid.WIDE_WARPS,
        parameters.clip_wide_warp_work,
        _select_warp_depth(index, parameters),
        parameters.wide_offsets_per_segment,
    ).candidates
    yield warped_candidates
    start_frame = max(0, likelihood.end_frame - parameters.blurred_correlation_frames)
    likely_keys = [candidate.track_key for candidate in warped_candidates]
    blurred_result = CorrelationSearch(index).search_index(
        likelihood, start_frame, parameters.clip_blurred_work, likely_keys, warp_grid.BLURRED_WARPS
    )
    yield blurred_result.candidates


def run_remote_cascade(
    index: FingerprintIndex,
    correlation: CorrelationSearch,
    likelihood: LikelihoodMap,
    expected_warp: Warp,
    sequence_number: int,
    parameters: RetrievalParameters,
) -> Cascade:
    """Search for a room's query on a shard. Only `correlation` keeps state, and none about the room."""
    hashes = HashSearch(index, likelihood, start_frame=0)
    yield _search_expected_warps(hashes, expected_warp, parameters.deep_depth, parameters).candidates
    yield correlation.search_index(likelihood, 0, parameters.shard_correlation_work).candidates
    warps = warp_grid.select_remote_warps(sequence_number)
    yield hashes.search_warps(warps, parameters.shard_warp_work, parameters.shallow_depth, 1).candidates


class LiveCascade:
    """The budgeted search of one stream. It covers a large index and the warp grid over successive searches."""

    def __init__(self, index: FingerprintIndex, parameters: RetrievalParameters) -> None:
        self._parameters = parameters
        self._buckets = [
            TokenBucket(rate, capacity_s=parameters.bucket_capacity_s, burst_factor=parameters.burst_factor)
            for rate in SearchBudget()
        ]
        self._credited_frame = 0
        self._depths = cycle([parameters.shallow_depth, parameters.shallow_depth, parameters.deep_depth])
        self._warps = warp_grid.generate_live_warps(parameters.wide_warps_per_cycle)
        self.set_index(index)

    def set_index(self, index: FingerprintIndex) -> None:
        self._index = index
        self._correlation = CorrelationSearch(index)

    def run_stages(
        self,
        likelihood: LikelihoodMap,
        start_frame: int,
        budget: SearchBudget,
        *,
        expected_warp: Warp,
        likely_keys: Sequence[int],
        include_warps: bool,
    ) -> Cascade:
        """Search for the frames from `start_frame` on, with each stage whose token bucket is not empty."""
        params = self._parameters
        end_frame = likelihood.end_frame
        for bucket, rate in zip(self._buckets, budget, strict=True):
            bucket.add_tokens(rate, (end_frame - self._credited_frame) * HOP_S)
        self._credited_frame = end_frame

        hashes = HashSearch(self._index, likelihood, start_frame)
        correlation_start = max(start_frame, end_frame - params.correlation_frames)
        stages: list[Callable[[float], StageResult]] = [
            lambda _: _search_expected_warps(hashes, expected_warp, next(self._depths), params),
            lambda work_limit: self._correlation.search_index(likelihood, correlation_start, work_limit, likely_keys),
        ]
        if include_warps and end_frame - start_frame >= params.warp_delay_frames:
            depth = _select_warp_depth(self._index, params)
            stages.append(lambda work_limit: hashes.search_warps(self._warps, work_limit, depth, 1))

        for run_stage, bucket in zip(stages, self._buckets, strict=False):
            if bucket.work_limit > 0:
                result = run_stage(bucket.work_limit)
                bucket.spend_tokens(result.work)
                yield result.candidates[: params.live_candidate_count]


def _search_expected_warps(
    hashes: HashSearch, expected_warp: Warp, depth: int, parameters: RetrievalParameters
) -> StageResult:
    warps = dict.fromkeys([expected_warp, Warp()])
    return hashes.search_warps(warps, math.inf, depth, parameters.live_offsets_per_segment)


def _select_warp_depth(index: FingerprintIndex, parameters: RetrievalParameters) -> int:
    is_small_index = len(index.segments) <= parameters.max_deep_warp_segments
    return parameters.deep_depth if is_small_index else parameters.shallow_depth

"""The values that a room exchanges with shards, and the verification of their candidates.

A shard sees only the positions of the query peaks, so the room scores each candidate on its own likelihood map.
"""

from collections.abc import Sequence
from typing import NamedTuple

from earmark.dsp.constants import FRAMES_PER_BLOCK, FRAMES_PER_GROUP
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.types import Peaks, QueryPeaks
from earmark.engine.parameters import EngineParameters
from earmark.engine.retrieval.candidate import Candidate, Warp
from earmark.engine.verification.scorer import CandidateScorer, QueryWindow

MAX_QUERY_BLOCKS = 16  # 4 s


class RemoteQuery(NamedTuple):
    stream_id: str
    start_frame: int  # of `query_peaks`
    query_peaks: QueryPeaks
    expected_warp: Warp
    sequence_number: int


class RemoteCandidate(NamedTuple):
    """A shard's candidate, with the excerpt of its track that verification needs."""

    query: RemoteQuery
    shard: str
    track_key: int  # in the shard's index
    version: str
    start_group: int  # of the excerpt, in the track
    peaks: Peaks  # the excerpt
    alignment: Alignment  # of the excerpt, with the query's first frame as frame 0


class VerifiedRemoteCandidate(NamedTuple):
    score: float
    source: RemoteCandidate
    alignment: Alignment  # of the whole track, in the pipeline's frames


def create_remote_query(stream_id: str, window: QueryWindow, expected_warp: Warp, sequence_number: int) -> RemoteQuery:
    """Return a query for the latest whole frame blocks of `window`."""
    end_frame = window.likelihood.end_frame
    block_count = min(MAX_QUERY_BLOCKS, (end_frame - window.start_frame) // FRAMES_PER_BLOCK)
    start_frame = end_frame - block_count * FRAMES_PER_BLOCK
    query_peaks = window.likelihood.get_query_peaks(start_frame)
    return RemoteQuery(stream_id, start_frame, query_peaks, expected_warp, sequence_number)


def rank_remote_candidates(
    candidates: Sequence[RemoteCandidate], window: QueryWindow, parameters: EngineParameters
) -> list[VerifiedRemoteCandidate]:
    """Score the excerpts of `candidates` on `window`. Return them all, the highest score first."""
    scorer = CandidateScorer(lambda index: candidates[index].peaks, window, parameters)
    ranked = scorer.rank_candidates(
        Candidate(index, remote.alignment.shift_offset(-remote.alignment.speed * remote.query.start_frame))
        for index, remote in enumerate(candidates)
    )
    verified = []
    for scored in ranked:
        source = candidates[scored.track_key]
        alignment = scored.alignment.shift_offset(source.start_group * FRAMES_PER_GROUP)
        verified.append(VerifiedRemoteCandidate(scored.score, source, alignment))
    return verified

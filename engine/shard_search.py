"""A shard's search for a room's query. It ranks candidates, and leaves the decision to the room."""

from itertools import chain, islice

from earmark.dsp.likelihood.sparse_map import SparseLikelihoodMap
from earmark.dsp.types import QueryPeaks
from earmark.engine.parameters import DEFAULT_PARAMETERS, EngineParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.candidate import Warp
from earmark.engine.retrieval.cascade import run_remote_cascade
from earmark.engine.retrieval.correlation_search import CorrelationSearch
from earmark.engine.verification.scorer import CandidateScorer, QueryWindow, ScoredCandidate


class ShardSearch:
    """Keeps no state about a room, so that any replica can answer any query."""

    def __init__(self, index: FingerprintIndex, parameters: EngineParameters = DEFAULT_PARAMETERS) -> None:
        self._index = index
        self._parameters = parameters
        self._correlation = CorrelationSearch(index)

    def find_candidates(
        self, query_peaks: QueryPeaks, expected_warp: Warp, sequence_number: int, *, hashes_only: bool
    ) -> list[ScoredCandidate]:
        """Return candidates by descending score. A track may occur several times.

        Args:
            query_peaks: `(blocks, QUERY_PEAKS_PER_BLOCK)`. Alignments refer to its first frame as frame 0.
            sequence_number: The room's query counter, which selects the warps to try.
            hashes_only: Run only the first retrieval stage, because the shard is overloaded.
        """
        likelihood = SparseLikelihoodMap(query_peaks)
        cascade = run_remote_cascade(
            self._index, self._correlation, likelihood, expected_warp, sequence_number, self._parameters.retrieval
        )
        candidates = chain.from_iterable(islice(cascade, 1 if hashes_only else None))
        scorer = CandidateScorer(self._index.get_peaks, QueryWindow(likelihood, 0, "latest"), self._parameters)
        scored = [scorer.score_candidate(candidate.track_key, candidate.alignment) for candidate in candidates]
        return sorted(scored, key=lambda candidate: (-candidate.score, candidate.track_key))

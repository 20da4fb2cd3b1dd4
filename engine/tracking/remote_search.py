"""A room's side of the search through shards: when to query, and which tracks to fetch."""

from collections import deque
from collections.abc import Sequence

from earmark.engine.decision import DecisionPolicy
from earmark.engine.parameters import EngineParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.candidate import Candidate
from earmark.engine.tracking.recognizer import OpenSearch
from earmark.engine.verification.remote_candidates import (
    RemoteCandidate,
    RemoteQuery,
    VerifiedRemoteCandidate,
    create_remote_query,
    rank_remote_candidates,
)


class RemoteSearch:
    """A remote candidate is never accepted from its excerpt. It becomes a local one when its track has arrived."""

    def __init__(self, parameters: EngineParameters) -> None:
        self._parameters = parameters
        self._pending: deque[VerifiedRemoteCandidate] = deque(maxlen=parameters.remote.max_pending_count)
        self._sequence_number = 0
        self._next_query_s = 0.0

    def create_query(self, searches: Sequence[OpenSearch], time_s: float) -> RemoteQuery | None:
        """Return a query if one is due. The searching streams take turns."""
        if not searches or time_s < self._next_query_s:
            return None
        search = searches[self._sequence_number % len(searches)]
        query = create_remote_query(search.stream_id, search.window, search.expected_warp, self._sequence_number)
        self._sequence_number += 1
        self._next_query_s = time_s + self._parameters.remote.query_interval_s
        return query

    def verify_candidates(
        self,
        candidates: Sequence[RemoteCandidate],
        searches: Sequence[OpenSearch],
        index: FingerprintIndex,
        remote_frame_count: int,
    ) -> list[RemoteCandidate]:
        """Keep the best candidates of each search, and return those whose tracks must be fetched."""
        params = self._parameters
        policy = DecisionPolicy(remote_frame_count, params.decision)
        fetch_requests = []
        for search in searches:
            own_candidates = [candidate for candidate in candidates if candidate.query.stream_id == search.stream_id]
            ranked = rank_remote_candidates(own_candidates, search.window, params)
            for verified in ranked[: params.remote.max_fetch_count]:
                if _find_local_key(verified, index) is not None:
                    self._pending.append(verified)
                elif policy.decide_fetch(verified.score, ranked[0].score).accepted:
                    self._pending.append(verified)
                    fetch_requests.append(verified.source)
        return fetch_requests

    def take_local_candidates(self, index: FingerprintIndex) -> dict[str, list[Candidate]]:
        """Remove and return, by stream id, the pending candidates whose tracks are now in `index`."""
        candidates: dict[str, list[Candidate]] = {}
        for _ in range(len(self._pending)):
            verified = self._pending.popleft()
            track_key = _find_local_key(verified, index)
            if track_key is None:
                self._pending.append(verified)
            else:
                stream_id = verified.source.query.stream_id
                candidates.setdefault(stream_id, []).append(Candidate(track_key, verified.alignment))
        return candidates


def _find_local_key(verified: VerifiedRemoteCandidate, index: FingerprintIndex) -> int | None:
    return index.find_track_version(verified.source.track_key, verified.source.version)

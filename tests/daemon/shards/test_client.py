"""The client's encoding of queries. test_distributed_search.py covers the client on a broker."""

import numpy as np
import pytest

from earmark.daemon.shards.client import build_search_request
from earmark.dsp.constants import QUERY_PEAKS_PER_BLOCK
from earmark.engine.retrieval.candidate import Warp
from earmark.engine.verification.remote_candidates import RemoteQuery

QUERY = RemoteQuery(
    stream_id="microphone",
    start_frame=400,
    query_peaks=np.arange(2 * QUERY_PEAKS_PER_BLOCK, dtype=np.int32).reshape(2, -1),
    expected_warp=Warp(speed=1.01, pitch=0.99),
    sequence_number=7,
)


def test_search_request_carries_query():
    request = build_search_request(QUERY, shard_count=1, can_wait=True)

    np.testing.assert_array_equal(request.query_peaks, QUERY.query_peaks)
    assert Warp(request.expected_speed, request.expected_pitch) == QUERY.expected_warp
    assert (request.sequence_number, request.can_wait) == (7, True)


@pytest.mark.parametrize(("shard_count", "expected_count"), [(0, 4), (1, 4), (6, 4), (8, 3), (24, 1), (100, 1)])
def test_search_request_divides_candidates_among_shards(shard_count, expected_count):
    assert build_search_request(QUERY, shard_count, can_wait=False).max_candidate_count == expected_count

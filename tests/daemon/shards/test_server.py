"""The server's request queue. test_distributed_search.py covers the server on a broker."""

from earmark.daemon.shards.protocol import QUERY_BYTES_PER_BLOCK, FetchRequest, SearchRequest
from earmark.daemon.shards.server import QueuedRequest, RequestQueue

SEARCH = SearchRequest(bytes(QUERY_BYTES_PER_BLOCK))
FETCH = FetchRequest(1, "0" * 16)


async def test_search_replaces_same_rooms_queued_search_in_place():
    queue = RequestQueue()
    queue.put_request(QueuedRequest(SEARCH, "kitchen", b"1", arrival_time_s=1))
    queue.put_request(QueuedRequest(SEARCH, "hall", b"2", arrival_time_s=2))
    queue.put_request(QueuedRequest(SEARCH, "kitchen", b"3", arrival_time_s=3))

    assert await queue.take_request() == QueuedRequest(SEARCH, "kitchen", b"3", arrival_time_s=1)
    assert await queue.take_request() == QueuedRequest(SEARCH, "hall", b"2", arrival_time_s=2)


async def test_fetches_of_one_room_are_all_queued():
    queue = RequestQueue()
    expected_requests = [QueuedRequest(FETCH, "kitchen", correlation_id, 0) for correlation_id in (b"1", b"2")]
    for request in expected_requests:
        queue.put_request(request)

    assert [await queue.take_request(), await queue.take_request()] == expected_requests


async def test_full_queue_drops_new_request():
    queue = RequestQueue(max_request_count=1)
    queue.put_request(QueuedRequest(FETCH, "kitchen", b"1", 0))
    queue.put_request(QueuedRequest(FETCH, "kitchen", b"2", 0))
    assert (await queue.take_request()).correlation_id == b"1"

    queue.put_request(QueuedRequest(FETCH, "kitchen", b"3", 0))

    assert (await queue.take_request()).correlation_id == b"3"

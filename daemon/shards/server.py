"""The service of `earmark serve`: it publishes one shard's status, and answers the rooms' requests."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import aiomqtt

from earmark.daemon.outputs.mqtt.connection import Broker, is_task_cancelling
from earmark.daemon.runtime.clock import get_monotonic_time
from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.shards.protocol import (
    MAX_REQUEST_BYTES,
    OFFLINE_STATUS_PAYLOAD,
    RESPONSE_TOPIC_PREFIX,
    SEARCH_TOPIC,
    SHARD_TOPIC_PREFIX,
    STATUS_TOPIC_PREFIX,
    Request,
    Response,
    SearchRequest,
    ShardStatus,
    decode_request,
    decode_status,
    encode_message,
    encode_status,
)
from earmark.daemon.shards.request_handler import RequestHandler
from earmark.daemon.shards.transport import (
    MalformedMessageFilter,
    create_connection,
    get_correlation_id,
    get_response_topic,
    split_response,
)
from earmark.daemon.state.health import HealthMonitor
from earmark.index.library import Library

STATUS_POLL_INTERVAL_S = 1.0  # between checks of the library's revision
OVERLOAD_DELAY_S = 0.25  # a search that has been queued for longer gets only the hash lookup at the expected warp
MAX_QUEUED_REQUEST_COUNT = 1000
MAX_CORRELATION_ID_BYTES = 32
# Without this restriction, a request could make the shard publish to any topic.
RESPONSE_TOPIC_PATTERN = re.compile(rf"{RESPONSE_TOPIC_PREFIX}[^/+#]+")


class QueuedRequest(NamedTuple):
    request: Request
    response_topic: str
    correlation_id: bytes
    arrival_time_s: float  # monotonic


class RequestQueue:
    """A bounded FIFO queue with at most one search for each room, so that an overloaded shard builds no backlog."""

    def __init__(self, max_request_count: int = MAX_QUEUED_REQUEST_COUNT) -> None:
        self._max_request_count = max_request_count
        self._requests: dict[tuple[str, bytes], QueuedRequest] = {}  # in order of arrival
        self._request_added = asyncio.Event()

    def put_request(self, queued: QueuedRequest) -> None:
        """Append `queued`, or drop it if the queue is full.

        A search replaces its room's previous one, and inherits that one's position and arrival time.
        """
        key = (queued.response_topic, b"" if isinstance(queued.request, SearchRequest) else queued.correlation_id)
        if previous := self._requests.get(key):
            self._requests[key] = queued._replace(arrival_time_s=previous.arrival_time_s)
        elif len(self._requests) < self._max_request_count:
            self._requests[key] = queued
            self._request_added.set()

    async def take_request(self) -> QueuedRequest:
        while not self._requests:
            self._request_added.clear()
            await self._request_added.wait()
        return self._requests.pop(next(iter(self._requests)))


class ShardServer:
    """Serves `library` as the shard `shard_name`. Replicas with the same name share the requests and the status."""

    def __init__(
        self,
        shard_name: str,
        broker: Broker,
        library: Library,
        health: HealthMonitor,
        *,
        status_poll_interval_s: float = STATUS_POLL_INTERVAL_S,
        create_handler: Callable[[Library], RequestHandler] = RequestHandler,
    ) -> None:
        self._shard_name = shard_name
        self._library = library
        self._health = health
        self._status_poll_interval_s = status_poll_interval_s
        self._create_handler = create_handler
        self._status_topic = STATUS_TOPIC_PREFIX + shard_name
        will = aiomqtt.Will(self._status_topic, OFFLINE_STATUS_PAYLOAD, qos=1, retain=True)
        # A shared subscription delivers each request to only one replica.
        request_topics = (SEARCH_TOPIC, SHARD_TOPIC_PREFIX + shard_name)
        subscriptions = [(f"$share/{shard_name}/{topic}", 0) for topic in request_topics] + [(self._status_topic, 1)]
        self._connection = create_connection(
            broker, health, subscriptions, max_packet_bytes=MAX_REQUEST_BYTES, will=will
        )
        self._handler_thread = WorkerThread("shard")
        self._published_status: ShardStatus | None = None  # None makes the next poll publish

    async def run(self, shutdown: asyncio.Event) -> None:
        handler = await self._handler_thread.call(self._create_handler, self._library)
        try:
            await self._handler_thread.call(handler.warm_up_kernels)
            await self._connection.run_sessions(partial(self._run_session, handler, shutdown), shutdown)
        finally:
            await self._handler_thread.call(handler.close)
            await self._handler_thread.close()

    async def _run_session(self, handler: RequestHandler, shutdown: asyncio.Event, client: aiomqtt.Client) -> None:
        self._published_status = None
        queue = RequestQueue()
        await wait_first(
            self._receive_messages(client, handler, queue),
            self._process_requests(client, handler, queue),
            self._publish_status_changes(client, handler),
            shutdown.wait(),
        )
        # The broker does not publish the will after a clean disconnect.
        await client.publish(self._status_topic, OFFLINE_STATUS_PAYLOAD, qos=1, retain=True)

    async def _publish_status_changes(self, client: aiomqtt.Client, handler: RequestHandler) -> None:
        while not is_task_cancelling():
            status = await self._handler_thread.call(handler.refresh_status)
            if status != self._published_status:
                self._published_status = status
                await client.publish(self._status_topic, encode_status(status), qos=1, retain=True)
            await asyncio.sleep(self._status_poll_interval_s)

    async def _receive_messages(self, client: aiomqtt.Client, handler: RequestHandler, queue: RequestQueue) -> None:
        message_filter = MalformedMessageFilter()
        async for message in client.messages:
            if message.retain:
                continue
            with message_filter.suppress_errors(message):
                if message.topic.value == self._status_topic:
                    await self._handle_replica_status(handler, decode_status(message.payload or OFFLINE_STATUS_PAYLOAD))
                else:
                    queue.put_request(_parse_request(message))

    async def _handle_replica_status(self, handler: RequestHandler, status: ShardStatus) -> None:
        """Republish the shared status after a replica has left, and warn if a replica serves another library."""
        if not status.is_online:
            self._published_status = None
        elif status.revision and self._published_status and status != self._published_status:
            own_status = await self._handler_thread.call(handler.refresh_status)
            warning = f"Another library is also served as shard {self._shard_name}. Give each shard a unique name."
            self._health.set_warning("shard name", warning if status.frame_count != own_status.frame_count else None)

    async def _process_requests(self, client: aiomqtt.Client, handler: RequestHandler, queue: RequestQueue) -> None:
        while not is_task_cancelling():
            queued = await queue.take_request()
            payload = await self._handler_thread.call(self._build_response, handler, queued)
            for fragment, properties in split_response(payload, queued.correlation_id):
                await client.publish(queued.response_topic, fragment, properties=properties)

    def _build_response(self, handler: RequestHandler, queued: QueuedRequest) -> bytes:
        is_overloaded = get_monotonic_time() - queued.arrival_time_s > OVERLOAD_DELAY_S
        body = handler.handle_request(queued.request, is_overloaded=is_overloaded)
        return encode_message(Response(self._shard_name, body))


def _parse_request(message: aiomqtt.Message) -> QueuedRequest:
    """Decode and validate a request, or raise one of DECODE_ERRORS."""
    response_topic = get_response_topic(message)
    if not RESPONSE_TOPIC_PATTERN.fullmatch(response_topic):
        raise ValueError(f"the response topic must be {RESPONSE_TOPIC_PREFIX}ROOM, got {response_topic!r}")
    correlation_id = get_correlation_id(message)
    if len(correlation_id) > MAX_CORRELATION_ID_BYTES:
        raise ValueError(f"the correlation data has {len(correlation_id)} bytes, limit {MAX_CORRELATION_ID_BYTES}")
    return QueuedRequest(decode_request(message.payload), response_topic, correlation_id, get_monotonic_time())

"""A room's requests and responses on one MQTT connection, matched by correlation id."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

import aiomqtt

from earmark.daemon.outputs.mqtt.topics import escape_topic_level
from earmark.daemon.runtime.clock import get_monotonic_time
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.shards.membership import ShardMembership
from earmark.daemon.shards.protocol import (
    RESPONSE_TOPIC_PREFIX,
    SEARCH_TOPIC,
    SHARD_TOPIC_PREFIX,
    STATUS_TOPIC_PREFIX,
    Request,
    Response,
    decode_response,
    encode_message,
)
from earmark.daemon.shards.transport import (
    MalformedMessageFilter,
    ResponseAssembler,
    build_request_properties,
    get_correlation_id,
    is_fragment,
)

CORRELATION_ID_BYTES = 8


@dataclass
class _PendingRequest:
    outstanding_shards: set[str]  # those that have not responded yet
    # None wakes the requester after a membership change, because a shard that it waits for may have gone offline.
    responses: asyncio.Queue[Response | None] = field(default_factory=asyncio.Queue)
    assembler: ResponseAssembler = field(default_factory=ResponseAssembler)


def list_subscriptions(room_name: str) -> list[tuple[str, int]]:
    """Return the topics, with their QoS, to which the connection of an `RpcClient` must be subscribed."""
    return [(_get_response_topic(room_name), 0), (STATUS_TOPIC_PREFIX + "+", 0)]


def _get_response_topic(room_name: str) -> str:
    return RESPONSE_TOPIC_PREFIX + escape_topic_level(room_name)


class RpcClient:
    """Sends requests, and keeps `membership` current. `receive_messages` must run for as long as it is used."""

    def __init__(
        self, room_name: str, client: aiomqtt.Client, membership: ShardMembership, *, response_timeout_s: float
    ) -> None:
        self._client = client
        self._membership = membership
        self._response_timeout_s = response_timeout_s
        self._response_topic = _get_response_topic(room_name)
        self._pending_requests: dict[bytes, _PendingRequest] = {}  # by correlation id
        self._barrier_received = asyncio.Event()
        membership.mark_all_offline(get_monotonic_time())  # until their retained statuses arrive

    async def discover_shards(self) -> None:
        """Wait until the retained statuses have arrived.

        MQTT does not mark the last retained message. An empty message to the room's own response topic serves as a
        barrier, because the broker delivers it after them.
        """
        await self._client.publish(self._response_topic, b"")
        await wait_first(self._barrier_received.wait(), asyncio.sleep(self._response_timeout_s))

    async def send_request(self, request: Request, shard: str | None = None) -> AsyncIterator[Response]:
        """Send `request` to `shard`, or to all if it is None. Yield responses until each has responded or is lost.

        Raises:
            aiomqtt.MqttError: The connection is lost.
        """
        recipients = {name for name in self._membership.online_shards if shard is None or name == shard}
        if not recipients:
            return
        send_time_s = get_monotonic_time()
        deadline_s = send_time_s + self._response_timeout_s
        responsive_shards = self._membership.record_request(recipients, send_time_s)
        correlation_id = secrets.token_bytes(CORRELATION_ID_BYTES)
        pending = _PendingRequest(recipients)
        self._pending_requests[correlation_id] = pending

        def is_response_expected() -> bool:
            return bool(pending.outstanding_shards & responsive_shards & self._membership.online_shards.keys())

        try:
            await self._client.publish(
                SEARCH_TOPIC if shard is None else SHARD_TOPIC_PREFIX + shard,
                encode_message(request),
                properties=build_request_properties(self._response_topic, correlation_id),
            )
            with suppress(TimeoutError):
                while is_response_expected() or not pending.responses.empty():
                    async with asyncio.timeout(deadline_s - get_monotonic_time()):
                        response = await pending.responses.get()
                    if response is not None:
                        yield response
        finally:
            del self._pending_requests[correlation_id]

    async def receive_messages(self) -> None:
        """Dispatch incoming messages until the connection is lost, which raises `aiomqtt.MqttError`."""
        message_filter = MalformedMessageFilter()
        async for message in self._client.messages:
            with message_filter.suppress_errors(message):
                if message.topic.value != self._response_topic:
                    self._handle_status(message)
                elif not message.payload:
                    self._barrier_received.set()
                elif not message.retain:
                    self._handle_response(message)

    def _handle_status(self, message: aiomqtt.Message) -> None:
        shard = message.topic.value.removeprefix(STATUS_TOPIC_PREFIX)
        self._membership.apply_status(shard, message.payload, get_monotonic_time())
        for pending in self._pending_requests.values():
            pending.responses.put_nowait(None)

    def _handle_response(self, message: aiomqtt.Message) -> None:
        pending = self._pending_requests.get(get_correlation_id(message))
        payload: bytes | None = message.payload
        if is_fragment(message):
            payload = pending.assembler.add_fragment(message) if pending else None
        if payload is None:
            return
        response = decode_response(payload)
        self._membership.record_response(response.shard)  # a late response also shows that the shard is alive
        if pending and response.shard in pending.outstanding_shards:
            pending.outstanding_shards.remove(response.shard)
            pending.responses.put_nowait(response)

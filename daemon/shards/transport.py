"""The MQTT 5 features that rooms and shards use: packet size limits, response topics and correlation data."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from earmark.daemon.outputs.mqtt.connection import Broker, BrokerConnection, build_properties
from earmark.daemon.shards.protocol import DECODE_ERRORS, MAX_RESPONSE_BYTES
from earmark.daemon.state.health import HealthMonitor

MAX_FRAGMENT_BYTES = 512 << 10  # by default, Mosquitto 2.1 disconnects the sender of a packet above 2,000,000 bytes

logger = logging.getLogger(__name__)


def create_connection(
    broker: Broker,
    health: HealthMonitor,
    subscriptions: Sequence[tuple[str, int]],
    *,
    max_packet_bytes: int,
    will: aiomqtt.Will | None = None,
) -> BrokerConnection:
    """Return an MQTT 5 connection to which the broker delivers no packet larger than `max_packet_bytes`."""
    return BrokerConnection(
        broker,
        health,
        label="shard broker",
        will=will,
        subscriptions=subscriptions,
        requires_mqtt5=True,
        max_packet_bytes=max_packet_bytes,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    )


def build_request_properties(response_topic: str, correlation_id: bytes) -> Properties:
    return build_properties(PacketTypes.PUBLISH, ResponseTopic=response_topic, CorrelationData=correlation_id)


def split_response(payload: bytes, correlation_id: bytes) -> Iterator[tuple[bytes, Properties]]:
    """Yield the payload and the properties of each message of a response. A large one takes several."""
    for start in range(0, len(payload), MAX_FRAGMENT_BYTES):
        end = start + MAX_FRAGMENT_BYTES
        properties = build_properties(PacketTypes.PUBLISH, CorrelationData=correlation_id)
        if len(payload) > MAX_FRAGMENT_BYTES:
            properties.UserProperty = [("offset", str(start)), ("size", str(len(payload)))]
        yield payload[start:end], properties


class ResponseAssembler:
    """Joins the fragments of the response to one request. Only a request to a single shard has a fragmented one."""

    def __init__(self) -> None:
        self._received = bytearray()

    def add_fragment(self, message: aiomqtt.Message) -> bytes | None:
        """Return the whole response if `message` completes it.

        Raises:
            ValueError: A fragment is missing, or the response exceeds MAX_RESPONSE_BYTES.
        """
        user_properties = _get_user_properties(message)
        offset = int(user_properties.get("offset", ""))
        size_bytes = int(user_properties.get("size", ""))
        if offset != len(self._received):
            raise ValueError(f"expected the fragment at offset {len(self._received)}, got {offset}")
        if not offset + len(message.payload) <= size_bytes <= MAX_RESPONSE_BYTES:
            raise ValueError(f"size must cover the fragment and be at most {MAX_RESPONSE_BYTES}, got {size_bytes}")
        self._received += message.payload
        return bytes(self._received) if len(self._received) == size_bytes else None


def is_fragment(message: aiomqtt.Message) -> bool:
    return "size" in _get_user_properties(message)


def get_response_topic(message: aiomqtt.Message) -> str:
    """Return the message's response topic, or an empty string if it has none."""
    return getattr(message.properties, "ResponseTopic", "")


def get_correlation_id(message: aiomqtt.Message) -> bytes:
    """Return the message's correlation data, or empty bytes if it has none."""
    return getattr(message.properties, "CorrelationData", b"")


class MalformedMessageFilter:
    """Discards the malformed messages of one connection. Only the first is logged, so that none can flood the log."""

    def __init__(self) -> None:
        self._has_logged = False

    @contextmanager
    def suppress_errors(self, message: aiomqtt.Message) -> Iterator[None]:
        """Suppress any of DECODE_ERRORS that is raised while `message` is handled."""
        try:
            yield
        except DECODE_ERRORS as error:
            if not self._has_logged:
                logger.warning("Ignoring malformed messages. The first was on %.200s: %.200s", message.topic, error)
            self._has_logged = True


def _get_user_properties(message: aiomqtt.Message) -> dict[str, str]:
    return dict(getattr(message.properties, "UserProperty", ()))

"""A connection to an MQTT broker that is re-established whenever it is lost."""

import asyncio
import logging
import secrets
import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from earmark.daemon.runtime.backoff import ExponentialBackoff
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.health import HealthMonitor

KEEPALIVE_S = 20  # the broker publishes the will after 1.5 times this without traffic
RESPONSE_TIMEOUT_S = 5.0
INITIAL_RETRY_DELAY_S = 0.5
MAX_RETRY_DELAY_S = 8.0
MAX_INCOMING_MESSAGE_COUNT = 100
QOS_AT_LEAST_ONCE = 1
UNSUPPORTED_PROTOCOL_VERSION = 0x84  # a reason code of CONNACK

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Broker:
    """The address of a broker, and the credentials for it."""

    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls_context: ssl.SSLContext | None = None


class _DropOldestQueue(asyncio.Queue[aiomqtt.Message]):
    """Discards the oldest message when full, since the latest command is the one that must take effect."""

    def put_nowait(self, item: aiomqtt.Message) -> None:
        if self.full():
            self.get_nowait()
        super().put_nowait(item)


class AccessDeniedError(aiomqtt.MqttError):
    """The broker accepts the login, but denies access to a topic."""


class BrokerClient(aiomqtt.Client):
    """A client that reports the broker's refusals, which aiomqtt treats as successes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._publish_lock = asyncio.Lock()  # with one checked message in flight, a refusal can only be its own
        self._is_publish_refused = False

    async def publish_checked(
        self, topic: str, payload: str | bytes, *, retain: bool = False, expiry_s: int | None = None
    ) -> bool:
        """Publish with QoS 1, and return whether the broker accepted it. MQTT 3.1.1 has no refusals and no expiry."""
        properties = build_properties(PacketTypes.PUBLISH, MessageExpiryInterval=expiry_s) if expiry_s else None
        async with self._publish_lock:
            self._is_publish_refused = False
            await self.publish(topic, payload, qos=QOS_AT_LEAST_ONCE, retain=retain, properties=properties)
            _raise_if_cancelled()
            return not self._is_publish_refused

    async def subscribe_checked(self, topic: str, qos: int = 0) -> bool:
        """Subscribe, and return whether the broker accepted that."""
        (reason_code,) = await self.subscribe(topic, qos)
        _raise_if_cancelled()
        return not (isinstance(reason_code, ReasonCode) and reason_code.is_failure)

    def _on_publish(self, client: Any, userdata: Any, mid: int, reason_code: ReasonCode, properties: Any) -> None:
        self._is_publish_refused |= reason_code.is_failure
        super()._on_publish(client, userdata, mid, reason_code, properties)


class BrokerConnection:
    """Connects to a broker with exponential backoff, and reports outages as a health warning.

    Args:
        label: Name of the broker in messages, and the subject of the warning.
        client_id: A fixed id makes the broker close this client's half-open connection at once, before that
            connection's will can overwrite `online`. None lets the broker assign an id.
        session_expiry_s: For how long the broker keeps the subscriptions and queues QoS 1 messages after a disconnect.
        subscriptions: Pairs of topic and QoS. A connection on which the broker refuses one counts as failed.
        requires_mqtt5: Otherwise MQTT 3.1.1 is used if the broker rejects version 5.
        max_packet_bytes: The broker delivers no larger packet.
        socket_options: Arguments for `socket.setsockopt`.
    """

    def __init__(
        self,
        broker: Broker,
        health_monitor: HealthMonitor,
        *,
        label: str = "broker",
        client_id: str | None = None,
        will: aiomqtt.Will | None = None,
        session_expiry_s: int = 0,
        subscriptions: Sequence[tuple[str, int]] = (),
        requires_mqtt5: bool = False,
        max_packet_bytes: int | None = None,
        socket_options: Sequence[tuple[int, int, int]] = (),
        response_timeout_s: float = RESPONSE_TIMEOUT_S,
        backoff: ExponentialBackoff | None = None,
    ) -> None:
        self.client_id = client_id
        self._broker = broker
        self._health_monitor = health_monitor
        self._label = label
        self._will = will
        self._session_expiry_s = session_expiry_s
        self._subscriptions = subscriptions
        self._requires_mqtt5 = requires_mqtt5
        self._uses_mqtt5 = True
        self._max_packet_bytes = max_packet_bytes
        self._socket_options = socket_options
        self._response_timeout_s = response_timeout_s
        self._backoff = backoff or ExponentialBackoff(INITIAL_RETRY_DELAY_S, MAX_RETRY_DELAY_S)

    async def run_sessions(
        self, run_session: Callable[[BrokerClient], Awaitable[None]], shutdown: asyncio.Event
    ) -> None:
        """Call `run_session` on each new connection, until it returns or an attempt begun after `shutdown` fails."""
        description = f"{self._label} at {self._broker.host}:{self._broker.port}"
        while True:
            is_final_attempt = shutdown.is_set()
            try:
                async with self._create_client() as client:
                    for topic, qos in self._subscriptions:
                        if not await client.subscribe_checked(topic, qos):
                            raise AccessDeniedError(f"it refuses the subscription to {topic}")
                    logger.info("Connected to the %s.", description)
                    self._health_monitor.set_warning(self._label, None)
                    self._backoff.reset()
                    await run_session(client)
                    return
            except (aiomqtt.MqttError, OSError) as error:
                is_version_rejected = isinstance(error, aiomqtt.MqttCodeError) and (
                    error.rc == UNSUPPORTED_PROTOCOL_VERSION
                )
                if is_version_rejected and self._uses_mqtt5 and not self._requires_mqtt5:
                    self._uses_mqtt5 = False
                    continue
                self._health_monitor.set_warning(self._label, f"No connection to the {description}: {error}")
            if is_final_attempt:
                return
            await wait_first(asyncio.sleep(self._backoff.get_next_delay_s()), shutdown.wait())

    def _create_client(self) -> BrokerClient:
        is_clean = self._session_expiry_s == 0
        version_options: dict[str, Any] = {"clean_session": is_clean}
        if self._uses_mqtt5:
            properties = build_properties(PacketTypes.CONNECT, SessionExpiryInterval=self._session_expiry_s)
            if self._max_packet_bytes:
                properties.MaximumPacketSize = self._max_packet_bytes
            version_options = {
                "protocol": aiomqtt.ProtocolVersion.V5,
                "clean_start": is_clean,
                "properties": properties,
            }
        return create_client(
            self._broker,
            response_timeout_s=self._response_timeout_s,
            identifier=self.client_id,
            will=self._will,
            socket_options=self._socket_options,
            **version_options,
        )


def create_client(
    broker: Broker, *, response_timeout_s: float = RESPONSE_TIMEOUT_S, **client_options: Any
) -> BrokerClient:
    """Return an unconnected client. By default it uses MQTT 3.1.1 and no client id, so it displaces no daemon."""
    return BrokerClient(
        broker.host,
        broker.port,
        username=broker.username,
        password=broker.password,
        tls_context=broker.tls_context,
        keepalive=KEEPALIVE_S,
        timeout=response_timeout_s,
        queue_type=_DropOldestQueue,
        max_queued_incoming_messages=MAX_INCOMING_MESSAGE_COUNT,
        **client_options,
    )


async def check_round_trip(broker: Broker, topic: str, *, response_timeout_s: float = RESPONSE_TIMEOUT_S) -> None:
    """Publish one message on `topic`, and wait until the broker delivers it back.

    Raises:
        AccessDeniedError: The broker refuses the subscription, or discards the message.
        aiomqtt.MqttError: The broker is unreachable or refuses the connection.
    """
    payload = secrets.token_hex().encode()
    async with create_client(broker, response_timeout_s=response_timeout_s) as client:
        if not await client.subscribe_checked(topic):
            raise AccessDeniedError(f"it refuses the subscription to {topic}")
        await client.publish(topic, payload)
        try:
            async with asyncio.timeout(response_timeout_s):
                async for message in client.messages:
                    if message.payload == payload:
                        return
        except TimeoutError:
            raise AccessDeniedError(f"a message on {topic} did not return within {response_timeout_s:g} s") from None


def build_properties(packet_type: int, **values: object) -> Properties:
    """Return MQTT 5 properties, given by their names in paho."""
    properties = Properties(packet_type)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


def is_task_cancelling() -> bool:
    """Return whether the current task has been cancelled.

    A loop that publishes must check this: on Python 3.11, `aiomqtt.Client.publish` can swallow the CancelledError.
    """
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _raise_if_cancelled() -> None:
    if is_task_cancelling():
        raise asyncio.CancelledError

"""A round trip through the broker on each connection. It detects denied access, and other daemons of the same room."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiomqtt
import msgspec

from earmark.daemon.outputs.mqtt.connection import (
    RESPONSE_TIMEOUT_S,
    BrokerClient,
    BrokerConnection,
)
from earmark.daemon.outputs.mqtt.topics import RoomTopics
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.health import HealthMonitor
from earmark.index.digest import DIGEST_BYTES, compute_digest

MACHINE_ID_PATH = Path("/etc/machine-id")
ANNOUNCEMENT_EXPIRY_S = 60  # several times the longest delay before a displaced daemon reconnects
RETRY_INTERVAL_S = 60.0  # after a round trip has failed

_ACCESS_WARNING_SUBJECT = "broker access"
_DUPLICATE_WARNING_SUBJECT = "room name"


class Announcement(msgspec.Struct, frozen=True):
    instance_id: str = msgspec.field(name="instance")  # random, for each `RoomPresence`
    client_id: str = msgspec.field(name="client")
    sequence_number: int = msgspec.field(name="sequence")
    is_reply: bool = msgspec.field(name="reply", default=False)


def generate_client_id(room_name: str, state_directory: Path | None) -> str:
    """Return an id that is constant for one room of one installation, or a random one without `state_directory`.

    It has 23 alphanumeric characters, which every broker must accept. Mosquitto's authentication plug-ins deny all
    access to an id that contains `/`, `+` or `#`.
    """
    if state_directory is None:
        return f"earmark{secrets.token_hex(DIGEST_BYTES)}"
    machine_id = b""
    with suppress(OSError):  # a container may have none; `RoomPresence` resolves a collision
        machine_id = MACHINE_ID_PATH.read_bytes()
    identity = (machine_id, str(state_directory.absolute()), RoomTopics(room_name).prefix)
    return f"earmark{compute_digest(ascii(identity).encode())}"


class RoomPresence:
    """Announces this daemon on the room's `presence` topic, and answers the announcements of others.

    Args:
        on_round_trip: Called when an announcement has returned or timed out. The broker delivers in order, so by then
            the messages that it had queued for the session have arrived.
        on_access_restored: Called when a round trip succeeds after a failed one.
    """

    def __init__(
        self,
        room_name: str,
        connection: BrokerConnection,
        health: HealthMonitor,
        *,
        on_round_trip: Callable[[], None],
        on_access_restored: Callable[[], None],
        response_timeout_s: float = RESPONSE_TIMEOUT_S,
    ) -> None:
        self._room_name = room_name
        self._topics = RoomTopics(room_name)
        self._connection = connection
        self._health = health
        self._on_round_trip = on_round_trip
        self._on_access_restored = on_access_restored
        self._response_timeout_s = response_timeout_s
        self._instance_id = secrets.token_hex(DIGEST_BYTES)
        self._sequence_number = 0
        self._has_announced = False
        self._is_access_denied = False
        self._echo_received = asyncio.Event()
        self._announcement_requested = asyncio.Event()

    def request_announcement(self) -> None:
        """Look for other daemons again, because one has gone offline."""
        self._announcement_requested.set()

    async def send_announcements(self, client: BrokerClient) -> None:
        """Make a round trip now and on each request, until the connection is lost."""
        while True:
            self._announcement_requested.clear()
            self._echo_received.clear()
            self._sequence_number += 1
            self._health.set_warning(_DUPLICATE_WARNING_SUBJECT, None)
            payload = self._encode_announcement(is_reply=False)
            if await client.publish_checked(
                self._topics.presence, payload, retain=True, expiry_s=ANNOUNCEMENT_EXPIRY_S
            ):
                await wait_first(self._echo_received.wait(), asyncio.sleep(self._response_timeout_s))
            if self._echo_received.is_set():
                await self._announcement_requested.wait()
                continue
            self._on_round_trip()
            self._is_access_denied = True
            self._health.set_warning(
                _ACCESS_WARNING_SUBJECT,
                "The broker accepts the login, but does not deliver this room's messages, so the privacy switch may "
                f"not work over MQTT. Allow the user to read and write {self._topics.prefix}/#.",
            )
            await wait_first(self._announcement_requested.wait(), asyncio.sleep(RETRY_INTERVAL_S))

    async def handle_message(self, client: BrokerClient, message: aiomqtt.Message) -> None:
        """Handle a message on the `presence` topic.

        Raises:
            aiomqtt.MqttError: Another daemon has the same client id. The next connection uses a new one.
        """
        try:
            announcement = msgspec.json.decode(message.payload, type=Announcement)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return
        if announcement.instance_id == self._instance_id:
            if announcement.sequence_number == self._sequence_number and not message.retain:
                self._handle_echo()
        elif message.retain:
            # It has replaced this daemon's own announcement, so its sender has connected since.
            if self._has_announced and announcement.client_id == self._connection.client_id:
                self._connection.client_id = generate_client_id(self._room_name, None)
                raise aiomqtt.MqttError("another daemon has the same client id, so this one changes its id")
        elif self._echo_received.is_set():  # an earlier one was queued, and its sender may be gone
            self._health.set_warning(
                _DUPLICATE_WARNING_SUBJECT,
                f"Another daemon on the broker has the same room name, {self._room_name!r}. Both obey listening/set, "
                "but they overwrite each other's state. Give each a unique room setting.",
            )
            if not announcement.is_reply:
                reply = self._encode_announcement(is_reply=True)
                await client.publish_checked(self._topics.presence, reply, expiry_s=ANNOUNCEMENT_EXPIRY_S)

    def _handle_echo(self) -> None:
        self._has_announced = True
        self._echo_received.set()
        self._on_round_trip()
        if self._is_access_denied:
            self._is_access_denied = False
            self._health.set_warning(_ACCESS_WARNING_SUBJECT, None)
            self._on_access_restored()

    def _encode_announcement(self, *, is_reply: bool) -> bytes:
        client_id = self._connection.client_id or ""
        return msgspec.json.encode(Announcement(self._instance_id, client_id, self._sequence_number, is_reply))

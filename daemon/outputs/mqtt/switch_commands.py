"""The privacy switch's commands on `listening/set`. No OFF may be lost, and no stale ON may override one."""

import asyncio
import logging
from contextlib import suppress

import aiomqtt

from earmark.daemon.outputs.mqtt.connection import QOS_AT_LEAST_ONCE, Broker, BrokerClient, create_client
from earmark.daemon.outputs.mqtt.topics import RoomTopics
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.messages import PrivacySwitchChanged
from earmark.daemon.state.privacy_switch import parse_switch_state
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup

HANDOVER_CONNECT_TIMEOUT_S = 2.0  # the longest that an unreachable broker delays a reload
HANDOVER_OVERLAP_S = 10.0  # for the next room's publisher to connect and subscribe

logger = logging.getLogger(__name__)


class SwitchCommandHandler:
    """Applies the commands that a room's publisher receives."""

    def __init__(self, room: Room) -> None:
        self._switch = room.privacy_switch
        self._topic = RoomTopics(room.name).listening_command
        self._ignores_on = False
        self._must_clear_retained_command = False
        self._has_logged_invalid_command = False
        room.bus.subscribe(PrivacySwitchChanged, self._handle_switch_change)

    def begin_backlog(self) -> None:
        """Expect the commands that the broker has queued. An ON among them may be older than the current OFF."""
        self._ignores_on = not self._switch.is_on

    def end_backlog(self) -> None:
        self._ignores_on = False

    def handle_message(self, message: aiomqtt.Message) -> None:
        is_on = parse_switch_state(message.payload)
        if is_on is None:
            if message.payload and not self._has_logged_invalid_command:  # an empty one clears a retained command
                self._has_logged_invalid_command = True
                logger.warning("Ignoring messages on %s whose payload is neither ON nor OFF.", message.topic)
        elif is_on:
            if not message.retain and not self._ignores_on:
                self._switch.set_state(is_on=True)
        elif self._switch.storage or not message.retain:  # a stored OFF does not apply to a regular file
            self._switch.set_state(is_on=False)

    async def store_state(self, client: BrokerClient) -> None:
        """Wait until the switch is saved. Retain an OFF that cannot be saved on the broker, and clear it after ON."""
        await self._switch.wait_until_saved()
        if self._must_clear_retained_command:
            await client.publish_checked(self._topic, b"", retain=True)
            self._must_clear_retained_command = False
        elif not self._switch.is_on and not self._switch.is_saved:
            await client.publish_checked(self._topic, b"OFF", retain=True)

    def _handle_switch_change(self, message: PrivacySwitchChanged) -> None:
        self._must_clear_retained_command = message.is_on


class SwitchHandover:
    """Carries the privacy switches across a reload.

    A broker queues no QoS 0 message for a disconnected client, and that is the default of most publishers. A second
    connection per room therefore receives the commands between its publisher and the next.
    """

    def __init__(self) -> None:
        self._rooms: tuple[Room, ...] = ()
        self._rooms_replaced = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def adopt_rooms(self, rooms: RoomGroup) -> None:
        """Direct commands to `rooms`. An input that was off stays off, whatever the new state directory holds."""
        previous_rooms = self._rooms
        self._rooms = tuple(rooms)
        previous_keys = set(map(_get_input_key, previous_rooms))
        off_keys = {_get_input_key(room) for room in previous_rooms if not room.privacy_switch.is_on}
        for room in rooms:
            key = _get_input_key(room)
            if key in off_keys or (off_keys and key not in previous_keys):
                room.privacy_switch.set_state(is_on=False)
        self._rooms_replaced.set()

    async def start_receiving(self, broker: Broker | None) -> None:
        """Receive the current rooms' commands from now until `HANDOVER_OVERLAP_S` after the next `adopt_rooms`."""
        if broker:
            self._rooms_replaced.clear()
            await asyncio.gather(*(self._start_connection(broker, room) for room in self._rooms))

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _start_connection(self, broker: Broker, room: Room) -> None:
        subscribed = asyncio.Event()
        task = asyncio.create_task(self._run_connection(broker, room, subscribed))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await wait_first(subscribed.wait(), asyncio.wait([task], timeout=HANDOVER_CONNECT_TIMEOUT_S))

    async def _run_connection(self, broker: Broker, room: Room, subscribed: asyncio.Event) -> None:
        with suppress(aiomqtt.MqttError, OSError):  # the publisher reports an outage
            async with create_client(broker) as client:
                await client.subscribe_checked(RoomTopics(room.name).listening_command, qos=QOS_AT_LEAST_ONCE)
                subscribed.set()
                await wait_first(self._apply_commands(client, room), self._wait_for_next_publisher())

    async def _apply_commands(self, client: BrokerClient, former_room: Room) -> None:
        """Apply an OFF to the successors of `former_room` by name or by input, but an ON only if both are the same."""
        async for message in client.messages:
            is_on = parse_switch_state(message.payload)
            if is_on is None or message.retain:
                continue
            for room in self._rooms:
                similarities = (room.name == former_room.name, _get_input_key(room) == _get_input_key(former_room))
                if all(similarities) or (any(similarities) and not is_on):
                    room.privacy_switch.set_state(is_on=is_on)

    async def _wait_for_next_publisher(self) -> None:
        await self._rooms_replaced.wait()
        await asyncio.sleep(HANDOVER_OVERLAP_S)


def _get_input_key(room: Room) -> str | None:
    storage = room.privacy_switch.storage
    return storage.key if storage else None

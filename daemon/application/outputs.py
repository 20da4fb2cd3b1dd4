"""Creates the outputs that the settings enable: those of each room, and those that all rooms share."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from earmark.config.settings import Settings
from earmark.daemon.application.checks import create_broker
from earmark.daemon.application.history import create_history_services
from earmark.daemon.outputs.audio.sink import STANDARD_OUTPUT, AudioOutput
from earmark.daemon.outputs.console import ConsoleOutput
from earmark.daemon.outputs.history.recorder import HistoryBacklog
from earmark.daemon.outputs.history.store import HistoryStore
from earmark.daemon.outputs.mqtt.outbox import Outbox
from earmark.daemon.outputs.mqtt.publisher import MqttPublisher
from earmark.daemon.runtime.lifecycle import Service
from earmark.daemon.state.lyrics_sync import LyricsSynchronizer
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.library import Library

if TYPE_CHECKING:
    from earmark.daemon.engine_runner import AudioSink


@dataclass(frozen=True)
class OutputQueues:
    """A room's undelivered events and unwritten plays. They are passed to its next outputs on a reload."""

    outbox: Outbox = field(default_factory=Outbox)
    history_backlog: HistoryBacklog = field(default_factory=HistoryBacklog)


@dataclass
class EngineConnections:
    """The explicit connections between a room's outputs and its `EngineRunner`."""

    audio_sink: "AudioSink | None" = None
    backpressure: list[Callable[[], Awaitable[None]]] = field(default_factory=list)


@dataclass
class Outputs:
    services: list[Service] = field(default_factory=list)
    connections: dict[Room, EngineConnections] = field(default_factory=dict)


def create_outputs(
    rooms: RoomGroup,
    settings: Settings,
    library: Library,
    *,
    json_output: bool,
    is_live: bool,
    queues: Mapping[str, OutputQueues] | None = None,
) -> Outputs:
    """Create the outputs that `settings` enable. Unless `is_live`, the input waits for them instead of losing data.

    Args:
        queues: Those of every room by its name, if they have to outlive these outputs.
    """
    queues = queues or {room.name: OutputQueues() for room in rooms}
    outputs = Outputs()
    all_room_settings = settings.split_by_room()
    is_stdout_taken = any(room_settings.audio_out == STANDARD_OUTPUT for room_settings in all_room_settings)
    broker = create_broker(settings)

    for room, room_settings in zip(rooms, all_room_settings, strict=True):
        connections = outputs.connections[room] = EngineConnections()
        console = ConsoleOutput(
            room,
            json_output=json_output,
            is_live=is_live,
            stream=sys.stderr if is_stdout_taken else None,
            show_room_name=len(rooms) > 1,
        )
        outputs.services.append(console)
        if not is_live:
            connections.backpressure.append(console.wait_until_drained)

        if room_settings.audio_out:
            audio_output = AudioOutput(room.health, room_settings.audio_out, is_live=is_live)
            outputs.services.append(audio_output)
            connections.audio_sink = audio_output

        if broker:
            discovery_prefix = None if settings.discovery == "off" else settings.discovery
            outbox = queues[room.name].outbox
            outputs.services.append(LyricsSynchronizer(room, library))
            outputs.services.append(
                MqttPublisher(room, broker, library, discovery_prefix=discovery_prefix, outbox=outbox)
            )

    history_store = HistoryStore(settings.history_path) if settings.history else None
    if history_store:
        backlogs = [queues[room.name].history_backlog for room in rooms]
        outputs.services.extend(create_history_services(rooms, settings, history_store, backlogs))
    if settings.web:
        from earmark.daemon.application.page import create_web_server  # aiohttp is slow to import

        outputs.services.append(create_web_server(rooms, settings, library, history_store, is_live=is_live))
    return outputs

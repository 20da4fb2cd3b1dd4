"""Creates a room's engine runner from the settings."""

from typing import TYPE_CHECKING

from earmark.config.settings import Settings
from earmark.daemon.application.checks import create_broker
from earmark.daemon.application.outputs import EngineConnections
from earmark.daemon.runtime.lifecycle import Service
from earmark.daemon.state.room import Room
from earmark.engine.parameters import SeparationOptions
from earmark.index.allocator import release_free_memory
from earmark.index.library import Library

if TYPE_CHECKING:
    from earmark.daemon.engine_runner import EngineRunner


def create_engine(
    room: Room, settings: Settings, library: Library, connections: EngineConnections, *, wait_for_shards: bool
) -> tuple["EngineRunner", list[Service]]:
    """Return a runner that is wired to the room's outputs and any shards, and the services that it depends on."""
    from earmark.daemon.engine_runner import EngineRunner
    from earmark.daemon.shards.client import ShardClient

    shard_client = None
    if settings.shards and (broker := create_broker(settings)):
        shard_client = ShardClient(
            room.name, broker, library, room.bus, room.health, wait_for_responses=wait_for_shards
        )
    audio_output = settings.audio_stream if settings.audio_out else None
    engine_runner = EngineRunner(
        room,
        library,
        SeparationOptions(settings.separation, audio_output=audio_output),
        audio_sink=connections.audio_sink,
        remote_search=shard_client,
        backpressure=connections.backpressure,
    )
    return engine_runner, [shard_client] if shard_client else []


def warm_up_engine() -> None:
    """Load or compile the kernels, which would otherwise stall live audio."""
    from earmark.daemon.runtime.warm_up import warm_up_kernels

    warm_up_kernels()
    release_free_memory()  # that only loading the kernels needed

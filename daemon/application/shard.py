"""The daemon of `earmark serve`, which has a library and no input."""

import asyncio
import socket
from collections.abc import Callable

from earmark.config.loader import SettingsError
from earmark.config.settings import Settings
from earmark.daemon.application.checks import create_broker
from earmark.daemon.application.music import create_music_watchers
from earmark.daemon.application.runner import run_until_terminated
from earmark.daemon.maintenance.config_reloader import ConfigReloader
from earmark.daemon.maintenance.library_monitor import LibraryMonitor
from earmark.daemon.outputs.mqtt.connection import Broker
from earmark.daemon.runtime.heartbeat import Heartbeat
from earmark.daemon.runtime.lifecycle import run_services
from earmark.daemon.runtime.signals import install_reload_handler
from earmark.daemon.runtime.systemd_notify import notify_systemd
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.library import Library, warn_if_library_empty


def serve_shard(settings: Settings, load_settings: Callable[[], Settings]) -> None:
    """Answer other rooms' queries until SIGINT or SIGTERM. On SIGHUP, restart with the result of `load_settings`.

    Raises:
        SettingsError: No broker is set, or its settings are inconsistent.
    """
    _create_required_broker(settings)

    def load_valid_settings() -> Settings:
        new_settings = load_settings()
        _create_required_broker(new_settings)
        return new_settings

    async def run_with_reloads(terminated: asyncio.Event) -> None:
        reload_requested = install_reload_handler()
        current_settings: Settings | None = settings
        while current_settings and not terminated.is_set():
            current_settings = await _run_shard(current_settings, load_valid_settings, reload_requested, terminated)

    run_until_terminated(run_with_reloads)


def _create_required_broker(settings: Settings) -> Broker:
    broker = create_broker(settings)
    if broker is None:
        raise SettingsError("broker is not set; name the one that the rooms use: earmark serve --broker mqtt://HOST")
    return broker


async def _run_shard(
    settings: Settings,
    load_settings: Callable[[], Settings],
    reload_requested: asyncio.Event,
    terminated: asyncio.Event,
) -> Settings | None:
    """Run a shard, and return the settings to restart it with, if it ended for a reload."""
    from earmark.daemon.shards.server import ShardServer

    default_name = f"part-{settings.part.number}" if settings.part else socket.gethostname()
    room = Room(settings.shard_name or default_name)  # it has no input, and uses only the health
    reloader = ConfigReloader(room.health, reload_requested, load_settings)
    with Library(settings.library, read_only=True) as library:
        heartbeat = Heartbeat(RoomGroup([room]), library, notify=notify_systemd)
        server = ShardServer(room.name, _create_required_broker(settings), library, room.health)
        if not (settings.music or settings.music_servers):
            warn_if_library_empty(library)
        await run_services(
            [
                LibraryMonitor(room.health, library, reloader.request_reload),
                *create_music_watchers(room.health, settings),
            ],
            room.health,
            essential_services=[server, heartbeat, reloader],
            terminated=terminated,
        )
    return reloader.new_settings

"""The live daemon of `earmark listen`: all rooms of the settings, on one library."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing
from functools import partial

from earmark.config.settings import Settings
from earmark.daemon.application.checks import check_settings, create_broker
from earmark.daemon.application.engines import create_engine, warm_up_engine
from earmark.daemon.application.inputs import InputFactory, create_rooms
from earmark.daemon.application.music import create_music_watchers
from earmark.daemon.application.outputs import OutputQueues, create_outputs
from earmark.daemon.application.runner import RoomPipeline, run_rooms, run_until_terminated
from earmark.daemon.control.server import ControlServer
from earmark.daemon.maintenance.config_reloader import ConfigReloader
from earmark.daemon.maintenance.integrity_checker import IntegrityChecker
from earmark.daemon.maintenance.library_monitor import LibraryMonitor
from earmark.daemon.outputs.mqtt.switch_commands import SwitchHandover
from earmark.daemon.runtime.signals import install_reload_handler
from earmark.daemon.runtime.systemd_notify import notify_systemd
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.library import Library, warn_if_library_empty


def listen_live(settings: Settings, load_settings: Callable[[], Settings], *, json_output: bool) -> None:
    """Run the live daemon until SIGINT or SIGTERM. On SIGHUP, restart its rooms with the result of `load_settings`.

    Raises:
        SettingsError: `settings` are inconsistent.
        UnreadableError: The input is standard input, and cannot be decoded.
    """
    check_settings(settings)

    def load_valid_settings() -> Settings:
        new_settings = load_settings()
        check_settings(new_settings)
        return new_settings

    async def run_with_reloads(terminated: asyncio.Event) -> None:
        reload_requested = install_reload_handler()
        input_factory = InputFactory()
        queues: Mapping[str, OutputQueues] = {}
        current_settings: Settings | None = settings
        async with aclosing(SwitchHandover()) as handover:
            while current_settings and not terminated.is_set():
                rooms = create_rooms(current_settings)
                handover.adopt_rooms(rooms)
                queues = _assign_queues(rooms, queues)
                input_factory.close_unused_pipes(current_settings)
                before_reload = partial(handover.start_receiving, create_broker(current_settings))
                reloader = ConfigReloader(
                    rooms.health, reload_requested, load_valid_settings, before_reload=before_reload
                )
                await _run_live_rooms(
                    rooms, current_settings, input_factory, queues, reloader, terminated, json_output=json_output
                )
                current_settings = reloader.new_settings

    run_until_terminated(run_with_reloads)


def _assign_queues(rooms: RoomGroup, previous_queues: Mapping[str, OutputQueues]) -> dict[str, OutputQueues]:
    """Return the queues by room name. A new name takes over those of one that is gone, so a rename loses nothing."""
    names = [room.name for room in rooms]
    unassigned_queues = (queues for name, queues in previous_queues.items() if name not in names)
    return {name: previous_queues.get(name) or next(unassigned_queues, None) or OutputQueues() for name in names}


async def _run_live_rooms(
    rooms: RoomGroup,
    settings: Settings,
    input_factory: InputFactory,
    queues: Mapping[str, OutputQueues],
    reloader: ConfigReloader,
    terminated: asyncio.Event,
    *,
    json_output: bool,
) -> None:
    """Run `rooms` until a reload or the end. The setup blocks the event loop, on which nothing is running yet."""
    with _open_room_library(settings) as library:
        if not (settings.shards or settings.music or settings.music_servers):
            warn_if_library_empty(library)
        warm_up_engine()

        outputs = create_outputs(rooms, settings, library, json_output=json_output, is_live=True, queues=queues)
        control_server = ControlServer(rooms, settings.control_socket_path)
        services = [
            *outputs.services,
            control_server,
            IntegrityChecker(rooms.health, settings.library, settings.state),
            LibraryMonitor(rooms.health, library, reloader.request_reload),
            *create_music_watchers(rooms.health, settings, rooms.indexing_failures),
        ]
        pipelines = []
        for room, room_settings in zip(rooms, settings.split_by_room(), strict=True):
            engine_runner, engine_services = create_engine(
                room, room_settings, library, outputs.connections[room], wait_for_shards=False
            )
            services.extend(engine_services)
            audio_input = input_factory.create_input(room, room_settings, partial(control_server.write_block, room))
            pipelines.append(RoomPipeline(room, audio_input, engine_runner))
        await run_rooms(
            pipelines, library, services, essential_services=[reloader], terminated=terminated, notify=notify_systemd
        )


def _open_room_library(settings: Settings) -> Library:
    """Open the library for a room, which changes it only to cache the tracks of shards."""
    from earmark.daemon.shards.track_cache import TrackCache

    if settings.shards:
        return Library(settings.library)
    library = Library(settings.library, read_only=True)
    if TrackCache(library).get_entries():
        library.close()
        library = Library(settings.library)
        TrackCache(library).clear()  # no shard would report that a cached track was deleted
    return library

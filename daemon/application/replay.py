"""`earmark listen --input FILE`: one room on a recording, to its end."""

import asyncio
import logging
import os

from earmark.config.settings import Settings
from earmark.daemon.application.checks import check_settings
from earmark.daemon.application.engines import create_engine, warm_up_engine
from earmark.daemon.application.inputs import create_switch_storage, get_pcm_format, get_pipe_block_length
from earmark.daemon.application.outputs import create_outputs
from earmark.daemon.application.runner import RoomPipeline, run_rooms, run_until_terminated
from earmark.daemon.inputs.file_input import PIPE_STALL_TIMEOUT_S, FileInput
from earmark.daemon.maintenance.directory_watcher import index_directories
from earmark.daemon.maintenance.library_monitor import LibraryMonitor
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.library import Library, warn_if_library_empty
from earmark.index.media.decoder import DEFAULT_BLOCK_LENGTH, STANDARD_INPUT, open_audio

logger = logging.getLogger(__name__)


def listen_to_recording(settings: Settings, path: str, *, json_output: bool, realtime: bool) -> bool:
    """Run the daemon on a file, a pipe or stdin (`-`) to its end. Return False if some music could not be added.

    Raises:
        SettingsError: `settings` are inconsistent.
        UnreadableError: `path` cannot be decoded, or lacks one of `settings.channels`.
    """
    check_settings(settings)
    block_length = get_pipe_block_length(settings)
    is_regular_file = path != STANDARD_INPUT and os.path.isfile(path)
    if is_regular_file and not realtime and not settings.shards:
        block_length = DEFAULT_BLOCK_LENGTH

    with (
        Library(settings.library, read_only=not settings.shards) as library,
        open_audio(path, block_length, pcm_format=get_pcm_format(settings)) as decoder,
    ):
        decoder.check_channels(settings.channels)
        # Index first and not in the background, so that the results do not depend on timing.
        is_indexed = True
        if settings.music:
            is_indexed = asyncio.run(index_directories(settings.music, settings.library, settings.add_options))
        if not settings.shards:
            warn_if_library_empty(library)
        if realtime:
            warm_up_engine()

        # Anything but a regular file may carry a live microphone.
        room = Room(settings.room, None if is_regular_file else create_switch_storage(settings))
        audio_input = FileInput(
            room,
            decoder,
            decoder.sample_rate_hz,
            channels=settings.channels,
            realtime=realtime,
            stall_timeout_s=None if is_regular_file else PIPE_STALL_TIMEOUT_S,
        )

        async def replay_recording(terminated: asyncio.Event) -> None:
            outputs = create_outputs(RoomGroup([room]), settings, library, json_output=json_output, is_live=False)
            engine_runner, engine_services = create_engine(
                room, settings, library, outputs.connections[room], wait_for_shards=not realtime
            )
            services = [*outputs.services, *engine_services]
            if not is_regular_file:
                services.append(LibraryMonitor(room.health, library))
            await run_rooms([RoomPipeline(room, audio_input, engine_runner)], library, services, terminated=terminated)

        run_until_terminated(replay_recording)
        if decoder.is_corrupt:
            logger.warning("%s: it is damaged, and parts were skipped", path)
    return is_indexed

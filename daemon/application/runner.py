"""Runs rooms. Each is a `Room`, an `AudioInput` and an `EngineRunner`; the services of all have one supervisor."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from earmark.daemon.inputs.protocols import AudioInput
from earmark.daemon.runtime.background_logging import log_in_background
from earmark.daemon.runtime.heartbeat import Heartbeat
from earmark.daemon.runtime.lifecycle import Service, run_services
from earmark.daemon.runtime.signals import handle_termination_signals
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.library import Library

if TYPE_CHECKING:
    from earmark.daemon.engine_runner import EngineRunner


class RoomPipeline(NamedTuple):
    room: Room
    audio_input: AudioInput
    engine_runner: "EngineRunner"


def run_until_terminated(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main` on a new event loop with logging off that loop. Its argument is set on SIGINT or SIGTERM."""

    async def run_with_signal_handlers() -> None:
        with handle_termination_signals() as terminated, log_in_background(logging.getLogger("earmark")):
            await main(terminated)

    asyncio.run(run_with_signal_handlers())


async def run_rooms(
    pipelines: Sequence[RoomPipeline],
    library: Library,
    services: Sequence[Service],
    *,
    essential_services: Sequence[Service] = (),
    terminated: asyncio.Event | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> None:
    """Feed each input to its engine until an input or an essential service ends, or `terminated` is set.

    Every play is then stopped, and the services deliver that before they shut down.

    Args:
        notify: Receives sd_notify assignments.
    """
    rooms = RoomGroup([pipeline.room for pipeline in pipelines])

    def is_any_engine_stalled() -> bool:
        return any(pipeline.engine_runner.is_stalled() for pipeline in pipelines)

    async def run_inputs() -> None:
        await wait_first(*(pipeline.audio_input.run(pipeline.engine_runner) for pipeline in pipelines))

    async def stop_all_rooms() -> None:
        async with asyncio.TaskGroup() as task_group:
            for pipeline in pipelines:
                task_group.create_task(_stop_listening(pipeline))

    heartbeat = Heartbeat(rooms, library, notify=notify, is_stalled=is_any_engine_stalled)
    await heartbeat.update_track_count()
    try:
        await run_services(
            [*services, *(room.privacy_switch for room in rooms)],
            rooms.health,
            essential_services=[*essential_services, heartbeat],
            main=run_inputs,
            finalize=stop_all_rooms,
            terminated=terminated,
        )
    finally:
        for room in rooms:
            await room.privacy_switch.wait_until_saved()  # after a reload, the next room reads it from disk


async def _stop_listening(pipeline: RoomPipeline) -> None:
    try:
        await pipeline.engine_runner.close()
    finally:
        pipeline.room.health.update_fields(microphone_state="off", microphone_error=None, microphone_error_code=None)

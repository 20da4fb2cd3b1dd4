"""`earmark doctor`."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.cli.diagnostics import (
    Diagnostic,
    check_broker,
    check_channels,
    check_daemon,
    check_microphone,
    check_storage,
)
from earmark.cli.json_schema import DiagnosticPayload
from earmark.cli.output import print_result
from earmark.cli.room_selection import connect_to_rooms
from earmark.daemon.application.checks import check_settings, create_broker
from earmark.daemon.control.client import ControlClient
from earmark.daemon.control.protocol import ControlError, LevelsReply, StatusReply

METER_RANGE_DB = 90  # below full scale
STATUS_COLUMN_WIDTH = 4
COMPONENT_COLUMN_WIDTH = 12


def run_diagnostics(context: CommandContext, *, duration_s: float) -> int:
    check_settings(context.settings)
    return asyncio.run(_print_diagnostics(context, duration_s))


async def _print_diagnostics(context: CommandContext, duration_s: float) -> int:
    exit_status = EXIT_SUCCESS
    async for diagnostic in _run_checks(context, duration_s):
        payload = DiagnosticPayload(not diagnostic.advice, diagnostic.component, diagnostic.message, diagnostic.advice)
        print_result(context, payload, *_format_diagnostic(diagnostic))
        if diagnostic.advice:
            exit_status = EXIT_FAILURE
    return exit_status


def _format_diagnostic(diagnostic: Diagnostic) -> list[str]:
    status = "FIX" if diagnostic.advice else "ok"
    prefix = f"{status:<{STATUS_COLUMN_WIDTH}}{diagnostic.component:<{COMPONENT_COLUMN_WIDTH}}"
    lines = [prefix + diagnostic.message]
    if diagnostic.advice:
        lines.append(" " * len(prefix) + diagnostic.advice)
    return lines


async def _run_checks(context: CommandContext, duration_s: float) -> AsyncIterator[Diagnostic]:
    try:
        async with connect_to_rooms(context, allow_several=True) as clients:
            for client in clients:
                status = await client.get_status()
                if client.socket_path == context.settings.control_socket_path:
                    for diagnostic in check_daemon(status):
                        yield diagnostic
                elif len(clients) > 1:
                    yield Diagnostic("room", status.room)
                async for diagnostic in _check_audio_input(client, status, duration_s):
                    yield diagnostic
    except ControlError as error:
        yield _describe_control_error(error)
    broker = create_broker(context.settings)
    # Each room has its own topics, which the broker may restrict. Equal results are shown once.
    results = await asyncio.gather(*(check_broker(broker, room.room) for room in context.settings.split_by_room()))
    for diagnostic in dict.fromkeys(results):
        yield diagnostic
    for diagnostic in check_storage(context.settings):
        yield diagnostic


async def _check_audio_input(
    client: ControlClient, status: StatusReply, duration_s: float
) -> AsyncIterator[Diagnostic]:
    for diagnostic in check_microphone(status):
        yield diagnostic
    device = status.device
    if device is None or status.health.microphone_state != "listening":
        return
    try:
        readings = await _measure_levels(client, device.channels, duration_s)
    except ControlError as error:  # the other rooms are still checked
        yield _describe_control_error(error)
        return
    for diagnostic in check_channels(device.channels, readings, device.required_firmware, input_kind=device.kind):
        yield diagnostic


def _describe_control_error(error: ControlError) -> Diagnostic:
    message = str(error)
    return Diagnostic("microphone", message[:1].upper() + message[1:], "Plug it in again, or restart the daemon.")


async def _measure_levels(client: ControlClient, channels: Sequence[int], duration_s: float) -> list[LevelsReply]:
    """Return at least one reading. In a terminal, show a level meter for each channel meanwhile."""
    console = Console(stderr=True)
    columns = ("    {task.description}", BarColumn(complete_style="green"), "{task.fields[level]}")
    readings = []
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as meters:
        task_ids = [meters.add_task(f"channel {channel}", total=METER_RANGE_DB, level="") for channel in channels]
        async for reading in client.stream_levels(duration_s):
            readings.append(reading)
            for task_id, level_db in zip(task_ids, reading.levels_db, strict=True):
                meters.update(task_id, completed=max(0, level_db + METER_RANGE_DB), level=f"{level_db:.0f} dBFS")
    if not readings:
        raise ControlError("the daemon closed the connection before it sent any levels")
    return readings

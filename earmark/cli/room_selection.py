"""Selects the rooms whose inputs `doctor` and `learn` use."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from earmark.cli.context import CommandContext
from earmark.config.loader import SettingsError
from earmark.config.rooms import normalize_room_name
from earmark.daemon.application.control import open_control_client
from earmark.daemon.control.client import ControlClient

INPUT_FLAGS = ("device", "input", "channels")  # each asks for an input other than the running daemon's


@asynccontextmanager
async def connect_to_rooms(context: CommandContext, *, allow_several: bool) -> AsyncIterator[list[ControlClient]]:
    """Yield a client for the room of `--room`, or else one for every room.

    Raises:
        SettingsError: `--room` names no room, or there are several and `allow_several` is False.
        ControlError: The daemon does not answer.
    """
    if not allow_several:  # before any input is opened
        _require_one_room([room.room for room in context.settings.split_by_room()])
    bypass_daemon = any(map(context.setting_flags.get, INPUT_FLAGS))
    async with open_control_client(context.settings, bypass_daemon=bypass_daemon) as client:
        room_names = [client.room_name] if client.room_name else await client.list_rooms()
        if context.setting_flags.get("room") and not client.room_name:
            if normalize_room_name(context.settings.room) not in map(normalize_room_name, room_names):
                raise SettingsError(f"--room must be a room of the running daemon: {', '.join(room_names)}")
            room_names = [context.settings.room]
        if not allow_several:
            _require_one_room(room_names)
        yield [client.select_room(room_name) for room_name in room_names]


def _require_one_room(room_names: Sequence[str]) -> None:
    if len(room_names) > 1:
        raise SettingsError(f"there are several rooms; add --room with one of: {', '.join(room_names)}")

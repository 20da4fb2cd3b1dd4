"""Merges the sources of settings, and resolves the `[rooms.NAME]` sections into the daemon's rooms."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import fields

from earmark.config.settings import Settings

SettingValues = Mapping[str, object]  # by name

# The settings that describe the value of `input`.
INPUT_DETAILS = ("input_username", "input_password", "input_verify_tls", "input_format", "input_rate", "input_channels")
INHERITED_ROOM_SETTINGS = ("separation", "audio_stream")  # a section defaults to the value at the top of the file
OWN_ROOM_SETTINGS = ("input", *INPUT_DETAILS, "device", "channels", "audio_out")
ROOM_SETTINGS = (*OWN_ROOM_SETTINGS, *INHERITED_ROOM_SETTINGS)

_OWN_DEFAULTS = {field.name: field.default for field in fields(Settings) if field.name in OWN_ROOM_SETTINGS}


def merge_values(base: SettingValues, overrides: SettingValues) -> dict[str, object]:
    """Return `base` updated with `overrides`. An `input` or a `device` replaces the former one, with its details."""
    values = dict(base)
    if "input" in overrides or "device" in overrides:
        values.pop("device", None)
        if values.pop("input", None):
            for name in INPUT_DETAILS:
                values.pop(name, None)
    return values | dict(overrides)


def resolve_rooms(
    top_values: SettingValues, sections: Sequence[SettingValues], flag_values: SettingValues
) -> dict[str, object]:
    """Return the arguments of `Settings`.

    The top of the file describes a room unless there are sections and it has no setting of its own room. The flag
    `--room` selects one room, and `--input` or `--device` without it replaces all.

    Args:
        top_values: From the top of the file and the environment.
        sections: Each includes its name as `room`.

    Raises:
        ValueError: The flags do not identify one room.
    """
    values = merge_values(top_values, flag_values)
    if not sections:
        return values
    rooms = [_OWN_DEFAULTS | dict(section) for section in sections]
    if top_values.keys() & {"room", *OWN_ROOM_SETTINGS}:
        rooms.insert(0, {"room": Settings(**top_values).room})  # type: ignore[arg-type]

    if "room" in flag_values:
        for room in rooms:
            if normalize_room_name(str(room["room"])) == normalize_room_name(str(flag_values["room"])):
                return merge_values({**top_values, **room}, flag_values)
    if flag_values.keys() & {"input", "device"}:
        return values
    names = ", ".join(str(room["room"]) for room in rooms)
    if "room" in flag_values:
        raise ValueError(f"--room must be one of: {names}")
    if len(rooms) == 1:
        return merge_values({**top_values, **rooms[0]}, flag_values)
    if own_flags := sorted(flag_values.keys() & set(OWN_ROOM_SETTINGS)):
        raise ValueError(f"--{own_flags[0].replace('_', '-')} needs --room, with one of: {names}")
    return values | {"rooms": tuple({**room, **flag_values} for room in rooms)}


def normalize_room_name(name: str) -> str:
    """Return the form in which two names are equal if they have the same MQTT topics."""
    return unicodedata.normalize("NFC", name)

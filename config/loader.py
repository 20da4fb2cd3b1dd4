"""Load the settings from the file, the environment and the flags, in increasing order of precedence."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

from earmark.config.input_address import InputAddress
from earmark.config.rooms import ROOM_SETTINGS, SettingValues, merge_values, resolve_rooms
from earmark.config.settings import Settings, get_default_config_path

ROOMS_KEY = "rooms"
SETTING_TYPES = {field.name: field.type for field in fields(Settings) if field.name != ROOMS_KEY}
VARIABLE_PREFIX = "EARMARK_"
CONFIG_PATH_VARIABLE = "EARMARK_CONFIG"
# The list-valued settings, with the separator that a variable or a flag uses between their items.
LIST_SEPARATORS = {"music": os.pathsep, "exclude": os.pathsep, "channels": ","}
BOOLEAN_CHOICES = {
    "true": True,
    "false": False,
    "on": True,
    "off": False,
    "yes": True,
    "no": False,
    "1": True,
    "0": False,
}

_URL_SCHEME = re.compile(r"\Ahttps?://", re.IGNORECASE)


class SettingsError(Exception):
    """A setting or a command-line argument is invalid.

    The message names the setting and its source, but never its value, which may be a password.
    """


class EnvironmentSetting(NamedTuple):
    """A setting that is given by an environment variable."""

    name: str
    variable: str
    text: str


def load_settings(config_path: Path | None, environment: Mapping[str, str], flags: Mapping[str, object]) -> Settings:
    """Merge the three sources of settings.

    Args:
        config_path: The value of `--config`, if given. Only the default settings file may be missing.
        environment: The environment variables.
        flags: Flag values by setting name. None or an empty sequence means that the flag was not given.

    Raises:
        SettingsError: The file cannot be read, or a name or a value is invalid.
    """
    file_values: SettingValues = {}
    sections: list[SettingValues] = []
    path = resolve_config_path(config_path, environment)
    if path != get_default_config_path() or os.path.exists(path):
        file_values, sections = _load_file(path)
    environment_values = {
        name: _convert_value(name, _split_list_value(name, text), source=variable)
        for name, variable, text in find_environment_settings(environment)
    }
    flag_values = {
        name: _convert_value(name, _split_list_value(name, value), source="--" + name.replace("_", "-"))
        for name, value in flags.items()
        if value not in (None, (), [])
    }
    try:
        values: dict[str, Any] = resolve_rooms(merge_values(file_values, environment_values), sections, flag_values)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    return Settings(**values)


def resolve_config_path(flag: Path | None, environment: Mapping[str, str]) -> Path:
    """Return the path from `--config`, else from `EARMARK_CONFIG`, else the default."""
    return flag or Path(environment.get(CONFIG_PATH_VARIABLE) or get_default_config_path())


def find_environment_settings(environment: Mapping[str, str]) -> Iterator[EnvironmentSetting]:
    """Yield the setting of each non-empty `EARMARK_` variable.

    Raises:
        SettingsError: A variable names no setting.
    """
    for variable, text in environment.items():
        if variable.startswith(VARIABLE_PREFIX) and variable != CONFIG_PATH_VARIABLE and text:
            name = _resolve_setting_name(variable.removeprefix(VARIABLE_PREFIX), source=variable)
            yield EnvironmentSetting(name, variable, text)


def build_server_environment(settings: Settings) -> dict[str, str]:
    """Return the variables that give a subprocess the music servers of `settings`, outside its command line."""
    return {
        f"{VARIABLE_PREFIX}{server.kind}_{name}".upper(): value
        for server in settings.music_servers
        for name, value in server._asdict().items()
        if name != "kind" and value
    }


def normalize_key(key: str) -> str:
    """Return the canonical form of `key`: letter case is ignored, and hyphens stand for underscores."""
    return key.lower().replace("-", "_")


def _load_file(path: Path) -> tuple[SettingValues, list[SettingValues]]:
    """Return the values at the top of the file, and those of each room's section."""
    top_table: dict[str, object] = {}
    sections: list[SettingValues] = []
    for key, value in _read_toml(path).items():
        if normalize_key(key) != ROOMS_KEY:
            top_table[key] = value
        elif isinstance(value, dict) and all(isinstance(table, dict) for table in value.values()):
            sections += [_convert_section(path, name, table) for name, table in value.items()]
        else:
            raise SettingsError(f"{path}: {key} must be a section per room, such as [rooms.kitchen]")
    return _convert_table(path, top_table), sections


def _convert_section(path: Path, room_name: str, table: Mapping[str, object]) -> SettingValues:
    key_prefix = f"{ROOMS_KEY}.{room_name}."
    values = _convert_table(path, table, key_prefix)
    if misplaced_names := sorted(values.keys() - set(ROOM_SETTINGS)):
        raise SettingsError(
            f"{path}: {key_prefix}{misplaced_names[0]} cannot be set for one room; move it above the first section"
        )
    return values | {"room": _convert_value("room", room_name, f"{path}: the name of a section")}


def _convert_table(path: Path, table: Mapping[str, object], key_prefix: str = "") -> dict[str, object]:
    values: dict[str, object] = {}
    for key, value in table.items():
        source = f"{path}: {key_prefix}{key}"
        if isinstance(value, dict):
            raise SettingsError(f"{source} is a section, but this file has no sections other than [rooms.NAME]")
        name = _resolve_setting_name(key, source)
        if name in values:
            raise SettingsError(f"{source} is set twice")
        if name in LIST_SEPARATORS and not isinstance(value, list):
            value = [value]
        values[name] = _convert_value(name, value, source, base_directory=path.parent)
    return values


def _read_toml(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f'{path}: {error}; expected lines such as: room = "kitchen"') from None


def _resolve_setting_name(key: str, source: str) -> str:
    name = normalize_key(key)
    if name not in SETTING_TYPES:
        nearest_name = difflib.get_close_matches(name, SETTING_TYPES, n=1, cutoff=0)[0]
        raise SettingsError(f"{source} is not a setting; the nearest is {nearest_name}")
    return name


def _split_list_value(name: str, value: object) -> object:
    if name in LIST_SEPARATORS and isinstance(value, str):
        return [item.strip() for item in value.split(LIST_SEPARATORS[name])]
    return value


def _convert_value(name: str, value: object, source: str, base_directory: Path = Path()) -> object:
    """Convert `value` to the type of the setting `name`. Relative paths start from `base_directory`."""
    items = value if isinstance(value, list | tuple) else [value]
    if any("\0" in str(item) for item in items):
        raise SettingsError(f"{source} contains a null character")
    if choices := _get_choices(SETTING_TYPES[name]):
        spelling = str(value).strip().lower().replace("_", "-")
        if spelling == "false" and "off" in choices:
            spelling = "off"
        if spelling not in choices:
            raise SettingsError(f"{source} must be one of: {', '.join(choices)}")
        return choices[spelling]
    if isinstance(value, str):
        value = _normalize_keywords(name, value)
    try:
        return msgspec.convert(value, SETTING_TYPES[name], strict=False, dec_hook=partial(_parse_text, base_directory))
    except msgspec.ValidationError as error:
        raise SettingsError(f"{source}: {error}") from None


def _get_choices(setting_type: object) -> Mapping[str, object]:
    """Return the values of an enumerated type by their spelling, or nothing for any other type."""
    if setting_type is bool:
        return BOOLEAN_CHOICES
    if get_origin(setting_type) is Union:  # an optional one
        setting_type = get_args(setting_type)[0]
    if get_origin(setting_type) is Literal:
        return {str(choice).replace("_", "-"): choice for choice in get_args(setting_type)}
    return {}


def _normalize_keywords(name: str, text: str) -> str:
    """Convert to lower case those parts of a free-form value that are not case-sensitive."""
    if name == "discovery" and text.lower() == "off":
        return "off"
    return _URL_SCHEME.sub(lambda scheme: scheme[0].lower(), text) if name.endswith("_url") else text


def _parse_text(base_directory: Path, value_type: type, text: object) -> object:
    """Construct a type that msgspec does not support natively: a path, or a class of `value_types`."""
    if not text or not isinstance(text, str):
        raise ValueError("Expected a non-empty string in quotes")
    if value_type is Path:
        return base_directory / os.path.expanduser(text)
    if value_type is InputAddress:
        return InputAddress(text, base_directory)
    return value_type(text)

"""`earmark config`."""

import os
from pathlib import Path

from earmark.cli.context import EXIT_SUCCESS, CommandContext
from earmark.cli.json_schema import ConfigPathPayload
from earmark.cli.output import print_result
from earmark.config.input_address import InputAddress
from earmark.config.loader import find_environment_settings, resolve_config_path
from earmark.config.writer import write_settings
from earmark.index.paths import path_to_text


def write_config_file(context: CommandContext, *, save_environment: bool) -> int:
    values: dict[str, object] = {}
    if save_environment:
        from earmark.daemon.application.checks import check_settings  # imported late: only `--save` needs the daemon

        check_settings(context.settings)
        for setting in find_environment_settings(os.environ):
            values[setting.name] = _convert_to_toml_value(getattr(context.settings, setting.name), setting.text)
    path = resolve_config_path(context.config_path, os.environ)
    write_settings(path, values)
    print_result(context, ConfigPathPayload(path_to_text(path)), str(path))
    return EXIT_SUCCESS


def _convert_to_toml_value(value: object, original_text: str) -> object:
    """Return a parsed setting as a TOML type. Strings and addresses keep their `original_text`."""
    if isinstance(value, tuple):
        return [_convert_to_toml_value(item, str(item)) for item in value]
    if isinstance(value, Path):
        return str(value.absolute())
    if isinstance(value, InputAddress) and value.path:
        return value.path
    if isinstance(value, bool | int):
        return value
    return original_text

import inspect
import pkgutil
from datetime import datetime
from pathlib import Path

import pytest

from earmark.cli.parser import COMMANDS, parse_arguments
from earmark.config.loader import SETTING_TYPES

for_each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


@for_each_command
def test_declaration_matches_function_signature_and_settings(command):
    signature = inspect.signature(pkgutil.resolve_name(command.function_path))

    assert set(signature.parameters) == {"context", *command.argument_names}
    assert set(command.setting_names) <= set(SETTING_TYPES)


@for_each_command
def test_help_option_prints_usage(command, capsys):
    assert parse_arguments([command.name, "-h"]) == 0
    assert capsys.readouterr().out.startswith(f"Usage: earmark {command.name} ")


def test_parser_separates_setting_flags_from_arguments():
    invocation = parse_arguments(
        ["listen", "a", "--channels", "0,1", "b", "--no-history", "--audio-out", "-", "--input=-", "--config", "c.toml"]
    )

    assert invocation.setting_flags == {
        "music": ("a", "b"),
        "channels": "0,1",
        "history": False,
        "audio_out": "-",
        "input": "-",
    }
    assert invocation.arguments == {"is_live": False, "realtime": False}
    assert (invocation.config_path, invocation.json_output) == (Path("c.toml"), False)


def test_learn_music_option_is_not_the_music_setting():
    invocation = parse_arguments(["learn", "Side A", "--music"])

    assert invocation.arguments["is_music"] is True
    assert invocation.setting_flags == {}


def test_since_option_is_local_midnight():
    invocation = parse_arguments(["history", "--since", "2027-03-01"])

    assert invocation.arguments["since_unix_s"] == datetime(2027, 3, 1).timestamp()


@pytest.mark.parametrize(
    "arguments",
    [[], ["lisen"], ["list", "--room", "den"], ["identify"], ["separate", "a.wav"], ["history", "--since", "today"]],
)
def test_usage_error_returns_status_2(arguments, capsys):
    assert parse_arguments(arguments) == 2

    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith("Usage: earmark")

import os
import stat
from dataclasses import replace
from pathlib import Path

from earmark.config.loader import load_settings


def test_config_creates_private_file_only_once(earmark):
    path = Path(earmark("config").stdout.strip())
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "#broker" in path.read_text()
    path.write_text('room = "mine"')

    earmark("config")

    assert path.read_text() == 'room = "mine"'


def test_config_save_round_trips_variables_and_keeps_comments(earmark, monkeypatch):
    environment = {
        "EARMARK_ROOM": 'a "b" \\ #ü',
        "EARMARK_MUSIC": "/a b:/c",
        "EARMARK_CHANNELS": "1,2",
        "EARMARK_USERNAME": "me",
        "EARMARK_HISTORY": "false",
    }
    for variable, text in environment.items():
        monkeypatch.setenv(variable, text)

    earmark("config", "--save")
    path = Path(earmark("config", "--save").stdout.strip())  # this run updates existing keys

    saved_settings = load_settings(path, {}, {})
    expected_settings = load_settings(Path(os.devnull), environment, {})
    assert replace(saved_settings, web=None) == replace(expected_settings, web=None)  # `WebAddress` has no equality
    assert "# The MQTT broker" in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

import re
import socket
from importlib.resources import files
from pathlib import Path

import pytest

from earmark.config.loader import SETTING_TYPES, SettingsError, load_settings


@pytest.fixture
def write_config(tmp_path):
    def write_file(text, encoding="utf-8"):
        path = tmp_path / "earmark.toml"
        path.write_bytes(text.encode(encoding))
        return path

    return write_file


def test_defaults_follow_xdg_and_host_name(tmp_path):
    settings = load_settings(None, {}, {})

    assert settings.library == tmp_path / "xdg/data/earmark/library"
    assert settings.room == socket.gethostname()
    assert settings.broker is None


def test_flags_override_environment_which_overrides_file(write_config):
    path = write_config('room = "file"\ndevice = "file"\nusername = "file"\nmusic = "/file"')
    environment = {"EARMARK_ROOM": "variable", "EARMARK_DEVICE": "variable"}

    settings = load_settings(path, environment, {"room": "flag", "device": None, "music": ()})

    assert (settings.room, settings.device, settings.username) == ("flag", "variable", "file")
    assert settings.music == (Path("/file"),)


def test_false_flag_overrides_true_default():
    assert load_settings(None, {}, {"history": False}).history is False


def test_environment_selects_file_and_splits_lists(write_config):
    path = write_config('room = "den"')
    environment = {"EARMARK_CONFIG": str(path), "EARMARK_CHANNELS": "1, 2", "EARMARK_MUSIC": "/a:/b"}

    settings = load_settings(None, environment, {})

    assert settings.room == "den"
    assert settings.channels == (1, 2)
    assert settings.music == (Path("/a"), Path("/b"))


def test_file_paths_are_relative_to_file_or_home(write_config, tmp_path):
    settings = load_settings(write_config('library = "here"\nmusic = ["~/Music"]'), {}, {})

    assert settings.library == tmp_path / "here"
    assert settings.music == (Path.home() / "Music",)


def test_music_directory_from_file_or_argument_is_not_split_at_colon(write_config):
    expected_music = (Path("/music/Live: 1975"),)

    assert load_settings(write_config('music = "/music/Live: 1975"'), {}, {}).music == expected_music
    assert load_settings(None, {}, {"music": ("/music/Live: 1975",)}).music == expected_music


def test_file_may_have_bom_crlf_and_other_key_spellings(write_config):
    path = write_config('Room = "Küche"\r\nCA-File = "/ca"\r\n', "utf-8-sig")

    settings = load_settings(path, {}, {})

    assert (settings.room, settings.ca_file) == ("Küche", Path("/ca"))


def test_template_has_valid_example_for_every_setting(write_config):
    template = files("earmark.config").joinpath("earmark.toml").read_text()
    uncommented_text = re.sub(r"(?m)^#(?=\w)", "", template)

    settings = load_settings(write_config(uncommented_text), {}, {})

    assert [name for name in SETTING_TYPES if f"\n{name} = " not in uncommented_text] == []
    assert settings.broker.host == "homeassistant.local"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('brokr = "x"', "brokr is not a setting; the nearest is broker"),
        ("room = 5", "room: Expected `str`"),
        ('room = ""', "room: Expected `str` of length >= 1"),
        (r'room = "a\u0000"', "room contains a null character"),
        ("channels = [-1]", "channels: Expected `int` >= 0"),
        ('library = ""', "library: Expected a non-empty string"),
        ('broker = "http://host"', "broker: Expected mqtt://"),
        ("room = kitchen", "line 1"),
        ('room = "a"\nROOM = "b"', "ROOM is set twice"),
        ('[mqtt]\nbroker = "mqtt://host"', "no sections"),
    ],
)
def test_invalid_setting_is_rejected_by_name(write_config, text, expected_message):
    with pytest.raises(SettingsError, match=re.escape(expected_message)):
        load_settings(write_config(text), {}, {})


def test_misspelled_variable_is_rejected():
    with pytest.raises(SettingsError, match="EARMARK_ROM is not a setting; the nearest is room"):
        load_settings(None, {"EARMARK_ROM": "den"}, {})


def test_unreadable_file_is_rejected_with_cause(write_config, tmp_path):
    with pytest.raises(SettingsError, match="No such file"):
        load_settings(tmp_path / "missing.toml", {}, {})
    with pytest.raises(SettingsError, match="save it as UTF-8"):
        load_settings(write_config('room = "den"', "utf-16"), {}, {})


@pytest.mark.parametrize(
    "text",
    ['broker = "mqtt://me:hunter2"', 'broker = "mqtt://me:hunter2/@h"', "password = hunter2", 'pasword="hunter2"'],
)
def test_error_message_omits_password(write_config, text):
    with pytest.raises(SettingsError) as exception_info:
        load_settings(write_config(text), {}, {})

    assert "hunter2" not in str(exception_info.value)


def test_keywords_are_case_insensitive(tmp_path):
    path = tmp_path / "case.toml"
    path.write_text('separation = "IVA"\ndiscovery = "Off"\nweb = "OFF"\npart = "2 OF 3"\nroom = "Den"\n')
    environment = {"EARMARK_HISTORY": "No", "EARMARK_LISTENBRAINZ_URL": "HTTPS://host/Path"}

    settings = load_settings(path, environment, {"audio_stream": "Music"})

    assert (settings.separation, settings.audio_stream, settings.discovery) == ("iva", "music", "off")
    assert (bool(settings.web), settings.history, str(settings.part)) == (False, False, "2/3")
    assert (settings.room, settings.listenbrainz_url) == ("Den", "https://host/Path")


@pytest.mark.parametrize(("name", "expected_choices"), [("audio_stream", "speech, music"), ("history", "true, false")])
def test_invalid_choice_lists_choices(tmp_path, name, expected_choices):
    path = tmp_path / "choice.toml"
    path.write_text(f'{name} = "maybe"')

    with pytest.raises(SettingsError, match=f"{name} must be one of: {expected_choices}"):
        load_settings(path, {}, {})

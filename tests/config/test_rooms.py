"""The settings of inputs and of several rooms."""

import pytest

from earmark.config.input_address import InputAddress
from earmark.config.loader import SettingsError, load_settings
from earmark.config.validation import validate_settings
from earmark.config.writer import write_settings

GARAGE_SECTION = '[rooms.garage]\ninput = "rtsp://camera/a"\ninput_password = "secret"\n'
TWO_ROOMS = f'room = "kitchen"\ndevice = "usb"\nchannels = [1]\nseparation = "iva"\n{GARAGE_SECTION}'


@pytest.fixture
def load_rooms(tmp_path):
    def load_from_text(text, **flags):
        (tmp_path / "earmark.toml").write_text(text)
        settings = load_settings(tmp_path / "earmark.toml", {}, flags)
        validate_settings(settings)
        return settings.split_by_room()

    return load_from_text


def test_section_adds_a_room_that_inherits_no_input_settings(load_rooms):
    rooms = load_rooms(TWO_ROOMS)

    assert [(room.room, room.device, str(room.input), room.channels, room.separation) for room in rooms] == [
        ("kitchen", "usb", "None", (1,), "iva"),
        ("garage", None, "rtsp://camera", (), "iva"),
    ]


def test_sections_alone_open_no_local_microphone(load_rooms):
    assert [room.room for room in load_rooms(f"history = false\n{GARAGE_SECTION}")] == ["garage"]


def test_room_flag_selects_one_room(load_rooms):
    (room,) = load_rooms(TWO_ROOMS, room="garage")

    assert (room.room, room.input_password, room.device) == ("garage", "secret", None)


def test_input_flag_does_not_receive_the_password_of_another_input(load_rooms):
    (room,) = load_rooms(TWO_ROOMS, room="garage", input="http://other/")

    assert (str(room.input), room.input_password) == ("http://other", None)


@pytest.mark.parametrize(
    ("text", "flags", "expected_message"),
    [
        (TWO_ROOMS, {"room": "attic"}, "must be one of: kitchen, garage"),
        (TWO_ROOMS, {"audio_out": "pulse"}, "--audio-out needs --room"),
        (f'room = "garage"\n{GARAGE_SECTION}', {}, "two rooms are named garage"),
        (f"{GARAGE_SECTION}history = false", {}, "rooms.garage.history cannot be set for one room"),
        (f'{GARAGE_SECTION}device = "usb"', {}, "both input and device"),
        (f'input = "-"\n{GARAGE_SECTION}', {}, "cannot be one of several rooms"),
        ('[[rooms]]\nroom = "a"', {}, "a section per room"),
        ('input = "-"\ninput_format = "s16le"', {}, "needs all of"),
        ('input_format = "wav"', {}, "must be one of: s16le"),
        ('input = "file:///etc/hostname"', {}, "one of these schemes"),
        ('input = "udp://0.0.0.0"', {}, "LOCAL_ADDRESS:PORT"),
        ('input = "rtsp://viewer:12/secret@camera/"', {}, "%2F"),
        ('input = "rtsp://viewer:secret#1@camera/"', {}, "%23"),
    ],
)
def test_invalid_rooms_are_rejected_without_quoting_a_secret(load_rooms, text, flags, expected_message):
    with pytest.raises(SettingsError, match=expected_message) as raised:
        load_rooms(text, **flags)

    assert "secret" not in str(raised.value).rpartition("earmark.toml")[2]


@pytest.mark.parametrize(
    ("text", "expected_url"),
    [
        ("RTSP://me:p@ss@[::1]/a b?x=1", "rtsp://me:p%40ss@[::1]/a%20b?x=1"),
        ("icecast://radio/room", "http://radio:8000/room"),
        ("udp://@:5004", "udp://0.0.0.0:5004"),
    ],
)
def test_input_address_normalizes_a_url(text, expected_url):
    assert InputAddress(text).build_url() == expected_url


def test_writer_keeps_new_keys_out_of_sections_and_protects_their_secrets(load_rooms, tmp_path):
    path = tmp_path / "written.toml"
    path.write_text(f'{GARAGE_SECTION}#room = "example"\n')
    path.chmod(0o644)

    write_settings(path, {"room": "kitchen"})

    assert [room.room for room in load_rooms(path.read_text())] == ["kitchen", "garage"]
    assert path.stat().st_mode & 0o007 == 0

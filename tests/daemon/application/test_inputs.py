"""The privacy switches of several rooms, across restarts with other settings."""

import pytest

from earmark.config.loader import load_settings
from earmark.daemon.application.inputs import create_rooms
from earmark.daemon.outputs.mqtt.switch_commands import SwitchHandover

FIRST_URL = "rtsp://viewer:secret@first.invalid/audio"
SECOND_URL = "rtsp://second.invalid/audio"


@pytest.fixture
def start_rooms(tmp_path):
    """Return a function that creates a room for each `name=input`, as a new process would."""

    def create_from_file(state="state", **inputs):
        sections = "".join(f'[rooms.{name}]\ninput = "{address}"\n' for name, address in inputs.items())
        (tmp_path / "earmark.toml").write_text(f'state = "{state}"\n{sections}')
        return create_rooms(load_settings(tmp_path / "earmark.toml", {}, {}))

    return create_from_file


async def set_switch(rooms, name, *, is_on):
    switch = rooms.get_room(name).privacy_switch
    switch.set_state(is_on=is_on)
    await switch.wait_until_saved()


def list_rooms_that_are_on(rooms):
    return [room.name for room in rooms if room.privacy_switch.is_on]


@pytest.mark.parametrize(
    ("inputs", "expected_names"),
    [
        ({"bedroom": FIRST_URL, "hall": SECOND_URL}, ["hall"]),
        ({"hall": FIRST_URL, "bedroom": SECOND_URL}, ["bedroom"]),
        ({"bedroom": FIRST_URL.replace("secret", "other"), "hall": SECOND_URL}, ["hall"]),
        ({"bedroom": "rtsp://192.0.2.1/audio", "hall": "RTSP://Second.invalid:554/audio"}, ["hall"]),
        ({"hall": SECOND_URL, "attic": "udp://127.0.0.1:5004"}, ["hall"]),
        ({"hall": "-"}, []),
    ],
)
async def test_switch_follows_its_input_and_an_unknown_input_starts_off(start_rooms, inputs, expected_names):
    await set_switch(start_rooms(bedroom=FIRST_URL, hall=SECOND_URL), "bedroom", is_on=False)

    assert list_rooms_that_are_on(start_rooms(**inputs)) == expected_names


async def test_new_room_starts_on_if_no_switch_is_off(start_rooms):
    rooms = start_rooms(bedroom=FIRST_URL)
    await set_switch(rooms, "bedroom", is_on=False)
    await set_switch(rooms, "bedroom", is_on=True)

    assert list_rooms_that_are_on(start_rooms(bedroom=FIRST_URL, hall=SECOND_URL)) == ["bedroom", "hall"]


async def test_room_that_started_off_stays_off_when_the_last_other_turns_on(start_rooms):
    await set_switch(start_rooms(bedroom=FIRST_URL), "bedroom", is_on=False)
    await set_switch(start_rooms(bedroom=FIRST_URL, hall=SECOND_URL), "bedroom", is_on=True)

    assert list_rooms_that_are_on(start_rooms(bedroom=FIRST_URL, hall=SECOND_URL)) == ["bedroom"]


async def test_off_under_another_address_overrides_an_older_on(start_rooms):
    await set_switch(start_rooms(bedroom=FIRST_URL), "bedroom", is_on=True)
    await set_switch(start_rooms(bedroom="rtsp://192.0.2.1/audio"), "bedroom", is_on=False)

    assert list_rooms_that_are_on(start_rooms(bedroom=FIRST_URL)) == []


async def test_standard_input_starts_off_while_any_switch_is_off(start_rooms):
    await set_switch(start_rooms(bedroom=FIRST_URL), "bedroom", is_on=False)
    rooms = start_rooms(hall="-")
    await set_switch(rooms, "hall", is_on=True)

    assert rooms.get_room("hall").privacy_switch.storage.read_state() is True
    assert list_rooms_that_are_on(start_rooms(hall="-")) == []


async def test_marker_of_the_first_release_holds_each_room_off_until_its_own_on(start_rooms, tmp_path):
    await set_switch(start_rooms(bedroom=FIRST_URL), "bedroom", is_on=True)
    (tmp_path / "state" / "b0cabb4ae2643be7.off").touch()
    rooms = start_rooms(bedroom=FIRST_URL, hall=SECOND_URL)
    assert list_rooms_that_are_on(rooms) == []

    await set_switch(rooms, "hall", is_on=True)

    assert list_rooms_that_are_on(start_rooms(bedroom=FIRST_URL, hall=SECOND_URL)) == ["hall"]


async def test_handover_carries_each_switch_to_a_new_state_directory(start_rooms):
    handover = SwitchHandover()
    rooms = start_rooms(bedroom=FIRST_URL, hall=SECOND_URL)
    handover.adopt_rooms(rooms)
    await set_switch(rooms, "bedroom", is_on=False)

    rooms = start_rooms("moved", hall=FIRST_URL, bedroom=SECOND_URL, attic="udp://127.0.0.1:5004")
    handover.adopt_rooms(rooms)
    for room in rooms:
        await room.privacy_switch.wait_until_saved()

    assert [room.name for room in rooms if room.privacy_switch.storage.read_state()] == ["bedroom"]

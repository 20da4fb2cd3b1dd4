import asyncio

import pytest

from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.messages import PrivacySwitchChanged
from earmark.daemon.state.privacy_switch import PrivacySwitch, parse_switch_state
from earmark.daemon.state.switch_storage import SwitchStorage
from tests.support.event_bus import run_in_background
from tests.support.servers import wait_until


@pytest.fixture
def storage(tmp_path):
    return SwitchStorage(tmp_path / "state", tmp_path / "runtime")


@pytest.fixture
def health():
    return HealthMonitor(EventBus())


@pytest.fixture
def create_switch(storage, health):
    return lambda: PrivacySwitch(EventBus(), health, storage, poll_interval_s=0.01)


@pytest.mark.parametrize(
    ("payload", "expected_state"), [(b"ON", True), (b" off\n", False), (b"", None), (b"1", None), (b"\xff", None)]
)
def test_parse_switch_state_accepts_only_on_and_off(payload, expected_state):
    assert parse_switch_state(payload) is expected_state


async def test_set_state_applies_at_once_and_publishes_each_change():
    bus = EventBus()
    messages = []
    bus.subscribe(PrivacySwitchChanged, messages.append)
    switch = PrivacySwitch(bus, HealthMonitor(bus))
    waiter = asyncio.create_task(switch.wait_for_state(is_on=False))

    switch.set_state(is_on=True)
    switch.set_state(is_on=False)

    assert not switch.is_on
    assert messages == [PrivacySwitchChanged(is_on=False)]
    await waiter


@pytest.mark.parametrize("states", [[False], [False, True], [False, True, False]])
async def test_last_state_survives_a_restart_even_if_set_during_a_write(create_switch, states):
    switch = create_switch()

    for is_on in states:
        switch.set_state(is_on=is_on)
        await asyncio.sleep(0)
    await switch.wait_until_saved()

    assert create_switch().is_on == states[-1]


async def test_any_off_marker_holds_the_switch_off_until_on_removes_all(create_switch, storage):
    storage.state_directory.mkdir()
    for name in "b0cabb4ae2643be7.off", "d4174503118ffcc0.off", "microphone.on":
        (storage.state_directory / name).touch()
    switch = create_switch()
    assert not switch.is_on

    switch.set_state(is_on=True)
    await switch.wait_until_saved()

    assert [path.name for path in storage.state_directory.iterdir()] == ["microphone.on"]


def test_switch_is_off_if_the_state_directory_cannot_be_listed(create_switch, storage):
    storage.state_directory.symlink_to(storage.state_directory)

    assert not create_switch().is_on


async def test_unsaved_off_is_reported_survives_a_restart_and_is_saved_later(create_switch, storage, health):
    storage.state_directory.touch()  # a file in place of the directory
    switch = create_switch()

    switch.set_state(is_on=False)
    await switch.wait_until_saved()

    assert (switch.is_on, switch.is_saved) == (False, False)
    assert "is off, but cannot be saved" in health.current.warnings[0]
    restarted_switch = create_switch()
    assert not restarted_switch.is_on

    storage.state_directory.unlink()
    async with run_in_background(restarted_switch):
        await wait_until(lambda: restarted_switch.is_saved)
    assert health.current.warnings == ()
    assert SwitchStorage(storage.state_directory).read_state() is False
    assert not storage.has_volatile_off()


async def test_running_switch_follows_another_process(create_switch):
    switch = create_switch()
    other_switch = create_switch()

    async with run_in_background(switch):
        other_switch.set_state(is_on=False)
        await wait_until(lambda: not switch.is_on)
        other_switch.set_state(is_on=True)
        await wait_until(lambda: switch.is_on)


async def test_running_switch_stays_off_when_the_state_directory_vanishes(create_switch, storage, tmp_path):
    storage.write_state(False)
    switch = create_switch()
    storage.state_directory.rename(tmp_path / "unmounted")

    async with run_in_background(switch):
        await asyncio.sleep(0.05)

    assert not switch.is_on

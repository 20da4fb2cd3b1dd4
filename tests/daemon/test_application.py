import json
from dataclasses import replace

import aiohttp
import pytest

from earmark.config.loader import SettingsError
from earmark.config.settings import Settings
from earmark.config.value_types import BrokerUrl, WebAddress
from earmark.daemon.application.checks import check_settings
from earmark.daemon.application.control import open_control_client
from earmark.daemon.application.inputs import create_switch_storage
from earmark.daemon.application.outputs import OutputQueues, create_outputs
from earmark.daemon.application.runner import RoomPipeline, run_rooms
from earmark.daemon.engine_runner import EngineRunner
from earmark.daemon.inputs.file_input import FileInput
from earmark.daemon.outputs.history.store import HistoryStore
from earmark.daemon.state.messages import TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.engine.events import PositionCorrection, Started, Stopped
from earmark.engine.parameters import SeparationOptions
from earmark.index.ingest.add import add
from earmark.index.track import Track
from tests.support.audio_files import get_excerpt, write_song
from tests.support.event_bus import publish_play, publish_started, run_in_background
from tests.support.servers import find_free_port, is_port_open, wait_until


@pytest.fixture
def settings(mosquitto, tmp_path):
    broker = BrokerUrl(f"mqtt://127.0.0.1:{mosquitto.port}")
    return Settings(room="kitchen", state=tmp_path / "state", broker=broker, web=WebAddress("off"))


async def test_privacy_switch_stays_off_after_the_room_is_renamed(settings):
    switch = Room(settings.room, create_switch_storage(settings)).privacy_switch
    switch.set_state(is_on=False)
    await switch.wait_until_saved()

    assert not Room("hall", create_switch_storage(replace(settings, room="hall"))).privacy_switch.is_on


async def test_control_client_for_another_device_obeys_saved_off(settings):
    create_switch_storage(settings).write_state(False)

    async with open_control_client(replace(settings, room="hall", device="other"), bypass_daemon=True) as client:
        status = await client.get_status()

    assert (status.is_switch_on, status.health.microphone_state, status.device) == (False, "off", None)


def test_check_settings_rejects_a_missing_ca_file(tmp_path):
    with pytest.raises(SettingsError, match=r"ca_file: .*missing\.pem"):
        check_settings(Settings(broker=BrokerUrl("mqtts://localhost"), ca_file=tmp_path / "missing.pem"))


async def test_position_correction_reaches_every_output_without_an_event(
    settings, mosquitto, empty_library, tmp_path, capfd
):
    track = add(empty_library, write_song(tmp_path / "a.flac", lyrics="[00:00]One\n[50:00]Two"))[0].track
    port = find_free_port()
    settings = replace(settings, web=WebAddress(f"127.0.0.1:{port}"))
    room = Room("kitchen")
    outputs = create_outputs(RoomGroup([room]), settings, empty_library, json_output=True, is_live=True)
    mosquitto.start()

    async with (
        mosquitto.subscribe_to_room() as subscriber,
        run_in_background(*outputs.services),
        aiohttp.ClientSession() as client,
    ):
        await wait_until(lambda: is_port_open(port))
        publish_started(room, track)
        await subscriber.wait_for_message("events")
        async with client.get(f"http://127.0.0.1:{port}/api/feed") as feed:
            await feed.content.readline()
            room.state.publish_event(PositionCorrection(1.0, track, 3001, speed=1.0, pitch=1.0, confidence=1.0))
            page_state = json.loads(await feed.content.readline())["state"]
        await subscriber.wait_for_message("lyric", b"Two")
        assert json.loads(subscriber.latest_payloads["now_playing"])["position"] == 3001
        assert page_state["playing"]["position"] == pytest.approx(3001, abs=3)
        room.state.publish_event(Stopped(2.0, track, 3002.0, heard=2.0))
        assert json.loads(await subscriber.wait_for_message("events"))["event"] == "stopped"

    assert [json.loads(line)["event"] for line in capfd.readouterr().out.splitlines()] == ["started", "stopped"]
    assert len(list(HistoryStore(settings.history_path).search_plays())) == 1


async def test_queued_events_and_plays_outlive_a_reload(settings, mosquitto, empty_library):
    track = Track("track", None, "Title")
    queues = {"kitchen": OutputQueues()}
    settings.state.touch()  # a file in place of the directory makes the history unwritable

    room = Room("kitchen")
    outputs = create_outputs(RoomGroup([room]), settings, empty_library, json_output=True, is_live=True, queues=queues)
    async with run_in_background(*outputs.services):
        publish_play(room, track, duration_s=2.0)

    settings.state.unlink()
    mosquitto.start()
    outputs = create_outputs(
        RoomGroup([Room("kitchen")]), settings, empty_library, json_output=True, is_live=True, queues=queues
    )
    async with mosquitto.subscribe_to_room() as subscriber, run_in_background(*outputs.services):
        event_names = [json.loads(await subscriber.wait_for_message("events"))["event"] for _ in range(2)]

    assert event_names == ["started", "stopped"]
    assert len(list(HistoryStore(settings.history_path).search_plays())) == 1


async def test_run_rooms_recognizes_music_despite_a_failing_output(library):
    room = Room("kitchen")
    event_types = []
    room.bus.subscribe(TimestampedEvent, lambda message: event_types.append(type(message.event)))

    class FailingOutput:
        async def run(self, shutdown):
            raise RuntimeError

    audio_input = FileInput(room, [get_excerpt("First", 3, 6)[:, None]], SAMPLE_RATE_HZ)
    pipeline = RoomPipeline(room, audio_input, EngineRunner(room, library, SeparationOptions("off")))
    await run_rooms([pipeline], library, [FailingOutput()])

    health = room.health.current
    assert event_types == [Started, Stopped]
    assert (health.microphone_state, health.track_count) == ("off", len(library))
    assert health.warnings == ("The service FailingOutput failed with RuntimeError.",)

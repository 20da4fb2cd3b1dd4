"""Discovery and the manual's automations in a real Home Assistant. docs/home-assistant.md says how to run this."""

import asyncio
import json
import os
import re
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE

import pytest

from earmark.daemon.outputs.mqtt.connection import Broker
from earmark.daemon.outputs.mqtt.publisher import MqttPublisher
from earmark.daemon.state.lyrics_sync import LyricsSynchronizer
from earmark.daemon.state.room import Room
from earmark.engine.events import Stopped, Stream, Streams
from earmark.index.ingest.add import add
from earmark.index.track import Track
from tests.support.audio_files import generate_png, write_song
from tests.support.event_bus import publish_play, publish_started, run_in_background
from tests.support.servers import WAIT_TIMEOUT_S, find_free_port, wait_until

MANUAL_PATH = Path(__file__).parents[1] / "docs/home-assistant.md"
SCRIPT_PATH = Path(__file__).parent / "support/home_assistant.py"
MAX_STATE_LENGTH = 255  # of Home Assistant

pytestmark = [pytest.mark.slow, pytest.mark.skipif("HASS_PYTHON" not in os.environ, reason="needs HASS_PYTHON")]


class HomeAssistant:
    """A client of the process that runs `SCRIPT_PATH`."""

    def __init__(self, process):
        self._process = process
        self.latest_values = {}  # states by entity id without the room's prefix, and service data by domain

    async def wait_for_values(self, **expected_values):
        async with asyncio.timeout(3 * WAIT_TIMEOUT_S):
            while not expected_values.items() <= self.latest_values.items():
                name, value = json.loads(await self._process.stdout.readline())
                print(name, repr(value)[:80])
                self.latest_values[re.sub(r"^\w+\.earmark_kitchen_", "", name)] = value

    def call_service(self, domain, service, entity_id):
        self._process.stdin.write(json.dumps([domain, service, {"entity_id": entity_id}]).encode() + b"\n")


@pytest.fixture
async def home_assistant(mosquitto, tmp_path):
    """Start Home Assistant with the manual's automations. An error about Earmark in its log fails the test."""
    mosquitto.start()
    (tmp_path / "configuration.yaml").touch()
    automations_yaml = re.search(r"```yaml\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)[1]
    arguments = [SCRIPT_PATH, tmp_path, mosquitto.port, find_free_port(), automations_yaml]
    command = [os.environ["HASS_PYTHON"], "-I", *map(str, arguments)]
    log_path = tmp_path / "log"
    with log_path.open("w") as log_file:
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=log_file)
    yield HomeAssistant(process)
    process.kill()
    await process.wait()
    assert not re.findall(r".*(?:earmark|[Tt]emplate|Traceback).*", log_path.read_text())


async def test_room_is_discovered_as_device_and_documented_automations_run(
    home_assistant, mosquitto, empty_library, tmp_path
):
    cover = generate_png()
    # The title is a reserved state. The artist is too long for a state, and looks like a template.
    tags = {"title": "None", "artist": "{{1}}" * 90, "album": "Kind of Blue", "lyrics": "[00:00]One\n[00:01]Two"}
    track = add(empty_library, write_song(tmp_path / "a.flac", cover=cover, **tags))[0].track
    room = Room("kitchen")
    publisher = MqttPublisher(
        room, Broker("127.0.0.1", mosquitto.port), empty_library, discovery_prefix="homeassistant"
    )
    wait_for_values = home_assistant.wait_for_values

    async with run_in_background(LyricsSynchronizer(room, empty_library), publisher):
        room.health.update_fields(microphone_state="listening", track_count=1, overrun_count=2)
        await wait_for_values(playing="off", title="unknown", cover="unavailable", someone_speaking="off")
        await wait_for_values(listening="on", microphone="listening", tracks="1", overruns="2")
        await wait_for_values(problem="none", heard="unknown")

        publish_started(room, track)
        room.state.publish_event(Streams(0, (Stream("a", "speech", level_db=-30),)))
        await wait_for_values(playing="on", title="None\u200b", artist=tags["artist"][:MAX_STATE_LENGTH], lyric="Two")
        await wait_for_values(someone_speaking="on", image_bytes=cover.hex(), image_type="image/png")
        await wait_for_values(light={"entity_id": ["light.kitchen"], "brightness_pct": 20})

        room.state.publish_event(Stopped(0, track, position=5, heard=5))
        await wait_for_values(playing="off", album="unknown", lyric="unknown", cover="unavailable")
        publish_started(room, replace(track, artist=None, cover=None))
        await wait_for_values(playing="on", artist="unknown", cover="unavailable")

        assert "notify" not in home_assistant.latest_values
        publish_play(room, Track("b", None, "Washing machine", kind="sound"), duration_s=5)
        await wait_for_values(notify={"message": "The washing is done."})

        home_assistant.call_service("input_boolean", "turn_on", "input_boolean.guests")
        await wait_for_values(listening="off")
        assert not room.privacy_switch.is_on
        home_assistant.call_service("input_boolean", "turn_off", "input_boolean.guests")
        await wait_until(lambda: room.privacy_switch.is_on)
    await wait_for_values(playing="unavailable", listening="unavailable")

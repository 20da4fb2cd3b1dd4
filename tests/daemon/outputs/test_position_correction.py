import json

import aiohttp
import pytest

from earmark.daemon.outputs.console import ConsoleOutput
from earmark.daemon.outputs.history.recorder import HistoryRecorder
from earmark.daemon.outputs.mqtt.connection import Broker
from earmark.daemon.outputs.mqtt.publisher import MqttPublisher
from earmark.daemon.outputs.web.server import WebServer
from earmark.daemon.state.lyrics_sync import LyricsSynchronizer
from earmark.daemon.state.room_group import RoomGroup
from earmark.engine.events import PositionCorrection, Stopped
from earmark.index.ingest.add import add
from tests.support.audio_files import write_song
from tests.support.event_bus import publish_started, run_in_background
from tests.support.servers import is_port_open, wait_until


async def test_position_correction_updates_every_output_without_event(
    mosquitto, room, empty_library, history_store, port, tmp_path, capsys
):
    track = add(empty_library, write_song(tmp_path / "a.flac", lyrics="[00:00]One\n[50:00]Two"))[0].track
    services = [
        ConsoleOutput(room, json_output=True, is_live=True),
        LyricsSynchronizer(room, empty_library),
        HistoryRecorder(room, history_store),
        MqttPublisher(room, Broker("127.0.0.1", mosquitto.port), empty_library),
        WebServer(RoomGroup([room]), empty_library, history_store, host="127.0.0.1", port=port),
    ]
    mosquitto.start()

    async with (
        mosquitto.subscribe_to_room() as subscriber,
        run_in_background(*services),
        aiohttp.ClientSession() as client,
    ):
        await wait_until(lambda: is_port_open(port))
        publish_started(room, track)
        await subscriber.wait_for_message("events")
        async with client.get(f"http://127.0.0.1:{port}/api/feed") as feed:
            await feed.content.readline()
            room.state.publish_event(PositionCorrection(1, track, 3001, speed=1, pitch=1, confidence=1))
            feed_position_s = json.loads(await feed.content.readline())["state"]["playing"]["position"]
        await subscriber.wait_for_message("lyric", b"Two")
        assert json.loads(subscriber.latest_payloads["now_playing"])["position"] == 3001
        assert feed_position_s == pytest.approx(3001, abs=3)

        room.state.publish_event(Stopped(2, track, position=3002, heard=2))
        assert json.loads(await subscriber.wait_for_message("events"))["event"] == "stopped"

    assert [json.loads(line)["event"] for line in capsys.readouterr().out.splitlines()] == ["started", "stopped"]
    assert len(list(history_store.search_plays())) == 1

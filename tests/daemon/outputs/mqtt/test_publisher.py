import json
import ssl
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import aiomqtt
import pytest
import trustme

from earmark.daemon.outputs.mqtt.connection import Broker
from earmark.daemon.outputs.mqtt.outbox import Outbox
from earmark.daemon.outputs.mqtt.presence import generate_client_id
from earmark.daemon.outputs.mqtt.publisher import MqttPublisher
from earmark.daemon.outputs.mqtt.switch_commands import SwitchHandover
from earmark.daemon.state.event_schema import encode_json
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.daemon.state.switch_storage import SwitchStorage
from earmark.engine.events import Started, Stopped, Stream, Streams
from earmark.index.errors import LibraryError
from earmark.index.json_schema import build_track_payload
from tests.support.audio_files import generate_png
from tests.support.event_bus import run_in_background
from tests.support.servers import wait_until


class UnreadableLibrary:
    def cover(self, track):
        raise LibraryError("input/output error")


@pytest.fixture
def storage(tmp_path):
    return SwitchStorage(tmp_path / "state")


@pytest.fixture
def run_publisher(mosquitto, library, storage):
    @asynccontextmanager
    async def run_in_room(room_name="kitchen", *, library=library, storage=storage, outbox=None, **credentials):
        room = Room(room_name, storage)
        broker = Broker("127.0.0.1", mosquitto.port, **credentials)
        async with run_in_background(MqttPublisher(room, broker, library, outbox=outbox)):
            yield room

    return run_in_room


@pytest.fixture
def started(library):
    return Started(at=1, track=library.tracks()[1], position=5, speed=1, pitch=1, confidence=1)


async def test_late_subscriber_receives_retained_state_but_no_events(mosquitto, run_publisher, started):
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber, run_publisher() as room:
        room.state.publish_event(started)
        event = json.loads(await subscriber.wait_for_message("events"))
        async with mosquitto.subscribe_to_room() as late_subscriber:
            payloads = await late_subscriber.get_latest_payloads()

    now_playing = json.loads(payloads["now_playing"])
    assert (now_playing["track"], now_playing["position"], now_playing["time"]) == (event["track"], 5, event["time"])
    assert (payloads["cover"], payloads["status"], payloads["listening"]) == (generate_png(), b"online", b"ON")
    assert json.loads(payloads["health"])["overruns"] == 0
    assert "events" not in payloads


async def test_publisher_reports_audible_music(mosquitto, run_publisher):
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber, run_publisher() as room:
        assert await subscriber.wait_for_message("music_audible") == b"OFF"
        room.state.set_music_audible(True)
        assert await subscriber.wait_for_message("music_audible") == b"ON"


async def test_publisher_delivers_cover_before_event(mosquitto, run_publisher, started):
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber, run_publisher() as room:
        await subscriber.wait_for_message("status", b"online")
        room.state.publish_event(started)
        await subscriber.wait_for_message("now_playing", b"title")

        assert subscriber.latest_payloads["cover"] == generate_png()
        assert "events" not in subscriber.latest_payloads


async def test_unreadable_cover_is_warning_and_event_is_still_published(mosquitto, run_publisher, started):
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber, run_publisher(library=UnreadableLibrary()) as room:
        room.state.publish_event(started)
        await subscriber.wait_for_message("events")

    assert subscriber.latest_payloads["cover"] == b""
    assert json.loads(subscriber.latest_payloads["health"])["warnings"] == ["Cannot read the cover: input/output error"]


async def test_clean_shutdown_clears_now_playing_and_publishes_offline(mosquitto, run_publisher, started):
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        async with run_publisher() as room:
            room.state.publish_event(started)
            await subscriber.wait_for_message("events")
            room.state.publish_event(Stopped(at=9, track=started.track, position=13, heard=8))
        await subscriber.wait_for_message("status", b"offline")

    payloads = subscriber.latest_payloads
    assert json.loads(payloads["now_playing"]) == {"track": None}
    assert payloads["cover"] == b""
    assert json.loads(payloads["events"])["event"] == "stopped"


async def test_learned_sound_is_event_but_not_now_playing(mosquitto, run_publisher, started):
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber, run_publisher() as room:
        room.state.publish_event(replace(started, track=replace(started.track, kind="sound")))
        await subscriber.wait_for_message("events")

        assert json.loads(subscriber.latest_payloads["now_playing"]) == {"track": None}


async def test_streams_are_retained_and_louder_track_is_now_playing(mosquitto, run_publisher, started, library):
    other_track = library.tracks()[2]
    streams = (
        Stream("music-1", "music", -20.04, 90.2, started.track),
        Stream("music-2", "music", -30, None, other_track),
    )
    mosquitto.start()

    async with mosquitto.subscribe_to_room() as subscriber, run_publisher() as room:
        for event in started, replace(started, track=other_track), Streams(2, streams):
            room.state.publish_event(event)
        published_streams = json.loads(await subscriber.wait_for_message("events", b'"streams"'))["streams"]

    payloads = subscriber.latest_payloads
    expected_track = json.loads(encode_json(build_track_payload(started.track)))
    assert json.loads(payloads["streams"]) == {"streams": published_streams}
    assert [(stream["level_db"], stream["direction_deg"]) for stream in published_streams] == [(-20, 90), (-30, None)]
    assert json.loads(payloads["now_playing"])["track"] == published_streams[0]["track"] == expected_track


async def test_publisher_restores_state_and_delivers_events_in_order_after_outage(
    mosquitto, run_publisher, started, caplog
):
    mosquitto.start()
    async with run_publisher() as room:
        async with mosquitto.subscribe_to_room() as subscriber:
            await subscriber.wait_for_message("status", b"online")
        mosquitto.stop()
        await wait_until(lambda: "No connection" in caplog.text)
        for time_s in range(20):
            room.state.publish_event(replace(started, at=time_s))

        # Mosquitto restarts without subscriptions, so refuse the publisher until the subscriber has connected.
        mosquitto.start(mosquitto.create_password_file("home", "secret"))
        async with mosquitto.subscribe_to_room(username="home", password="secret") as subscriber:
            mosquitto.allow_anonymous_clients()
            events = [json.loads(await subscriber.wait_for_message("events")) for _ in range(20)]

    assert [event["at"] for event in events] == list(range(20))
    assert subscriber.latest_payloads["status"] == b"online"
    assert subscriber.latest_payloads["cover"] == generate_png()


async def test_outbox_carries_undelivered_events_to_next_publisher(mosquitto, run_publisher, started, caplog):
    outbox = Outbox()
    async with run_publisher(outbox=outbox) as room:
        room.state.publish_event(started)
    assert "Events not delivered to the broker: 1." in caplog.text

    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber, run_publisher(outbox=outbox):
        assert json.loads(await subscriber.wait_for_message("events"))["event"] == "started"
        assert json.loads(subscriber.latest_payloads["now_playing"]) == {"track": None}


async def test_switch_ignores_invalid_and_retained_commands(mosquitto, run_publisher, storage):
    mosquitto.start()
    storage.write_state(False)
    async with mosquitto.subscribe_to_room() as subscriber:
        await subscriber.set_privacy_switch("ON", retain=True)
        async with run_publisher() as room:
            await subscriber.wait_for_message("status", b"online")
            await subscriber.set_privacy_switch(b"\xff maybe")
            await subscriber.wait_for_message("listening/set", b"maybe")
            assert not room.privacy_switch.is_on
            assert subscriber.latest_payloads["listening"] == b"OFF"

            await subscriber.set_privacy_switch("on\n")
            await subscriber.wait_for_message("listening", b"ON")
            assert storage.read_state() is True


async def test_publisher_supports_login_and_tls_and_logs_failures_without_password(
    mosquitto, run_publisher, tmp_path, caplog
):
    authority = trustme.CA()
    tls_context = ssl.create_default_context()
    authority.configure_trust(tls_context)
    pem_path = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem_path)
    mosquitto.start(mosquitto.create_password_file("me", "hunter2"), f"certfile {pem_path}", f"keyfile {pem_path}")
    credentials = {"username": "me", "password": "hunter2", "tls_context": tls_context}

    async with run_publisher(**credentials | {"password": "hunter3"}):
        await wait_until(lambda: "Not authorized" in caplog.text)
    async with run_publisher(**credentials | {"tls_context": ssl.create_default_context()}):
        await wait_until(lambda: "certificate verify failed" in caplog.text)
    async with mosquitto.subscribe_to_room(**credentials) as subscriber, run_publisher(**credentials):
        await subscriber.wait_for_message("status", b"online")

    assert caplog.text.count("Not authorized") == 1
    assert "hunter" not in caplog.text


async def test_room_name_cannot_become_wildcard_or_extra_topic_level(mosquitto, run_publisher):
    mosquitto.start()
    async with mosquitto.subscribe_to_room("Küche %231%2F2 %2B%0A") as subscriber, run_publisher("Küche #1/2 +\n"):
        assert await subscriber.wait_for_message("status") == b"online"


@pytest.mark.parametrize(
    ("was_on", "commands", "expected_state"),
    [(True, ["OFF"], b"OFF"), (True, ["OFF", "ON"], b"ON"), (False, ["ON"], b"OFF")],
)
async def test_commands_queued_while_disconnected_can_only_end_in_off_or_no_change(
    mosquitto, run_publisher, storage, was_on, commands, expected_state
):
    mosquitto.start()
    storage.write_state(was_on)
    async with run_publisher():
        pass
    async with mosquitto.subscribe_to_room() as subscriber:
        for command in commands:
            await subscriber.set_privacy_switch(command)
        async with run_publisher():
            await subscriber.wait_for_message("status", b"online")

        assert (await subscriber.get_latest_payloads())["listening"] == expected_state


async def test_retained_off_is_obeyed_until_on_clears_it(mosquitto, run_publisher):
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        await subscriber.set_privacy_switch("OFF", retain=True)
        async with run_publisher() as room:
            await subscriber.wait_for_message("listening", b"OFF")
            room.privacy_switch.set_state(is_on=True)
            await subscriber.wait_for_message("listening", b"ON")

    async with run_publisher() as room:
        pass
    assert room.privacy_switch.is_on


async def test_off_that_cannot_be_saved_is_restored_from_the_broker(mosquitto, run_publisher, storage):
    mosquitto.start()
    storage.state_directory.touch()  # a file in place of the directory
    async with run_publisher() as room:
        room.privacy_switch.set_state(is_on=False)

    async with run_publisher() as restarted_room:
        await wait_until(lambda: not restarted_room.privacy_switch.is_on)


async def test_handover_applies_qos0_off_between_two_rooms_and_carries_it_over(mosquitto, storage):
    mosquitto.start()
    old_room = Room("kitchen")
    old_switch = old_room.privacy_switch
    async with aclosing(SwitchHandover()) as handover, mosquitto.subscribe_to_room() as subscriber:
        handover.adopt_rooms(RoomGroup([old_room]))
        await handover.start_receiving(Broker("127.0.0.1", mosquitto.port))
        await subscriber.client.publish("earmark/kitchen/listening/set", "OFF", qos=0)
        await wait_until(lambda: not old_switch.is_on)

        new_room = Room("hall", storage)
        new_switch = new_room.privacy_switch
        handover.adopt_rooms(RoomGroup([new_room]))
        await new_switch.wait_until_saved()

    assert (new_switch.is_on, storage.read_state()) == (False, False)


@pytest.mark.parametrize("second_state_name", ["other", "state"], ids=["own client id", "same client id"])
async def test_daemons_with_one_room_name_report_each_other_and_both_obey_off(
    mosquitto, run_publisher, tmp_path, caplog, second_state_name
):
    def is_reported(room):
        return any("same room name" in warning for warning in room.health.current.warnings)

    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber, run_publisher() as first_room:
        await subscriber.wait_for_message("status", b"online")
        async with run_publisher(storage=SwitchStorage(tmp_path / second_state_name)) as second_room:
            await wait_until(lambda: is_reported(first_room) and is_reported(second_room))
            await subscriber.set_privacy_switch("OFF")
            await wait_until(lambda: not first_room.privacy_switch.is_on and not second_room.privacy_switch.is_on)
            await subscriber.get_latest_payloads()

        await subscriber.wait_for_message("status", b"offline")
        await subscriber.wait_for_message("status", b"online")
        await wait_until(lambda: first_room.health.current.warnings == ())
    assert caplog.text.count("No connection") <= 4
    assert "does not deliver" not in caplog.text


def test_client_id_is_constant_alphanumeric_and_short(tmp_path):
    client_id = generate_client_id("Küche #1/2 +", tmp_path)

    assert client_id == generate_client_id("Küche #1/2 +", tmp_path) != generate_client_id("hall", tmp_path)
    assert (client_id.isascii(), client_id.isalnum(), len(client_id)) == (True, True, 23)


async def test_denied_access_is_reported_and_refused_events_are_counted(mosquitto, run_publisher, started, tmp_path):
    acl_path = tmp_path / "acl"
    acl_path.write_text("topic readwrite earmark/kitchen/health\n")
    mosquitto.start("allow_anonymous true", f"acl_file {acl_path}")

    async with mosquitto.subscribe_to_room() as subscriber, run_publisher() as room:
        room.state.publish_event(started)
        health = json.loads(await subscriber.wait_for_message("health", b'"dropped_events": 1'))

    assert "Allow the user to read and write earmark/kitchen/#." in " ".join(health["warnings"])
    assert "does not allow this user to write earmark/kitchen/" in " ".join(health["warnings"])


async def test_retained_now_playing_expires_after_the_end_of_its_track(mosquitto, run_publisher, started):
    mosquitto.start()
    async with mosquitto.subscribe_to_room(protocol=aiomqtt.ProtocolVersion.V5) as subscriber, run_publisher() as room:
        room.state.publish_event(replace(started, track=replace(started.track, duration=1005)))
        async for message in subscriber.client.messages:
            if message.topic.matches("earmark/kitchen/now_playing") and b"title" in message.payload:
                break

    assert message.properties.MessageExpiryInterval == pytest.approx(1060, abs=30)


async def test_discovery_declares_the_type_of_the_current_cover(mosquitto, library, started):
    mosquitto.start()
    room = Room("kitchen")
    publisher = MqttPublisher(room, Broker("127.0.0.1", mosquitto.port), library, discovery_prefix="earmark/kitchen")

    async with mosquitto.subscribe_to_room() as subscriber, run_in_background(publisher):
        room.state.publish_event(started)
        await subscriber.wait_for_message("cover_type", b"image/png")
        (discovery,) = [payload for topic, payload in subscriber.latest_payloads.items() if topic.endswith("/config")]
        room.state.publish_event(replace(started, track=replace(started.track, cover=None)))
        assert await subscriber.wait_for_message("cover_type") == b""

    assert json.loads(discovery)["components"]["cover"]["content_type"] == "image/png"

"""A daemon whose broker fails, and whose MQTT and HTTP clients misbehave."""

import asyncio
import itertools
import json
import signal

import aiohttp
import pytest
import trustme

from tests.support.servers import LISTENING_HEALTH_FRAGMENT, find_free_port, wait_until

pytestmark = pytest.mark.slow


async def test_daemon_keeps_listening_while_broker_is_down_refusing_restarted_or_frozen(
    start_daemon, mosquitto, pulseaudio, long_track
):
    # Down: three events are queued.
    pulseaudio.start()
    daemon = start_daemon()
    await wait_until(lambda: "Listening" in daemon.stderr)
    player = await pulseaudio.play_file(long_track.path)
    await wait_until(lambda: daemon.track_events)
    player.kill()
    await wait_until(lambda: len(daemon.track_events) == 2)
    await pulseaudio.play_file(long_track.path)
    await wait_until(lambda: len(daemon.track_events) == 3)

    # Refusing the login: each cause is logged once, and the queue is delivered afterwards.
    mosquitto.start(mosquitto.create_password_file("home", "secret"))
    async with mosquitto.subscribe_to_room(username="home", password="secret") as subscriber:
        await wait_until(lambda: "Not authorized" in daemon.stderr)
        await asyncio.sleep(9)  # covers another connection attempt
        mosquitto.allow_anonymous_clients()
        for expected_event in daemon.track_events:
            assert json.loads(await subscriber.wait_for_message("events", b'"stream": ')) == expected_event
    assert daemon.stderr.count("Connection refused") == 1
    assert daemon.stderr.count("Not authorized") == 1

    # Restarted without persistence: the retained state is published again.
    mosquitto.stop()
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        await subscriber.wait_for_message("status", b"online")
        assert json.loads(subscriber.latest_payloads["now_playing"])["track"]["title"] == "Long"

    # Frozen: the keepalive expires, and the daemon reconnects.
    mosquitto.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(60)
    assert "No connection" in daemon.stderr.splitlines()[-1]
    connection_count = daemon.stderr.count("Connected")
    mosquitto.process.send_signal(signal.SIGCONT)
    await wait_until(lambda: daemon.stderr.count("Connected") > connection_count)
    await asyncio.sleep(3)  # for the wills of the abandoned connections
    async with mosquitto.subscribe_to_room() as subscriber:
        payloads = await subscriber.get_latest_payloads()
        assert payloads["status"] == b"online"
        assert json.loads(payloads["health"])["overruns"] == 0
        assert len(daemon.track_events) == 3
        daemon.kill()
        await subscriber.wait_for_message("status", b"offline")


async def test_daemon_logs_untrusted_certificate_once_and_keeps_listening(
    start_daemon, mosquitto, pulseaudio, long_track, tmp_path
):
    pem_path = tmp_path / "broker.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem_path)
    mosquitto.start("allow_anonymous true", f"certfile {pem_path}", f"keyfile {pem_path}")
    pulseaudio.start()

    daemon = start_daemon("--broker", f"mqtts://127.0.0.1:{mosquitto.port}")
    await wait_until(lambda: "Listening" in daemon.stderr)
    await pulseaudio.play_file(long_track.path)
    await wait_until(lambda: daemon.track_events)

    assert daemon.stderr.count("No connection") == 1
    assert daemon.stderr.count("certificate verify failed") == 1


async def test_invalid_messages_and_stalled_web_clients_delay_neither_recognition_nor_switch(
    start_daemon, mosquitto, pulseaudio, long_track
):
    requests = [b"GET /api/feed HTTP/1.1\r\nHost: localhost\r\n\r\n", b"GET /", b"\xff" * 99]
    invalid_payloads = [b"", b"\xff\0", b"O" * 1_000_000] + [b"{"] * 1000
    command_topic = "earmark/kitchen/listening/set"
    port = find_free_port()
    mosquitto.start()
    pulseaudio.start()
    daemon = start_daemon("--web", f"127.0.0.1:{port}")

    async with (
        mosquitto.subscribe_to_room() as subscriber,
        mosquitto.subscribe_to_room("other") as publisher,
        aiohttp.ClientSession() as session,
    ):
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)
        await pulseaudio.play_file(long_track.path)
        connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(300)]
        for (_, writer), request in zip(connections, itertools.cycle(requests)):
            writer.write(request)  # the response is never read
        await wait_until(lambda: daemon.track_events)

        for payload, topic in itertools.product(invalid_payloads, ["homeassistant/status", command_topic]):
            await publisher.client.publish(topic, payload)
        await publisher.client.publish(command_topic, b"OFF")
        await wait_until(lambda: len(daemon.track_events) == 2)
        async with session.get(f"http://127.0.0.1:{port}/metrics") as response:
            assert "earmark_overruns_total 0.0" in await response.text()

    assert daemon.track_events[0]["position"] < 5
    assert len(daemon.stderr.splitlines()) < 10


async def test_qos0_off_during_a_reload_closes_the_microphone(start_daemon, mosquitto, pulseaudio):
    mosquitto.start()
    pulseaudio.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        daemon = start_daemon()
        await subscriber.wait_for_message("health", LISTENING_HEALTH_FRAGMENT)

        daemon.process.send_signal(signal.SIGHUP)
        await subscriber.wait_for_message("status", b"offline")
        await subscriber.client.publish("earmark/kitchen/listening/set", "OFF", qos=0)
        await subscriber.wait_for_message("status", b"online")

        await wait_until(lambda: "The privacy switch is off" in daemon.stderr)
        await wait_until(lambda: pulseaudio.count_recording_streams() == 0)
    daemon.terminate()
    assert "Traceback" not in daemon.stderr

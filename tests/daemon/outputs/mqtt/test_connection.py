import asyncio

import aiomqtt
import pytest

from earmark.daemon.outputs.mqtt.connection import AccessDeniedError, Broker, BrokerConnection, check_round_trip
from earmark.daemon.runtime.backoff import ExponentialBackoff


async def test_connection_retries_lost_session_and_clears_warning(mosquitto, room, caplog):
    mosquitto.start()
    clients = []

    async def fail_first_session(client):
        clients.append(client)
        if len(clients) == 1:
            raise aiomqtt.MqttError("lost")

    broker = Broker("127.0.0.1", mosquitto.port)
    connection = BrokerConnection(broker, room.health, label="test broker", backoff=ExponentialBackoff(0.01, 0.01))
    await connection.run_sessions(fail_first_session, asyncio.Event())

    assert len(clients) == 2
    assert f"No connection to the test broker at 127.0.0.1:{mosquitto.port}: lost" in caplog.text
    assert room.health.current.warnings == ()


async def test_check_round_trip_raises_until_broker_runs(mosquitto):
    broker = Broker("127.0.0.1", mosquitto.port)
    with pytest.raises(aiomqtt.MqttError):
        await check_round_trip(broker, "probe")

    mosquitto.start()
    await check_round_trip(broker, "probe")


async def test_check_round_trip_raises_if_the_broker_discards_messages(mosquitto, tmp_path):
    acl_path = tmp_path / "acl"
    acl_path.write_text("topic read #\n")
    mosquitto.start("allow_anonymous true", f"acl_file {acl_path}")

    with pytest.raises(AccessDeniedError, match="did not return"):
        await check_round_trip(Broker("127.0.0.1", mosquitto.port), "probe", response_timeout_s=1)


async def test_connection_uses_mqtt311_if_the_broker_rejects_version_5(room):
    protocol_levels = []

    async def accept_only_mqtt311(reader, writer):
        packet = await reader.read(1000)
        protocol_levels.append(packet[packet.index(b"MQTT") + 4])
        writer.write(bytes([0x20, 2, 0, protocol_levels[-1] != 4]))  # CONNACK; code 1 rejects the version
        await reader.read(1000)
        writer.close()

    async with await asyncio.start_server(accept_only_mqtt311, "127.0.0.1", 0) as server:
        broker = Broker(*server.sockets[0].getsockname())
        await BrokerConnection(broker, room.health).run_sessions(lambda _: asyncio.sleep(0), asyncio.Event())

    assert protocol_levels == [5, 4]
    assert room.health.current.warnings == ()


def test_broker_repr_hides_password():
    assert "hunter2" not in repr(Broker("127.0.0.1", 1883, "me", "hunter2"))

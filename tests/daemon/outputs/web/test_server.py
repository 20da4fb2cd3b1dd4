import asyncio
import json
import socket

from earmark.daemon.outputs.web.routes import FeedLimits
from earmark.daemon.outputs.web.server import ServerLimits, WebServer
from earmark.daemon.state.messages import SpectrogramColumn
from earmark.daemon.state.room_group import RoomGroup
from tests.support.event_bus import run_in_background
from tests.support.servers import is_port_open, wait_until


async def test_connection_limit_evicts_idle_connections_but_not_feeds(serve_room, room, port):
    limits = ServerLimits(max_connection_count=4, feeds=FeedLimits(heartbeat_interval_s=600))

    async with serve_room(limits=limits) as client:
        async with client.get("/api/feed") as feed:
            assert json.loads(await feed.content.readline())["state"]["on"]
            idle_connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(12)]
            oldest_reader, _ = idle_connections[0]
            assert await oldest_reader.read() == b""

            room.health.update_fields(track_count=9)
            assert json.loads(await feed.content.readline())["state"]["health"]["tracks"] == 9
        await wait_until(lambda: room.state.viewer_count == 0)
        for _, writer in idle_connections:
            writer.close()


async def test_feed_disconnects_client_that_stops_reading(serve_room, room, port):
    large_column = SpectrogramColumn(0, [-100] * 100_000, [])

    async with serve_room(limits=ServerLimits(feeds=FeedLimits(write_timeout_s=0.05))):
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET /api/feed HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await wait_until(lambda: room.state.viewer_count)
        for _ in range(1000):
            if room.state.viewer_count:
                room.bus.publish(large_column)
                await asyncio.sleep(0.01)

        assert room.state.viewer_count == 0
        writer.close()


async def test_server_warns_while_port_is_in_use_and_binds_later(room, empty_library, port):
    limits = ServerLimits(bind_retry_interval_s=0.01)
    server = WebServer(RoomGroup([room]), empty_library, None, host="127.0.0.1", port=port, limits=limits)

    with socket.create_server(("127.0.0.1", port)) as other_listener:
        async with run_in_background(server):
            await wait_until(lambda: room.health.current.warnings)
            assert f"127.0.0.1:{port}" in room.health.current.warnings[0]
            other_listener.close()
            await wait_until(lambda: not room.health.current.warnings)
            assert is_port_open(port)

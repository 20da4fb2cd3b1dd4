import os
import pwd
import socket

import aiohttp
import pytest

from earmark.daemon.outputs.web.peer_credentials import find_peer_user_id
from tests.support.event_bus import publish_started

TOKEN = "sixteen-letters-long"
PROTECTED_ROUTES = [
    ("GET", "/api/feed", None),
    ("GET", "/api/cover", None),
    ("GET", "/api/history", None),
    ("GET", "/metrics", None),
    ("PUT", "/api/listening", "OFF"),
]


async def collect_statuses(client, **headers):
    statuses = set()
    for method, path, body in PROTECTED_ROUTES:
        async with client.request(method, path, headers=headers, data=body) as response:
            statuses.add(response.status)
    return statuses


async def test_token_protects_every_route_except_static_files(serve_room, room, library):
    async with serve_room(token=TOKEN) as client:
        publish_started(room, library.tracks()[1])

        assert await collect_statuses(client) == {401}
        assert await collect_statuses(client, Authorization="Bearer wröng") == {401}
        assert room.privacy_switch.is_on
        page_response = await client.get("/")
        assert page_response.status == 200
        assert "kitchen" not in await page_response.text()
        assert await collect_statuses(client, Authorization=f"Bearer {TOKEN}") == {200, 204}
        assert not room.privacy_switch.is_on


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://other.test"}, {"Host": "other.test"}, {"Sec-Fetch-Site": "same-site"}, {"Origin": "null"}],
)
async def test_cross_origin_requests_are_forbidden_without_token(serve_room, room, headers):
    async with serve_room() as client:
        assert await collect_statuses(client, **headers) == {403}
        assert room.privacy_switch.is_on


def test_listen_refuses_non_loopback_address_without_token(earmark):
    result = earmark("listen", "--web", "0.0.0.0")

    assert result.exit_status == 2
    assert "web_token" in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="opening a socket as another user needs root")
@pytest.mark.parametrize("is_group_member", [False, True])
async def test_other_user_has_access_without_token_only_in_group_of_state_directory(
    serve_room, room, port, tmp_path, is_group_member
):
    user = pwd.getpwnam("nobody")
    os.chown(tmp_path, -1, user.pw_gid if is_group_member else 0)
    tmp_path.chmod(0o2770)

    def create_socket(address_info):
        client_socket = socket.socket(*address_info[:3])
        os.fchown(client_socket.fileno(), user.pw_uid, -1)
        return client_socket

    connector = aiohttp.TCPConnector(socket_factory=create_socket)
    async with (
        serve_room(state_directory=tmp_path),
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector) as client,
    ):
        for path in "/api/history", "/api/feed":
            async with client.get(path) as response:
                assert response.status == (200 if is_group_member else 403)
        assert (await client.get("/metrics")).status == 200
        assert (await client.put("/api/listening", data="OFF")).status == 204
        assert (await client.put("/api/listening", data="ON")).status == (204 if is_group_member else 403)
        assert room.privacy_switch.is_on == is_group_member


def test_find_peer_user_id_ignores_closed_socket():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            endpoints = client.getsockname(), server.getsockname()
            assert find_peer_user_id(*endpoints) == os.geteuid()

        assert find_peer_user_id(*endpoints) is None

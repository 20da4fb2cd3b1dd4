"""Tests of access through a trusted proxy, such as Home Assistant's ingress."""

from unittest.mock import AsyncMock

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request
from playwright.async_api import expect

from earmark.daemon.outputs.web.auth import create_auth_middleware
from tests.support.event_bus import publish_started
from tests.support.servers import wait_until
from tests.support.supervisor import INGRESS_PATH, INGRESS_SOURCE_ADDRESS, serve_ingress

TOKEN = "sixteen-letters-long"


async def test_page_works_in_the_ingress_frame_without_token(page, serve_room, room, library, port):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    track = library.tracks()[1]

    async with serve_room(token=TOKEN, proxy_address=INGRESS_SOURCE_ADDRESS), serve_ingress(port) as panel_url:
        await page.goto(panel_url)
        frame = page.frame_locator("iframe")
        await expect(frame.locator("#room")).to_have_text("kitchen")
        publish_started(room, track)
        await expect(frame.locator("#title")).to_have_text(track.title)
        await expect(frame.locator("#cover")).to_be_visible()
        await frame.locator("#switch").click()
        await wait_until(lambda: not room.privacy_switch.is_on)

    assert all(INGRESS_PATH in url for url in requested_urls if url.startswith(panel_url) and url != panel_url)


@pytest.mark.parametrize(
    ("source_address", "headers", "expected_status"),
    [
        (INGRESS_SOURCE_ADDRESS, {"Sec-Fetch-Site": "same-origin", "Origin": "https://home.test"}, 204),
        (INGRESS_SOURCE_ADDRESS, {"X-Forwarded-Host": "home.test:8123", "Origin": "http://home.test:8123"}, 204),
        (INGRESS_SOURCE_ADDRESS, {"X-Forwarded-Host": "home.test:8123", "Origin": "http://home.test:80"}, 401),
        (INGRESS_SOURCE_ADDRESS, {"Sec-Fetch-Site": "same-site"}, 401),
        ("127.0.0.3", {"X-Forwarded-For": INGRESS_SOURCE_ADDRESS, "X-Ingress-Path": INGRESS_PATH}, 401),
    ],
)
async def test_only_same_origin_requests_from_the_proxy_need_no_token(
    serve_room, room, port, source_address, headers, expected_status
):
    connector = aiohttp.TCPConnector(local_addr=(source_address, 0))
    async with (
        serve_room(token=TOKEN, proxy_address=INGRESS_SOURCE_ADDRESS),
        aiohttp.ClientSession(connector=connector) as client,
    ):
        response = await client.put(f"http://127.0.0.1:{port}/api/listening", data="OFF", headers=headers)

    assert response.status == expected_status
    assert room.privacy_switch.is_on == (expected_status != 204)


async def test_other_host_is_forbidden_without_token_whatever_its_host_header():
    middleware = create_auth_middleware(None, AsyncMock(return_value=True), INGRESS_SOURCE_ADDRESS)
    request = make_mocked_request("GET", "/metrics", {"Host": "localhost"}).clone(remote="192.0.2.1")

    with pytest.raises(web.HTTPForbidden, match="Forbidden") as refusal:
        await middleware(request, AsyncMock())

    assert "localhost" in refusal.value.text

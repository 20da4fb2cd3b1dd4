"""Tests of the API and the page with several rooms."""

import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from playwright.async_api import expect

from earmark.daemon.outputs.web.server import WebServer
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.track import Track
from tests.support.event_bus import publish_started, run_in_background
from tests.support.servers import is_port_open, wait_until

MARKUP_NAME = "<b>den</b> & #1"
TRACK = Track("track", None, "Title", artist="Artist", duration=100.0)


@pytest.fixture
def rooms():
    return RoomGroup([Room("kitchen"), Room(MARKUP_NAME), Room("hall")])


@pytest.fixture
def run_server(rooms, empty_library, port):
    @asynccontextmanager
    async def run():
        async with run_in_background(WebServer(rooms, empty_library, None, host="127.0.0.1", port=port)):
            await wait_until(lambda: is_port_open(port))
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
                yield client

    return run


def get_switch_states(rooms):
    return [room.privacy_switch.is_on for room in rooms]


async def test_listening_route_turns_all_rooms_off_but_only_a_named_room_on(run_server, rooms):
    async with run_server() as client:
        assert (await client.put("/api/listening", data="OFF")).status == 204
        assert (await client.put("/api/listening", data="ON")).status == 400
        assert (await client.put("/api/listening?room=attic", data="ON")).status == 404
        assert get_switch_states(rooms) == [False, False, False]

        await client.put("/api/listening?room=hall", data="ON")

    assert get_switch_states(rooms) == [False, False, True]


async def test_feed_and_metrics_distinguish_the_rooms(run_server, rooms):
    hall = rooms.get_room("hall")
    async with run_server() as client, client.get("/api/feed?room=hall") as feed:
        await feed.content.readline()
        publish_started(hall, TRACK)
        state = json.loads(await feed.content.readline())["state"]
        viewer_counts = [room.state.viewer_count for room in rooms]
        metric_lines = (await (await client.get("/metrics")).text()).splitlines()

    assert (state["room"], state["playing"]["track"]["title"]) == ("hall", "Title")
    assert [bool(room["playing"]) for room in state["rooms"]] == [False, False, True]
    assert viewer_counts == [0, 0, 1]
    assert {'earmark_playing{room="hall"} 1.0', 'earmark_playing{room="kitchen"} 0.0'} <= set(metric_lines)


async def test_page_shows_selects_and_switches_every_room(run_server, rooms, page, port):
    async with run_server():
        publish_started(rooms.get_room(MARKUP_NAME), TRACK)
        await page.set_viewport_size({"width": 360, "height": 740})
        await page.goto(f"http://127.0.0.1:{port}/#room=deleted")
        await expect(page.locator("#rooms b")).to_have_text(["kitchen", MARKUP_NAME, "hall"])
        await expect(page.locator(".room-status").nth(1)).to_have_text("Title · Artist")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360

        await page.get_by_role("switch", name="Listening in hall").click()
        await expect(page.locator(".room-status").nth(2)).to_have_text("Off")
        await page.locator(".room-link").nth(1).click()
        await expect(page.locator("#title")).to_have_text("Title")
        await page.click("#switch")
        await wait_until(lambda: get_switch_states(rooms) == [True, False, False])

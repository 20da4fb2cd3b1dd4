"""Tests of the page in Chromium."""

from contextlib import asynccontextmanager
from dataclasses import replace

from aiohttp import test_utils, web
from playwright.async_api import expect

from earmark.daemon.outputs.history.recorder import HistoryRecorder
from earmark.daemon.outputs.history.store import PlayRecord
from earmark.daemon.outputs.web.server import WebServer
from earmark.daemon.state.messages import SpectrogramColumn
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.engine.events import Stream, Streams
from earmark.index.ingest.add import add
from tests.support.audio_files import generate_png, write_song
from tests.support.event_bus import publish_play, publish_started, run_in_background
from tests.support.servers import is_port_open, wait_until

TOKEN = "sixteen-letters-long"
MARKUP = "<img src=x onerror=alert(1)>" + "W" * 200
MARKUP_SELECTORS = ["#title", "#lyrics [aria-current]", "#room", "#streams .music b", "#history li:first-child b"]

CROSS_ORIGIN_REQUESTS_SCRIPT = """async (api) => (await Promise.allSettled([
    fetch(api + "history"),
    fetch(api + "listening", { method: "PUT", body: "OFF" }),
    fetch(api + "listening", { method: "POST", body: "OFF", mode: "no-cors" }),
    Object.assign(new Image(), { src: api + "cover" }).decode(),
])).map((result) => result.status)"""
HAS_PEAK_COLOR_SCRIPT = """() => {
    const canvas = document.getElementById("spectrogram");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.some((red, index) => index % 4 === 0 && red > 200);
}"""


async def test_page_renders_tags_as_text_fits_any_viewport_and_reconnects(
    page, empty_library, history_store, port, tmp_path
):
    lyrics = f"[00:01]{MARKUP}\n[50:00]Later"
    song_path = write_song(tmp_path / "a.flac", title=MARKUP, cover=generate_png(), lyrics=lyrics)
    track = add(empty_library, song_path)[0].track
    page_url = f"http://127.0.0.1:{port}/"
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))

    @asynccontextmanager
    async def run_daemon():
        room = Room(MARKUP)
        server = WebServer(RoomGroup([room]), empty_library, history_store, host="127.0.0.1", port=port, token=TOKEN)
        async with run_in_background(HistoryRecorder(room, history_store), server):
            await wait_until(lambda: is_port_open(port))
            yield room

    async with run_daemon() as room:
        await page.goto(page_url)
        await page.fill("#token", TOKEN)
        await page.keyboard.press("Enter")
        await expect(page.locator("#title")).to_have_text("The library is empty")

        publish_play(room, replace(track, id="b", title="Earlier"), 5)
        publish_play(room, track, 5)
        publish_started(room, track, position_s=2)
        room.state.publish_event(Streams(0, (Stream("a", "music", -20, 90, track), Stream("b", "speech", -31, 200))))
        for selector in MARKUP_SELECTORS:
            await expect(page.locator(selector)).to_have_text(MARKUP)
        await expect(page.locator("#streams .speech span")).to_have_text("200° · -31 dB")
        await expect(page.locator("#cover")).to_have_js_property("naturalWidth", 16)

        for width, height in (360, 740), (740, 360), (844, 390), (1920, 1080):
            await page.set_viewport_size({"width": width, "height": height})
            assert await page.evaluate("document.documentElement.scrollWidth") <= width
            lyrics_box = await page.locator("#lyrics").bounding_box()
            assert lyrics_box["y"] + lyrics_box["height"] <= (await page.locator("#spectrogram").bounding_box())["y"]
            assert lyrics_box["height"] > 50

        await page.fill("#search", "EARL")
        await expect(page.locator("#history b")).to_have_text(["Earlier"])

    await expect(page.locator("#title")).to_have_text("No connection")
    await expect(page.locator("#health dd")).to_have_text(["unknown (no connection)"])
    assert await page.locator("img:visible").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [
        True
    ]
    async with run_daemon() as room:
        await page.click("#switch")
        await expect(page.locator("#title")).to_have_text("The microphone is off")
        assert not room.privacy_switch.is_on
    assert all(url.removeprefix("blob:").startswith(page_url) for url in requested_urls)


async def test_page_draws_matched_peaks_on_spectrogram(page, serve_room, room, port):
    room.health.update_fields(microphone_state="listening", track_count=1)
    async with serve_room():
        await page.goto(f"http://127.0.0.1:{port}/")
        await expect(page.locator("#title")).to_have_text("Listening…")
        assert not await page.evaluate(HAS_PEAK_COLOR_SCRIPT)

        room.bus.publish(SpectrogramColumn(10.0, [-60] * 64, [(9.0, 0.5)]))
        room.health.update_fields(track_count=0)  # the feed sends this state after the column
        await expect(page.locator("#title")).to_have_text("The library is empty")

        assert await page.evaluate(HAS_PEAK_COLOR_SCRIPT)


async def test_other_origin_can_neither_read_api_nor_set_switch(page, serve_room, room, library, port):
    async def serve_blank_page(request):
        return web.Response(text="<p>", content_type="text/html")

    other_application = web.Application()
    other_application.router.add_get("/", serve_blank_page)

    async with serve_room(), test_utils.TestServer(other_application) as other_server:
        publish_started(room, library.tracks()[1])
        await page.goto(str(other_server.make_url("/")))

        assert await page.evaluate(CROSS_ORIGIN_REQUESTS_SCRIPT, f"http://127.0.0.1:{port}/api/") == ["rejected"] * 4
        assert room.privacy_switch.is_on


async def test_page_reports_wrong_token_and_asks_again_when_token_is_removed(page, serve_room, port):
    async with serve_room(token=TOKEN):
        await page.goto(f"http://127.0.0.1:{port}/")
        await page.fill("#token", "wrong")
        await page.keyboard.press("Enter")
        await expect(page.locator("#login-error")).to_have_text("This token is wrong.")

        await page.evaluate(f"location.hash = 'token={TOKEN}'")
        await expect(page.locator("#switch")).to_be_enabled()
        await page.go_back()

        await expect(page.locator("#login")).to_be_visible()
        await expect(page.locator("#switch")).to_be_hidden()


async def test_page_shows_next_step_progress_year_and_older_plays(page, serve_room, room, history_store, port):
    record = PlayRecord(1, 0, 1_720_000_000, 60, "kitchen", "a", "music", "Song", None, None, 200)
    for number in range(101):
        history_store.write_play(replace(record, sequence_number=number))

    async with serve_room(history_store):
        await page.goto(f"http://127.0.0.1:{port}/")
        await expect(page.locator("#hint")).to_contain_text("earmark add ~/Music")
        room.health.update_fields(track_count=3, is_indexing=True, indexing_progress=(3, 40))
        await expect(page.locator("#hint")).to_have_text("Adding music: 3 of 40 files")

        await expect(page.locator("#history time").first).to_contain_text("2024")
        await expect(page.locator("#history li")).to_have_count(100)
        await page.get_by_text("Showing the latest 100 plays").click()
        await expect(page.locator("#history li")).to_have_count(101)
        await expect(page.locator("#history-more")).to_be_hidden()

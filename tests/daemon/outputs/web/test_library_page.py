"""Tests in Chromium of the panels for the library, statistics, learning and clips."""

import asyncio
import shutil
import time
from contextlib import asynccontextmanager

import numpy as np
import pytest
from playwright.async_api import async_playwright, expect

from earmark.config.loader import load_settings
from earmark.daemon.application.page import create_web_server
from earmark.daemon.control.server import ControlServer
from earmark.daemon.outputs.history.store import PlayRecord
from earmark.daemon.outputs.web.library_routes import LibraryRoutes
from earmark.daemon.state.indexing_failures import FileFailure
from earmark.daemon.state.room_group import RoomGroup
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.track import Track
from tests.support.audio_files import generate_png, generate_silence, get_excerpt, write_audio
from tests.support.event_bus import run_in_background
from tests.support.library_jobs import ThreadJobRunner, put_tracks
from tests.support.record_sides import generate_side
from tests.support.servers import is_port_open, wait_until
from tests.support.sounds import generate_ding_dong
from tests.support.supervisor import INGRESS_PATH, INGRESS_SOURCE_ADDRESS, serve_ingress

MARKUP = "<img src=x onerror=alert(1)>" + "W" * 200
TOKEN = "sixteen-letters-long"


@pytest.fixture
def rooms(room):
    return RoomGroup([room])


@pytest.fixture
def serve_page(serve_room, rooms, library, history_store):
    return lambda **options: serve_room(
        history_store, library_routes=LibraryRoutes(rooms, library, ThreadJobRunner(library), None), **options
    )


def write_plays(history_store, plays):
    for index, (age_days, kind, title, artist) in enumerate(plays):
        start_unix_s = time.time() - age_days * 86_400
        history_store.write_play(PlayRecord(1, index, start_unix_s, 1800, "kitchen", "a", kind, title, artist, None, 1))


async def test_page_shows_library_failures_and_statistics_as_text_at_any_size(
    page, serve_page, rooms, library, history_store, port
):
    put_tracks(library, [Track(f"t{index}", "/a", f"Song {index}", "Zed", number=index) for index in range(60)])
    put_tracks(library, [Track("learned", None, MARKUP, kind="sound")])
    recent_plays = [(1, "music", "Hit", MARKUP)] * 2 + [(2, "music", "Untagged", None), (1, "sound", "Door", None)]
    write_plays(history_store, recent_plays + [(90, "music", "Old", "Band")] * 3)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))

    async with serve_page(token=TOKEN):
        await page.goto(f"http://127.0.0.1:{port}/#token={TOKEN}")
        await expect(page.locator("#history li")).to_have_count(7)
        assert not any("api/library" in url for url in requested_urls)

        await page.locator("#library-panel").scroll_into_view_if_needed()
        await expect(page.locator("#library-status")).to_have_text("1 to 50 of 65 tracks")
        await expect(page.locator("#library b").first).to_have_text(MARKUP)
        await expect(page.locator("#library button")).to_have_count(1)

        rooms.indexing_failures.add_failure("music", FileFailure(MARKUP, "it holds no audio"))
        rooms.health.update_fields(is_indexing=True, indexing_progress=(1, 4))
        await expect(page.locator("#indexing-progress")).to_have_js_property("value", 0.25)
        await page.click("text=1 file could not be added")
        await expect(page.locator("#failures li")).to_have_text(MARKUP + "it holds no audio")

        await expect(page.locator("#statistics-summary")).to_have_text("3 plays, 1 h 30 min")
        await expect(page.locator("#top-tracks b")).to_have_text([f"Hit · {MARKUP}", "Untagged"])
        await expect(page.locator("#top-sounds li")).to_have_text(["Door1"])
        await page.select_option("#statistics-days", "0")
        await expect(page.locator("#top-artists li")).to_have_text(["Band3", f"{MARKUP}2"])

        await page.check("text=A side of a record")
        for width, height in (360, 740), (740, 360), (1920, 1080):
            await page.set_viewport_size({"width": width, "height": height})
            assert await page.evaluate("document.documentElement.scrollWidth") <= width

        await page.click("#library-next")
        await expect(page.locator("#library-status")).to_have_text("51 to 65 of 65 tracks")
        await expect(page.locator("#library-next")).to_be_disabled()
        await page.fill("#library-search", "tester THIRD")
        await expect(page.locator("#library b")).to_have_text(["Third"])


async def test_page_learns_renames_and_removes_record_and_names_clip_through_ingress(
    page, serve_page, library, port, tmp_path
):
    side_path = write_audio(tmp_path / "side.flac", generate_side())
    clip_path = write_audio(tmp_path / "clip.flac", get_excerpt("Second", 12.5, 4))
    cover_path = tmp_path / "front.png"
    cover_path.write_bytes(generate_png())
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("dialog", lambda dialog: dialog.accept())

    async with serve_page(token=TOKEN, proxy_address=INGRESS_SOURCE_ADDRESS), serve_ingress(port) as panel_url:
        await page.goto(panel_url)
        frame = page.frame_locator("iframe")
        form = frame.locator("#learning-form")
        await form.get_by_label("A side of a record").check()
        await form.get_by_label("From a file").check()
        await form.get_by_label("Audio file").set_input_files(side_path)
        await form.get_by_label("Cover").set_input_files(cover_path)
        await form.get_by_label("Name", exact=True).fill("Side A")
        await form.get_by_label("Track titles").fill("Été\nTwo\nThree\n")
        await frame.locator("#learning-start").click()
        await expect(frame.locator("#learned-tracks b")).to_have_text(["Été", "Two", "Three"])
        assert {library.cover(track) for track in library.find_learned_tracks().values()} == {generate_png()}

        await frame.locator("#library-learned").check()
        await frame.get_by_label("Edit Two").click()
        editor = frame.locator("#editor")
        await editor.get_by_label("Name").fill("Deux")
        await editor.get_by_label("Artist", exact=True).fill("Band")
        await frame.locator("#editor-record").check()
        await editor.get_by_text("Save").click()
        await expect(frame.locator("#library b")).to_have_text(["Été", "Deux", "Three"])
        await expect(frame.locator("#library .subtitle")).to_have_text(["Band · Side A"] * 3)

        await frame.get_by_label("Edit Deux").click()
        await frame.locator("#editor-remove").click()
        await expect(frame.locator("#library b")).to_have_text(["Été", "Three"])
        await frame.get_by_label("Edit Three").click()
        await frame.locator("#editor-record").check()
        await frame.locator("#editor-remove").click()
        await expect(frame.locator("#library-status")).to_have_text("Nothing has been learned yet.")
        assert len(library) == 4

        await frame.locator("#clip-file").set_input_files(clip_path)
        await expect(frame.locator("#clip-matches li")).to_have_text(["SecondTester · Fixturesfrom 0:12"])
        await frame.locator("#clip-file").set_input_files(cover_path)
        await expect(frame.locator("#clip-status")).to_contain_text("The file cannot be used")

    assert all(INGRESS_PATH in url for url in requested_urls if url.startswith(panel_url) and url != panel_url)


@asynccontextmanager
async def run_room_services(rooms, library, port):
    """Run the application's web server and a control server, and yield a list of the samples to play next."""
    settings = load_settings(None, {"EARMARK_WEB": f"127.0.0.1:{port}"}, {})
    (room,) = rooms
    room.health.update_fields(microphone_state="listening")
    control_server = ControlServer(rooms, settings.control_socket_path)
    queued_blocks = []

    async def feed_blocks():
        while True:
            block = queued_blocks.pop(0) if queued_blocks else generate_silence(0.3)
            control_server.write_block(room, block[:, None], SAMPLE_RATE_HZ)
            await asyncio.sleep(0.1)

    async with run_in_background(control_server, create_web_server(rooms, settings, library, None, is_live=True)):
        await wait_until(lambda: is_port_open(port))
        feeder = asyncio.create_task(feed_blocks())
        try:
            yield queued_blocks
        finally:
            feeder.cancel()


@pytest.mark.slow  # it starts two job processes
async def test_page_learns_sound_from_room_across_reload(page, rooms, library, port):
    async with run_room_services(rooms, library, port) as queued_blocks:
        await page.goto(f"http://127.0.0.1:{port}/")
        await page.click("#switch")
        await expect(page.get_by_role("button", name="The microphone is off")).to_be_disabled()
        await page.click("#switch")
        await page.fill("#learning-form [name=title]", "Doorbell")
        await page.click("text=Record in kitchen")
        await expect(page.locator("#learning-cancel")).to_be_visible()
        await page.reload()
        await expect(page.locator("#learning-stage")).to_have_text("Doorbell: Now play it.")

        queued_blocks.extend(np.array_split(np.float32(generate_ding_dong()), 5))
        await expect(page.locator("#learned-tracks b")).to_have_text(["Doorbell"])

    assert [(track.title, track.kind) for track in library.find_learned_tracks().values()] == [("Doorbell", "sound")]


@pytest.mark.slow  # the browser records in real time
async def test_page_names_clip_from_browser_microphone(serve_page, port, tmp_path):
    microphone_path = write_audio(tmp_path / "microphone.wav", get_excerpt("Fourth", 5, 20), 48000)
    flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone_path}",
    ]
    async with serve_page(), async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = await browser.new_page()
        await page.goto(f"http://127.0.0.1:{port}/")
        await page.click("#clip-record")

        await expect(page.locator("#clip-matches b")).to_have_text(["Fourth"], timeout=60_000)
        await browser.close()

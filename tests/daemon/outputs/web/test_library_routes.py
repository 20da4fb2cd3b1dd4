"""The API that lists and changes the library."""

import asyncio
import io
import tempfile
from contextlib import asynccontextmanager

import aiohttp
import pytest

from earmark.daemon.outputs.web.library_routes import MAX_AUDIO_BYTES, MAX_TEXT_FIELD_BYTES, LibraryRoutes
from earmark.daemon.state.library_jobs import CatalogJob, RoomFingerprint
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.ingest.enrollment import enroll_audio
from earmark.index.track import Track
from tests.support.audio_files import get_excerpt, write_audio
from tests.support.library_jobs import ThreadJobRunner, put_tracks
from tests.support.sounds import generate_beeps, generate_ding_dong, store_sound

ROUTES = [
    ("GET", "/api/library"),
    ("POST", "/api/library/a"),
    ("DELETE", "/api/library/a"),
    ("GET", "/api/failures"),
    ("GET", "/api/statistics"),
    ("POST", "/api/identify"),
    ("GET", "/api/learning"),
    ("POST", "/api/learning"),
    ("POST", "/api/learning/stop"),
    ("DELETE", "/api/learning"),
]


@pytest.fixture
def job_runner(library):
    return ThreadJobRunner(library)


@pytest.fixture
def serve_api(serve_room, room, library, job_runner):
    """A context manager that yields an HTTP client. A recording in the room lasts until it is stopped."""

    async def record_room(room, *, is_music, on_stage, stop_requested):
        on_stage("recording")
        await stop_requested.wait()
        peaks, duration_s, _ = enroll_audio([generate_beeps()], 60, 60, None)
        return RoomFingerprint(peaks.tobytes(), duration_s, None)

    @asynccontextmanager
    async def run_server(**options):
        routes = LibraryRoutes(RoomGroup([room]), library, job_runner, record_room)
        async with serve_room(library_routes=routes, **options) as client:
            yield client

    return run_server


def create_form(**fields):
    form = aiohttp.FormData(default_to_multipart=True)
    for name, value in fields.items():
        if isinstance(value, bytes):
            form.add_field(name, io.BytesIO(value), filename="upload")
        else:
            form.add_field(name, value)
    return form


async def get_json(client, path, **query):
    return await (await client.get(path, params=query, raise_for_status=True)).json()


async def wait_for_stage(client, *stages):
    async with asyncio.timeout(60):
        while (status := await get_json(client, "/api/learning"))["stage"] not in stages:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return status


def list_learned_titles(library):
    return [track.title for track in library.find_learned_tracks().values()]


@pytest.mark.parametrize(
    ("options", "headers", "expected_status"),
    [
        ({"token": "sixteen-letters-long"}, {}, 401),
        ({}, {"Origin": "http://other.test"}, 403),
        ({}, {"Origin": "null"}, 403),
        ({}, {"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
async def test_every_route_needs_authorization(serve_api, job_runner, options, headers, expected_status):
    async with serve_api(**options) as client:
        statuses = {(await client.request(*route, headers=headers, data="OFF")).status for route in ROUTES}

    assert statuses == {expected_status}
    assert not job_runner.jobs


async def test_search_folds_text_and_reads_all_tracks_once_per_revision(serve_api, library, job_runner):
    async with serve_api() as client:
        assert (await get_json(client, "/api/library"))["total"] == 4
        put_tracks(library, [Track(f"t{index}", "/\udcff", "Jóga", "Björk", number=60 - index) for index in range(60)])
        first_page = await get_json(client, "/api/library", search="BJORK joga")
        last_page = await get_json(client, "/api/library", search="björk", offset=50)
        learned_page = await get_json(client, "/api/library", learned="true")
        assert (await client.get("/api/library?offset=-1")).status == 400

    assert [row["track"]["number"] for row in first_page["rows"] + last_page["rows"]] == list(range(1, 61))
    assert (first_page["total"], len(first_page["rows"]), learned_page["total"]) == (60, 50, 0)
    assert job_runner.jobs == [CatalogJob()] * 2


async def test_only_learned_tracks_can_be_changed_even_during_indexing(serve_api, library):
    file_track = library.tracks()[1]
    store_sound(library, "Door", generate_ding_dong())
    store_sound(library, "Oven", generate_beeps())
    door, oven = library.find_learned_tracks().values()

    async with serve_api() as client:
        with library.acquire_writer_lock():
            assert (await client.delete(f"/api/library/{file_track.id}")).status == 422
            assert (await client.post(f"/api/library/{file_track.id}", data=create_form(title="New"))).status == 422
            conflict = await client.post(f"/api/library/{door.id}", data=create_form(title="oven"))
            assert "oven already exists" in await conflict.text()
            assert (await client.post(f"/api/library/{door.id}", data=create_form(title=" Gate "))).ok
            assert (await client.delete(f"/api/library/{oven.id}?record=true")).ok

    assert [(track.id, track.title) for track in library.find_learned_tracks().values()] == [(door.id, "Gate")]
    assert library.tracks()[1] == file_track


@pytest.mark.parametrize(
    ("fields", "expected_status", "expected_text"),
    [
        ({"title": " "}, 400, "must not be blank"),
        ({"title": b"\xff"}, 400, "UTF-8"),
        ({"title": "A", "path": "/a.wav"}, 400, "fields must be among"),
        ({"title": "A", "tracks": "B"}, 400, "need music=true"),
        ({"title": "A", "music": "yes"}, 400, "true or false"),
        ({"title": "A" * (MAX_TEXT_FIELD_BYTES + 1)}, 413, "exceeds the limit"),
    ],
)
async def test_invalid_form_is_refused(serve_api, job_runner, fields, expected_status, expected_text):
    async with serve_api() as client:
        response = await client.post("/api/learning", data=create_form(**fields))
        assert response.status == expected_status
        assert expected_text in await response.text()

    assert not job_runner.jobs


@pytest.mark.parametrize("body", [b"", b"no boundary", b"--b\r\nbroken", b"--b\r\n\r\ntruncated"])
async def test_malformed_multipart_body_is_refused(serve_api, body):
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    async with serve_api() as client:
        assert (await client.post("/api/learning", data=body, headers=headers)).status == 400


async def test_oversized_upload_is_refused_with_and_without_length(serve_api, job_runner, port):
    async def generate_chunks():
        for _ in range(MAX_AUDIO_BYTES // 1_000_000 + 1):
            yield bytes(1_000_000)

    async with serve_api() as client:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(
            b"POST /api/identify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (MAX_AUDIO_BYTES + 1)
        )
        assert b" 413 " in await reader.readline()
        writer.close()
        assert (await client.post("/api/identify", data=generate_chunks())).status == 413

    assert not job_runner.jobs


async def test_upload_creates_no_temporary_file_and_replaces_only_on_request(serve_api, library, tmp_path, monkeypatch):
    audio = write_audio(tmp_path / "bell.wav", generate_ding_dong()).read_bytes()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    statuses = []

    async with serve_api() as client:
        for replace in "false", "false", "true":
            await client.post("/api/learning", data=create_form(title="Door", audio=audio, replace=replace))
            statuses.append(await wait_for_stage(client, "done", "failed"))

    assert [status["stage"] for status in statuses] == ["done", "failed", "done"]
    assert statuses[1]["message"] == "Door already exists. Choose another name, or allow replacing it."
    assert [track.id for track in library.find_learned_tracks().values()] == [statuses[2]["tracks"][0]["id"]]


async def test_second_upload_is_refused_until_the_first_has_ended(serve_api, tmp_path):
    audio = write_audio(tmp_path / "clip.wav", get_excerpt("Second", 3, 4)).read_bytes()
    may_finish = asyncio.Event()

    async def generate_chunks():
        yield audio
        await may_finish.wait()

    async with serve_api() as client:
        first_request = asyncio.ensure_future(client.post("/api/identify", data=generate_chunks()))
        async with asyncio.timeout(60):
            # The request is refused with 415 while no upload is in progress.
            while (await client.post("/api/learning")).status != 429:
                assert not first_request.done()
        may_finish.set()
        result = await (await first_request).json()

    assert result["match"]["track"]["title"] == "Second"


async def test_invalid_cover_fails_before_the_recording(serve_api):
    async with serve_api() as client:
        await client.post("/api/learning", data=create_form(title="Side", music="true", cover=b"<svg/>"))
        status = await wait_for_stage(client, "recording", "failed")

    assert status["message"].startswith("The cover cannot be used")


async def test_privacy_switch_discards_and_prevents_recording(serve_api, room, library):
    async with serve_api() as client:
        await client.post("/api/learning", data=create_form(title="Oven"))
        await wait_for_stage(client, "recording")
        room.privacy_switch.set_state(is_on=False)
        await client.post("/api/learning/stop")
        status = await wait_for_stage(client, "done", "failed")
        refusal = await client.post("/api/learning", data=create_form(title="Oven"))

    assert status["message"] == "Nothing was learned: the privacy switch is off."
    assert refusal.status == 409
    assert not list_learned_titles(library)


async def test_recording_is_exclusive_and_is_stored_by_stop_but_not_by_cancel(serve_api, library):
    async with serve_api() as client:
        await client.post("/api/learning", data=create_form(title="Cancelled"))
        await wait_for_stage(client, "recording")
        assert (await client.post("/api/learning", data=create_form(title="Other"))).status == 409
        assert (await (await client.delete("/api/learning")).json())["stage"] == "cancelled"

        await client.post("/api/learning", data=create_form(title="Stopped"))
        await wait_for_stage(client, "recording")
        await client.post("/api/learning/stop")
        await wait_for_stage(client, "done")

    assert list_learned_titles(library) == ["Stopped"]

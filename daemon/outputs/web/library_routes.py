"""The HTTP handlers that list and change the library, and identify clips. Only owners reach them; see `auth`."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from msgspec import Struct, field

from earmark.daemon.outputs.web.learning_session import SWITCH_OFF_MESSAGE, LearningSession, RoomRecorder
from earmark.daemon.outputs.web.request_parsing import (
    parse_flag,
    parse_integer,
    parse_room,
    parse_search_words,
    read_body,
    read_form,
)
from earmark.daemon.runtime.tasks import WorkerThread
from earmark.daemon.state.event_schema import IdentificationPayload, encode_json
from earmark.daemon.state.indexing_failures import FileFailure
from earmark.daemon.state.library_jobs import (
    CatalogJob,
    ChangeResult,
    IdentificationJob,
    Job,
    JobRunner,
    LearningForm,
    RemovalJob,
    RenameJob,
)
from earmark.daemon.state.room_group import RoomGroup
from earmark.index.catalog import Catalog
from earmark.index.formatting import normalize_text
from earmark.index.json_schema import TrackPayload, build_track_payload
from earmark.index.library import Library

PAGE_ROW_COUNT = 50
# static/api.js has the next two limits too, and sends no file that exceeds them.
MAX_AUDIO_BYTES = 64_000_000  # a side as MP3 at 320 kbit/s
MAX_IMAGE_BYTES = 16_000_000
MAX_TEXT_FIELD_BYTES = 20_000
MAX_TRACK_TITLE_COUNT = 99

_FILE_FIELD_LIMITS = {"audio": MAX_AUDIO_BYTES, "cover": MAX_IMAGE_BYTES}
_TAG_FIELD_LIMITS = dict.fromkeys(("title", "artist", "album"), MAX_TEXT_FIELD_BYTES)
_OPTION_FIELD_LIMITS = dict.fromkeys(("tracks", "music", "no_split", "replace"), MAX_TEXT_FIELD_BYTES)


class LibraryRowPayload(Struct):
    track: TrackPayload
    is_learned: bool = field(name="learned")


class LibraryPagePayload(Struct):
    rows: list[LibraryRowPayload]
    match_count: int = field(name="total")
    offset: int
    page_row_count: int = field(name="page_size")


class FailuresPayload(Struct):
    failures: list[FileFailure]
    total_count: int = field(name="total")


class LibraryRoutes:
    """Everything that decodes an upload, reads all tracks or writes is a job of `job_runner`.

    There is at most one upload in progress, one change and one `CatalogJob`, which bounds the memory in use.
    """

    def __init__(self, rooms: RoomGroup, library: Library, job_runner: JobRunner, record_room: RoomRecorder) -> None:
        self._rooms = rooms
        self._library = library
        self._job_runner = job_runner
        self._learning = LearningSession(job_runner, record_room)
        self._thread = WorkerThread("web-catalog")
        self._catalog = Catalog([], [], 0)
        self._catalog_revision: int | None = None
        self._catalog_lock = asyncio.Lock()
        self._change_lock = asyncio.Lock()
        self._upload_lock = asyncio.Lock()

    def add_routes(self, router: web.UrlDispatcher) -> None:
        router.add_get("/api/library", self._serve_library_page)
        router.add_post("/api/library/{track_id:\\w+}", self._rename_track)
        router.add_delete("/api/library/{track_id:\\w+}", self._remove_track)
        router.add_get("/api/failures", self._serve_failures)
        router.add_post("/api/identify", self._identify_clip)
        router.add_get("/api/learning", self._serve_learning_status)
        router.add_post("/api/learning", self._start_learning)
        router.add_post("/api/learning/stop", self._stop_recording)
        router.add_delete("/api/learning", self._cancel_learning)

    async def close(self) -> None:
        await self._learning.cancel()
        await self._thread.close()

    async def _serve_library_page(self, request: web.Request) -> web.Response:
        words = parse_search_words(request)
        offset = parse_integer(request, "offset")
        learned_only = parse_flag(request.query, "learned")
        catalog = await self._get_catalog()
        return _create_response(await self._thread.call(self._read_page, catalog, words, learned_only, offset))

    async def _get_catalog(self) -> Catalog:
        """Return a catalog with every change that preceded the call, even while indexing commits further ones."""
        required_revision = await self._read_revision()
        async with self._catalog_lock:
            if self._catalog_revision is None or self._catalog_revision < required_revision:
                revision = await self._read_revision()
                self._catalog = await self._job_runner.run_job(CatalogJob(), Catalog)
                self._catalog_revision = revision
            return self._catalog

    async def _read_revision(self) -> int:
        return await self._thread.call(lambda: self._library.readable_revision)

    def _read_page(self, catalog: Catalog, words: Sequence[str], learned_only: bool, offset: int) -> LibraryPagePayload:
        rows = catalog.find_rows(words, learned_only=learned_only)
        payloads = [
            LibraryRowPayload(build_track_payload(track), row < catalog.learned_count)
            for row in rows[offset : offset + PAGE_ROW_COUNT]
            if (track := self._library.get_track(catalog.track_keys[row]))
        ]
        return LibraryPagePayload(payloads, len(rows), offset, PAGE_ROW_COUNT)

    async def _rename_track(self, request: web.Request) -> web.Response:
        whole_record = parse_flag(request.query, "record")
        title, artist, album = _parse_tags(_decode_text_fields(await read_form(request, _TAG_FIELD_LIMITS)))
        return await self._apply_change(RenameJob(request.match_info["track_id"], title, artist, album, whole_record))

    async def _remove_track(self, request: web.Request) -> web.Response:
        return await self._apply_change(RemovalJob(request.match_info["track_id"], parse_flag(request.query, "record")))

    async def _apply_change(self, job: Job) -> web.Response:
        async with self._change_lock:
            return _create_response(await self._job_runner.run_job(job, ChangeResult))

    async def _serve_failures(self, request: web.Request) -> web.Response:
        failures = self._rooms.indexing_failures
        return _create_response(FailuresPayload(failures.list_failures(), failures.total_count))

    async def _identify_clip(self, request: web.Request) -> web.Response:
        async with self._reserve_upload():
            upload = await read_body(request, MAX_AUDIO_BYTES)
            return _create_response(await self._job_runner.run_job(IdentificationJob(), IdentificationPayload, upload))

    async def _serve_learning_status(self, request: web.Request) -> web.Response:
        return _create_response(self._learning.status)

    async def _start_learning(self, request: web.Request) -> web.Response:
        room = parse_room(request, self._rooms)
        if self._learning.status.is_active:
            raise web.HTTPConflict(text=f"{self._learning.status.title} is still being learned.")
        async with self._reserve_upload():  # also keeps a second session from starting meanwhile
            fields = await read_form(request, _FILE_FIELD_LIMITS | _TAG_FIELD_LIMITS | _OPTION_FIELD_LIMITS)
        audio = fields.pop("audio", None)
        cover = fields.pop("cover", None)
        form = _parse_learning_form(_decode_text_fields(fields), cover)
        if audio is not None:
            self._learning.start_upload(form, audio)
        elif not room.privacy_switch.is_on:
            raise web.HTTPConflict(text=SWITCH_OFF_MESSAGE)
        elif "room" not in request.query and len(self._rooms) > 1:
            raise web.HTTPBadRequest(text="There are several rooms, so recording needs the parameter room.")
        else:
            self._learning.start_recording(form, room)
        return _create_response(self._learning.status, status=web.HTTPAccepted.status_code)

    async def _stop_recording(self, request: web.Request) -> web.Response:
        if self._learning.status.stage == "recording":
            self._learning.stop_recording()
        return _create_response(self._learning.status)

    async def _cancel_learning(self, request: web.Request) -> web.Response:
        if self._learning.status.stage != "storing":  # otherwise the transaction may be committed already
            await self._learning.cancel()
        return _create_response(self._learning.status)

    @asynccontextmanager
    async def _reserve_upload(self) -> AsyncIterator[None]:
        if self._upload_lock.locked():
            raise web.HTTPTooManyRequests(text="Another upload is in progress. Try again when it has ended.")
        async with self._upload_lock:
            yield


def _create_response(payload: Struct, status: int = web.HTTPOk.status_code) -> web.Response:
    return web.json_response(text=encode_json(payload), status=status)


def _decode_text_fields(fields: Mapping[str, bytearray]) -> dict[str, str]:
    try:
        return {name: content.decode() for name, content in fields.items()}
    except UnicodeDecodeError:
        raise web.HTTPBadRequest(text="The form's text must be UTF-8.") from None


def _parse_tags(fields: Mapping[str, str]) -> tuple[str, str | None, str | None]:
    """Return the title, the artist and the album."""
    title = normalize_text(fields.get("title"))
    if not title:
        raise web.HTTPBadRequest(text="The name must not be blank.")
    return title, normalize_text(fields.get("artist")), normalize_text(fields.get("album"))


def _parse_learning_form(fields: Mapping[str, str], cover: bytearray | None) -> LearningForm:
    title, artist, album = _parse_tags(fields)
    track_titles = tuple(filter(None, map(normalize_text, fields.get("tracks", "").splitlines())))
    is_music = parse_flag(fields, "music")
    is_one_track = parse_flag(fields, "no_split")
    if not is_music and (track_titles or cover or is_one_track):
        raise web.HTTPBadRequest(text="The fields tracks, cover and no_split need music=true.")
    if is_one_track and track_titles:
        raise web.HTTPBadRequest(text="A side that is kept as one track cannot have track titles.")
    if len(track_titles) > MAX_TRACK_TITLE_COUNT:
        raise web.HTTPBadRequest(text=f"A side can have at most {MAX_TRACK_TITLE_COUNT} track titles.")
    return LearningForm(
        title=title,
        artist=artist,
        album=album,
        is_music=is_music,
        track_titles=track_titles,
        cover=bytes(cover) if cover else None,
        split=not is_one_track,
        replaces_existing=parse_flag(fields, "replace"),
    )

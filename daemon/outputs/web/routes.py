"""The HTTP handlers: the page's static files, the API and the metrics."""

import asyncio
import logging
import mimetypes
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from itertools import islice
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from earmark.daemon.outputs.history.store import HistoryStore, ListeningStatistics, PlayRecord, build_play_payload
from earmark.daemon.outputs.web.auth import (
    METRICS_ROUTE_NAME,
    STATIC_ROUTE_NAME,
    SWITCH_ROUTE_NAME,
    add_security_headers,
    create_auth_middleware,
)
from earmark.daemon.outputs.web.feed import (
    CurrentTrackPayload,
    FeedWriter,
    LyricsPayload,
    RoomSummaryPayload,
    StatePayload,
)
from earmark.daemon.outputs.web.library_routes import LibraryRoutes
from earmark.daemon.outputs.web.metrics import DaemonMetrics
from earmark.daemon.outputs.web.peer_credentials import Endpoint, find_peer_user_id
from earmark.daemon.outputs.web.request_parsing import parse_integer, parse_room, parse_search_words
from earmark.daemon.runtime.ownership import is_owner
from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.state.event_schema import build_health_payload, build_stream_payload, encode_json
from earmark.daemon.state.library_jobs import JobError
from earmark.daemon.state.messages import (
    HealthChanged,
    MusicAudibilityChanged,
    PositionCorrected,
    PrivacySwitchChanged,
    SpectrogramColumn,
    TimestampedEvent,
)
from earmark.daemon.state.privacy_switch import parse_switch_state
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.engine.events import Event, Stopped
from earmark.index.formatting import make_printable
from earmark.index.json_schema import build_track_payload
from earmark.index.library import Library

MAX_REQUEST_BODY_BYTES = 1024  # except for the uploads of `LibraryRoutes`
MAX_SEARCH_RESULT_COUNT = 100
SECONDS_PER_DAY = 86_400

_PNG_SIGNATURE = b"\x89PNG"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeedLimits:
    max_feed_count: int = 32
    heartbeat_interval_s: float = 5.0  # lets the page distinguish an unchanged state from a dead connection
    write_timeout_s: float = 10.0  # a client that does not read for this long is disconnected


class Routes:
    """The request handlers. They read the library and the history on worker threads.

    The query parameter `room` selects a room, and defaults to the first.
    """

    def __init__(
        self,
        rooms: RoomGroup,
        library: Library,
        history_store: HistoryStore | None,
        *,
        token: str | None,
        proxy_address: str | None,
        state_directory: Path | None,
        library_routes: LibraryRoutes | None,
        feed_limits: FeedLimits,
        get_monotonic_time: Callable[[], float],
    ) -> None:
        self._rooms = rooms
        self._library = library
        self._history_store = history_store
        self._token = token
        self._proxy_address = proxy_address
        self._state_directory = state_directory
        self._library_routes = library_routes
        self._auth_thread = WorkerThread("web-auth")
        self._feed_limits = feed_limits
        self._get_monotonic_time = get_monotonic_time
        self._start_time_s = get_monotonic_time()
        self._version = version("earmark")
        self._static_files = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}
        self._metrics = DaemonMetrics(rooms)
        self._library_thread = WorkerThread("web-library")
        self._history_thread = WorkerThread("web-history")  # separate, so that a long search does not delay the feeds
        self._feeds: dict[web.RequestHandler, tuple[Room, FeedWriter]] = {}  # by connection
        self._stop_count = 0

        for room in rooms:
            room.bus.subscribe(TimestampedEvent, self._handle_event)
            room.bus.subscribe(SpectrogramColumn, partial(self._broadcast_column, room))
            for message_type in PositionCorrected, HealthChanged, PrivacySwitchChanged, MusicAudibilityChanged:
                room.bus.subscribe(message_type, lambda _: self._invalidate_feed_states())

    def create_application(self, shutdown: asyncio.Event) -> web.Application:
        """Create an application whose feeds end when `shutdown` is set."""

        async def serve_feed(request: web.Request) -> web.StreamResponse:
            return await self._serve_feed(request, shutdown)

        application = web.Application(
            middlewares=[
                create_auth_middleware(self._token, self._is_peer_owner, self._proxy_address),
                _translate_errors,
            ],
            client_max_size=MAX_REQUEST_BODY_BYTES,
        )
        application.on_response_prepare.append(add_security_headers)
        router = application.router
        router.add_get("/api/feed", serve_feed, allow_head=False)
        router.add_get("/api/cover", self._serve_cover)
        router.add_get("/api/history", self._serve_history)
        router.add_get("/api/statistics", self._serve_statistics)
        if self._library_routes:
            self._library_routes.add_routes(router)
        router.add_put("/api/listening", self._set_privacy_switch, name=SWITCH_ROUTE_NAME)
        router.add_get("/metrics", self._serve_metrics, name=METRICS_ROUTE_NAME)
        router.add_get(r"/{file_name:(\w+\.\w+)?}", self._serve_static_file, name=STATIC_ROUTE_NAME)
        return application

    def is_feed_connection(self, connection: web.RequestHandler) -> bool:
        return connection in self._feeds

    async def close(self) -> None:
        """Wait for the reads in progress, after which the library may be closed."""
        if self._library_routes:
            await self._library_routes.close()
        await self._library_thread.close()
        await self._history_thread.close()
        await self._auth_thread.close()

    async def _is_peer_owner(self, peer: Endpoint, server: Endpoint) -> bool:
        user_id = await self._auth_thread.call(find_peer_user_id, peer, server)
        return user_id is not None and await self._auth_thread.call(is_owner, user_id, self._state_directory)

    def _handle_event(self, message: TimestampedEvent[Event]) -> None:
        if isinstance(message.event, Stopped):
            self._stop_count += 1
        self._invalidate_feed_states()

    def _invalidate_feed_states(self) -> None:
        for _, feed in self._feeds.values():
            feed.invalidate_state()

    def _broadcast_column(self, room: Room, column: SpectrogramColumn) -> None:
        for feed_room, feed in self._feeds.values():
            if feed_room is room:
                feed.enqueue_column(column)

    async def _serve_feed(self, request: web.Request, shutdown: asyncio.Event) -> web.StreamResponse:
        room = parse_room(request, self._rooms)
        limits = self._feed_limits
        if len(self._feeds) >= limits.max_feed_count:
            raise web.HTTPServiceUnavailable(text=f"The limit of {limits.max_feed_count} open feeds is reached.")
        # Home Assistant's ingress compresses every JSON type without flushing, which would hold back the messages.
        content_type = "application/octet-stream" if "X-Ingress-Path" in request.headers else "application/x-ndjson"
        response = web.StreamResponse(headers={"Content-Type": content_type, "X-Accel-Buffering": "no"})
        feed = FeedWriter(
            partial(self._build_state, room),
            heartbeat_interval_s=limits.heartbeat_interval_s,
            write_timeout_s=limits.write_timeout_s,
        )
        self._feeds[request.protocol] = (room, feed)
        try:
            with room.state.register_viewer(), suppress(TimeoutError, ConnectionError):
                await response.prepare(request)
                await wait_first(feed.stream_messages(response.write), shutdown.wait())
        finally:
            del self._feeds[request.protocol]
            if request.transport:
                request.transport.abort()  # a graceful close would wait for a client that does not read
        return response

    async def _build_state(self, room: Room) -> StatePayload:
        library_size_bytes = await self._read_library_size()
        current_track = await self._build_current_track(room)  # the last await, so all fields are of one instant
        device = room.state.device
        return StatePayload(
            room=make_printable(room.name),
            is_switch_on=room.privacy_switch.is_on,
            current_track=current_track,
            streams=[build_stream_payload(stream) for stream in room.state.streams],
            health=build_health_payload(room.health.current),
            device_name=(device.array_name or device.name) if device else None,
            library_size_bytes=library_size_bytes,
            is_history_enabled=self._history_store is not None,
            stop_count=self._stop_count,
            uptime_s=self._get_monotonic_time() - self._start_time_s,
            version=self._version,
            rooms=list(map(_build_room_summary, self._rooms)),
            is_music_audible=room.state.is_music_audible,
        )

    async def _build_current_track(self, room: Room) -> CurrentTrackPayload | None:
        state = room.state
        while play := state.now_playing:
            track = play.event.track
            lyrics = await self._library_thread.call(self._library.get_lyrics, track)
            if state.now_playing is play:  # otherwise it changed during the read
                return CurrentTrackPayload(
                    track=build_track_payload(track),
                    cover_key=track.cover,
                    lyrics=LyricsPayload(lyrics.lines, lyrics.start_times_s),
                    position_s=float(state.get_position_s()),
                    speed=float(play.event.speed),
                )
        return None

    async def _read_library_size(self) -> int:
        return await self._library_thread.call(lambda: self._library.size_bytes)

    async def _serve_cover(self, request: web.Request) -> web.Response:
        play = parse_room(request, self._rooms).state.now_playing
        cover = await self._library_thread.call(self._library.cover, play.event.track) if play else None
        if not cover:
            raise web.HTTPNotFound
        return web.Response(body=cover, content_type="image/png" if cover.startswith(_PNG_SIGNATURE) else "image/jpeg")

    async def _serve_history(self, request: web.Request) -> web.Response:
        words = parse_search_words(request)
        offset = parse_integer(request, "offset")
        records = await self._history_thread.call(self._search_history, words, offset)
        payloads = [build_play_payload(record) for record in records[:MAX_SEARCH_RESULT_COUNT]]
        headers = {"X-Next-Offset": str(offset + len(payloads))} if len(records) > len(payloads) else {}
        return web.json_response(text=encode_json(payloads), headers=headers)

    def _search_history(self, words: Sequence[str], offset: int) -> list[PlayRecord]:
        """Return one page of matching plays, and one more play if there is a next page."""
        records = self._history_store.search_plays(words) if self._history_store else ()
        return list(islice(records, offset, offset + MAX_SEARCH_RESULT_COUNT + 1))

    async def _serve_statistics(self, request: web.Request) -> web.Response:
        day_count = parse_integer(request, "days")
        statistics = ListeningStatistics()
        if self._history_store:
            since_unix_s = time.time() - day_count * SECONDS_PER_DAY if day_count else 0.0
            statistics = await self._history_thread.call(self._history_store.compute_statistics, since_unix_s)
        return web.json_response(text=encode_json(statistics))

    async def _set_privacy_switch(self, request: web.Request) -> web.Response:
        is_on = parse_switch_state(await request.read())
        if is_on is None:
            raise web.HTTPBadRequest(text="The request body must be ON or OFF.")
        rooms = [parse_room(request, self._rooms)] if "room" in request.query else list(self._rooms)
        if is_on and len(rooms) > 1:
            raise web.HTTPBadRequest(text="There are several rooms, so ON needs the parameter room.")
        for room in rooms:
            room.privacy_switch.set_state(is_on=is_on)
        for room in rooms:
            await room.privacy_switch.wait_until_saved()
        return web.Response(status=web.HTTPNoContent.status_code)

    async def _serve_metrics(self, request: web.Request) -> web.Response:
        text = self._metrics.render_text(await self._read_library_size())
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _serve_static_file(self, request: web.Request) -> web.Response:
        file_name = request.match_info["file_name"] or "index.html"
        if file_name not in self._static_files:
            raise web.HTTPNotFound
        content_type, _ = mimetypes.guess_type(file_name)
        return web.Response(body=self._static_files[file_name], content_type=content_type, charset="utf-8")


def _build_room_summary(room: Room) -> RoomSummaryPayload:
    play = room.state.now_playing
    return RoomSummaryPayload(
        name=make_printable(room.name),
        is_switch_on=room.privacy_switch.is_on,
        microphone_state=room.health.current.microphone_state,
        track=build_track_payload(play.event.track) if play else None,
    )


@web.middleware
async def _translate_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Log an unexpected exception, and send its message with status 500 for the page to show."""
    try:
        return await handler(request)
    except (web.HTTPException, ConnectionError):
        raise
    except JobError as error:
        raise web.HTTPUnprocessableEntity(text=str(error)) from None
    except Exception as error:
        logger.error("An HTTP request failed: %s", error)
        raise web.HTTPInternalServerError(text=str(error)) from error

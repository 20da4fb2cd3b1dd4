"""The service that submits the history's pending scrobbles, through the client of one scrobbling service."""

import asyncio
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Protocol

import aiohttp

from earmark.daemon.outputs.history.store import (
    HistoryError,
    HistoryStore,
    PlayKey,
    PlayRecord,
    ScrobbleService,
    ScrobbleStatus,
)
from earmark.daemon.runtime.backoff import ExponentialBackoff
from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.state.messages import TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.engine.events import Event, Started
from earmark.index.track import Track

CLIENT_NAME = "Earmark"
MIN_REQUEST_INTERVAL_S = 1.0  # ListenBrainz allows one call per second, and Last.fm five
REQUEST_TIMEOUT_S = 30.0
INITIAL_RETRY_DELAY_S = 5.0
MAX_RETRY_DELAY_S = 1800.0


class RetryableError(Exception):
    """A request failed for a reason other than its content, and is to be repeated later."""


class ConfigurationError(Exception):
    """The server refuses the settings, and forbids repeating the request with them."""


class ScrobbleClient(Protocol):
    """The API of one service. Both methods raise `RetryableError` and `ConfigurationError`."""

    service: ScrobbleService

    async def submit_scrobble(self, session: aiohttp.ClientSession, record: PlayRecord) -> ScrobbleStatus:
        """Return `SENT` or `REJECTED`."""

    async def submit_now_playing(self, session: aiohttp.ClientSession, track: Track) -> None: ...


class RequestSender:
    """Sends POST requests, at least `min_interval_s` apart."""

    def __init__(self, min_interval_s: float = MIN_REQUEST_INTERVAL_S) -> None:
        self._min_interval_s = min_interval_s
        self._next_request_time_s = 0.0  # monotonic

    def postpone_requests(self, delay_s: float) -> None:
        self._next_request_time_s = max(self._next_request_time_s, time.monotonic() + delay_s)

    async def post_request(
        self, session: aiohttp.ClientSession, url: str, headers: dict[str, str], payload: aiohttp.Payload
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        """Return the response and its body. A redirect is not followed, since it would disclose the credentials.

        Raises:
            RetryableError: The server is unreachable.
        """
        await asyncio.sleep(self._next_request_time_s - time.monotonic())
        timeout = aiohttp.ClientTimeout(REQUEST_TIMEOUT_S)
        try:
            async with session.post(
                url, data=payload, headers=headers, timeout=timeout, allow_redirects=False
            ) as reply:
                return reply, await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            # Report only the type: aiohttp's message may quote the request, including the token.
            raise RetryableError(f"the server is unreachable ({type(error).__name__})") from None
        finally:
            self.postpone_requests(self._min_interval_s)


class Scrobbler:
    """Submits pending scrobbles and the current track. Scrobbles still pending at shutdown stay in the store.

    Args:
        scrobbles_pending: The event that the history recorder sets after writing.
        get_provisional_keys: Returns the plays that have not ended yet.
    """

    def __init__(
        self,
        rooms: RoomGroup,
        store: HistoryStore,
        client: ScrobbleClient,
        *,
        scrobbles_pending: asyncio.Event,
        get_provisional_keys: Callable[[], Collection[PlayKey]] = tuple,
        backoff: ExponentialBackoff | None = None,
    ) -> None:
        self._health = rooms.health
        self._store = store
        self._client = client
        self._submission_requested = scrobbles_pending
        self._get_provisional_keys = get_provisional_keys
        self._backoff = backoff or ExponentialBackoff(INITIAL_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
        self._store_thread = WorkerThread("scrobble-store")
        self._now_playing_room: Room | None = None  # the room whose current track has yet to be submitted
        for room in rooms:
            room.bus.subscribe(TimestampedEvent, partial(self._handle_event, room))

    async def run(self, shutdown: asyncio.Event) -> None:
        async with aiohttp.ClientSession() as session:
            await wait_first(self._submit_continuously(session), shutdown.wait())
        await self._store_thread.close()
        await shutdown.wait()  # after a `ConfigurationError`, only a reload resumes the submissions

    def _handle_event(self, room: Room, message: TimestampedEvent[Event]) -> None:
        if isinstance(message.event, Started) and message.event.track.kind == "music":
            self._now_playing_room = room
            self._submission_requested.set()

    async def _submit_continuously(self, session: aiohttp.ClientSession) -> None:
        service = self._client.service
        while True:
            self._submission_requested.clear()
            try:
                while record := await self._read_next_scrobble():
                    status = await self._client.submit_scrobble(session, record)
                    await self._store_thread.call(self._store.set_scrobble_status, [record], status, service)
                await self._submit_now_playing(session)
            except (RetryableError, ConfigurationError, HistoryError) as error:
                self._health.set_warning(service, f"Scrobbles are pending for {service}: {error}")
                if isinstance(error, ConfigurationError):
                    return
                await asyncio.sleep(self._backoff.get_next_delay_s())
            else:
                self._health.set_warning(service, None)
                self._backoff.reset()
                await self._submission_requested.wait()

    async def _read_next_scrobble(self) -> PlayRecord | None:
        records = await self._store_thread.call(
            self._store.get_pending_scrobbles, 1, self._get_provisional_keys(), self._client.service
        )
        return records[0] if records else None

    async def _submit_now_playing(self, session: aiohttp.ClientSession) -> None:
        """Submit the current track at most once per `Started` event, without retrying."""
        room = self._now_playing_room
        self._now_playing_room = None
        now_playing = room.state.now_playing if room else None
        if now_playing and now_playing.event.track.artist:
            await self._client.submit_now_playing(session, now_playing.event.track)


def sanitize_tag(tag: str | None) -> str:
    """Return `tag` without the null characters that the servers reject."""
    return (tag or "").replace("\0", " ")

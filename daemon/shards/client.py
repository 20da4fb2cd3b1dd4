"""A room's service that sends the engine's queries to the shards, and caches the tracks that the engine requests."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import aiomqtt

from earmark.daemon.outputs.mqtt.connection import Broker, is_task_cancelling
from earmark.daemon.runtime.clock import get_monotonic_time
from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.shards.membership import DEFAULT_SHARD_TIMEOUTS, ShardMembership, ShardTimeouts
from earmark.daemon.shards.protocol import (
    MAX_CANDIDATES_PER_RESPONSE,
    MAX_RESPONSE_BYTES,
    MAX_SHARD_COUNT,
    CandidateExcerpt,
    FetchRequest,
    Invalidation,
    Request,
    Response,
    SearchRequest,
    SearchResponse,
    ShardStatus,
    TrackPayload,
    ValidationRequest,
    encode_query_peaks,
)
from earmark.daemon.shards.rpc_client import RpcClient, list_subscriptions
from earmark.daemon.shards.track_cache import TIMESTAMP_RESOLUTION_S, TrackCache
from earmark.daemon.shards.transport import create_connection
from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.messages import TimestampedEvent
from earmark.engine.events import Event, Started
from earmark.engine.verification.remote_candidates import RemoteCandidate, RemoteQuery
from earmark.index.errors import LibraryError
from earmark.index.library import Library
from earmark.index.storage.records import compute_track_version

MEMBERSHIP_POLL_INTERVAL_S = 0.5
# The first expiry check is also this long after the start, so that the shards can renew their leases before it.
EXPIRY_CHECK_INTERVAL_S = 600
# Requested from all shards together, but at least one from each. It bounds the room's traffic and scoring work.
CANDIDATES_PER_QUERY = 24
MAX_TASK_COUNT = 2 * MAX_SHARD_COUNT
MAX_QUEUED_RESPONSE_COUNT = 2 * MAX_SHARD_COUNT


class _Validation(NamedTuple):
    """The last validation of one shard's cached tracks."""

    status: ShardStatus
    next_due_time_s: float  # monotonic


class ShardClient:
    """Connects the engine's remote search to the shards. All methods run on the event loop."""

    def __init__(
        self,
        room_name: str,
        broker: Broker,
        library: Library,
        event_bus: EventBus,
        health: HealthMonitor,
        *,
        wait_for_responses: bool = False,
        timeouts: ShardTimeouts = DEFAULT_SHARD_TIMEOUTS,
        get_unix_time: Callable[[], float] = time.time,
    ) -> None:
        """Create the service.

        Args:
            library: The room's own library, which also holds the cached tracks.
            wait_for_responses: Whether `submit_requests` blocks the audio input until the shards have responded, so
                that a replay faster than real time cannot outrun them.
        """
        self._room_name = room_name
        self._health = health
        self._wait_for_responses = wait_for_responses
        self._timeouts = timeouts
        self._get_unix_time = get_unix_time
        self._connection = create_connection(
            broker, health, list_subscriptions(room_name), max_packet_bytes=MAX_RESPONSE_BYTES
        )
        self._cache = TrackCache(library)
        self._cache_thread = WorkerThread("track-cache")
        self._membership = ShardMembership(timeouts)
        self._rpc_client: RpcClient | None = None  # None while disconnected
        self._discovery_finished = asyncio.Event()
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._validations: dict[str, _Validation] = {}  # by shard name
        self._candidates_by_response: deque[list[RemoteCandidate]] = deque(maxlen=MAX_QUEUED_RESPONSE_COUNT)
        event_bus.subscribe(TimestampedEvent, self._handle_event)

    @property
    def remote_frame_count(self) -> int:
        """The total size of the shards' indexes, which raises the engine's decision threshold."""
        return self._membership.total_frame_count

    def take_candidates(self) -> list[RemoteCandidate]:
        """Return the candidates that have arrived since the previous call."""
        candidates = [candidate for response in self._candidates_by_response for candidate in response]
        self._candidates_by_response.clear()
        return candidates

    async def submit_requests(self, query: RemoteQuery | None, fetch_requests: Sequence[RemoteCandidate]) -> None:
        """Send the requests of one audio block. Requests made while disconnected are dropped."""
        if query is not None:
            self._start_task(object(), partial(self._search_shards, query))
        for candidate in fetch_requests:
            self._start_task(("fetch", candidate.version), partial(self._fetch_track, candidate))
        if self._wait_for_responses:
            await self._wait_until_idle()

    async def run(self, shutdown: asyncio.Event) -> None:
        try:
            sessions = self._connection.run_sessions(self._run_session, shutdown)
            await wait_first(sessions, self._expire_tracks_periodically(), shutdown.wait())
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
            await self._cache_thread.close()

    def _handle_event(self, message: TimestampedEvent[Event]) -> None:
        if isinstance(message.event, Started):
            version = compute_track_version(message.event.track)
            self._start_task(("use", version), partial(self._update_cache, partial(self._cache.record_use, version)))

    async def _wait_until_idle(self) -> None:
        if not self._discovery_finished.is_set():
            await wait_first(self._discovery_finished.wait(), asyncio.sleep(self._timeouts.response_timeout_s))
            self._discovery_finished.set()  # an unreachable broker must not delay every block
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def _run_session(self, client: aiomqtt.Client) -> None:
        rpc_client = RpcClient(
            self._room_name, client, self._membership, response_timeout_s=self._timeouts.response_timeout_s
        )
        try:
            await wait_first(rpc_client.receive_messages(), self._monitor_shards(rpc_client))
        finally:
            self._rpc_client = None
            self._health.update_fields(shard_count=0)

    async def _monitor_shards(self, rpc_client: RpcClient) -> None:
        """Report the shards' health. Validate a shard's cached tracks after each change of its status, and daily."""
        await rpc_client.discover_shards()
        self._rpc_client = rpc_client
        while not is_task_cancelling():
            now_s = get_monotonic_time()
            self._membership.report_health(self._health, now_s)
            for shard, status in self._membership.online_shards.items():
                validation = self._validations.get(shard)
                if validation is None or validation.status != status or now_s > validation.next_due_time_s:
                    self._start_task(("validate", shard), partial(self._validate_tracks, shard, status))
            self._discovery_finished.set()
            await asyncio.sleep(MEMBERSHIP_POLL_INTERVAL_S)

    async def _search_shards(self, query: RemoteQuery) -> None:
        request = build_search_request(query, len(self._membership.online_shards), can_wait=self._wait_for_responses)
        async for response in self._send_request(request):
            if isinstance(response.body, SearchResponse):
                candidates = [_build_candidate(query, response.shard, excerpt) for excerpt in response.body.excerpts]
                self._candidates_by_response.append(candidates)
        if self._rpc_client:
            self._membership.report_health(self._health, get_monotonic_time())

    async def _fetch_track(self, candidate: RemoteCandidate) -> None:
        async for response in self._send_request(FetchRequest(candidate.track_key, candidate.version), candidate.shard):
            payload = response.body
            if isinstance(payload, TrackPayload) and compute_track_version(payload.track) == candidate.version:
                await self._update_cache(partial(self._cache.put_track, candidate.shard, candidate.track_key, payload))

    async def _validate_tracks(self, shard: str, status: ShardStatus) -> None:
        # Unless a response arrives, the validation is retried after the timeout.
        self._validations[shard] = _Validation(status, get_monotonic_time() + self._timeouts.response_timeout_s)
        entries = await self._cache_thread.call(self._cache.get_entries)
        track_keys = {entry.version: entry.track_key for entry in entries.values() if entry.shard == shard}
        async for response in self._send_request(ValidationRequest(track_keys), shard):
            if isinstance(response.body, Invalidation):
                await self._update_cache(partial(self._cache.record_validation, track_keys, response.body.versions))
                self._validations[shard] = _Validation(status, get_monotonic_time() + TIMESTAMP_RESOLUTION_S)

    async def _expire_tracks_periodically(self) -> None:
        while True:
            await asyncio.sleep(EXPIRY_CHECK_INTERVAL_S)
            await self._update_cache(self._cache.remove_expired_tracks)

    async def _send_request(self, request: Request, shard: str | None = None) -> AsyncIterator[Response]:
        if self._rpc_client:
            with suppress(aiomqtt.MqttError):  # the connection reports its own loss
                async for response in self._rpc_client.send_request(request, shard):
                    yield response

    async def _update_cache(self, update: Callable[[float], None]) -> None:
        """Call `update` with the Unix time, on the cache's thread. A write error becomes a health warning."""
        try:
            await self._cache_thread.call(update, self._get_unix_time())
        except LibraryError as error:
            warning = f"Tracks from shards cannot be cached, so they cannot be recognized. {error}"
            self._health.set_warning("track cache", warning)
        else:
            self._health.set_warning("track cache", None)

    def _start_task(self, key: Hashable, create_coroutine: Callable[[], Coroutine[None, None, None]]) -> None:
        """Start a background task, unless one with `key` is running or MAX_TASK_COUNT is reached."""
        if key in self._tasks or len(self._tasks) >= MAX_TASK_COUNT:
            return
        task = asyncio.create_task(create_coroutine())
        task.add_done_callback(lambda _: self._tasks.pop(key))
        self._tasks[key] = task


def build_search_request(query: RemoteQuery, shard_count: int, *, can_wait: bool) -> SearchRequest:
    """Encode `query`, and divide CANDIDATES_PER_QUERY among `shard_count` shards."""
    candidates_per_shard = CANDIDATES_PER_QUERY // max(1, shard_count)
    return SearchRequest(
        encoded_peaks=encode_query_peaks(query.query_peaks),
        expected_speed=query.expected_warp.speed,
        expected_pitch=query.expected_warp.pitch,
        sequence_number=query.sequence_number,
        max_candidate_count=max(1, min(MAX_CANDIDATES_PER_RESPONSE, candidates_per_shard)),
        can_wait=can_wait,
    )


def _build_candidate(query: RemoteQuery, shard: str, excerpt: CandidateExcerpt) -> RemoteCandidate:
    return RemoteCandidate(
        query=query,
        shard=shard,
        track_key=excerpt.track_key,
        version=excerpt.version,
        start_group=excerpt.start_group,
        peaks=excerpt.peaks,
        alignment=excerpt.alignment,
    )

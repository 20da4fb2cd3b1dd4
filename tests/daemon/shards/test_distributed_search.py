"""Integration tests of `ShardClient` and `ShardServer` on a real broker."""

import asyncio
import json
import os
import shutil
import signal
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace

import aiomqtt
import numpy as np
import pytest
import soxr

from earmark.daemon.application.runner import RoomPipeline, run_rooms
from earmark.daemon.engine_runner import EngineRunner
from earmark.daemon.inputs.file_input import FileInput
from earmark.daemon.outputs.mqtt.connection import Broker
from earmark.daemon.shards.client import ShardClient
from earmark.daemon.shards.membership import ShardTimeouts
from earmark.daemon.shards.protocol import (
    QUERY_BYTES_PER_BLOCK,
    RESPONSE_TOPIC_PREFIX,
    SEARCH_TOPIC,
    SHARD_TOPIC_PREFIX,
    STATUS_TOPIC_PREFIX,
    SearchRequest,
    ShardStatus,
    TrackPayload,
    decode_status,
    encode_message,
    encode_status,
)
from earmark.daemon.shards.request_handler import RequestHandler
from earmark.daemon.shards.server import ShardServer
from earmark.daemon.shards.transport import build_request_properties
from earmark.daemon.state.health import Health
from earmark.daemon.state.messages import TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP
from earmark.engine.events import Started
from earmark.engine.parameters import SeparationOptions
from earmark.index.ingest.remove import remove
from earmark.index.library import Library
from tests.support.audio_files import TITLES, generate_png, generate_silence, get_excerpt, write_audio
from tests.support.event_bus import record_messages, run_in_background
from tests.support.processes import CommandProcess
from tests.support.servers import WAIT_TIMEOUT_S, wait_until

SHARD_TITLES = {"east": ("First", "Second"), "west": ("Third", "Fourth")}
UNKNOWN_MUSIC_SEED = 77
BLOCK_LENGTH = 4096
STATUS_POLL_INTERVAL_S = 0.05
TIMEOUTS = ShardTimeouts(offline_grace_period_s=0.5)


@dataclass(frozen=True)
class ReplayResult:
    started_events: list[Started]
    health: Health  # at the end of the input, before the client disconnects

    @property
    def titles(self):
        return [event.track.title for event in self.started_events]


class HealthRecordingInput(FileInput):
    def __init__(self, room, blocks):
        super().__init__(room, blocks, SAMPLE_RATE_HZ)
        self._health_monitor = room.health
        self.final_health = None

    async def run(self, consumer):
        await super().run(consumer)
        self.final_health = self._health_monitor.current


class Cluster:
    """Starts shards and the room "kitchen" in the test's own process."""

    def __init__(self, mosquitto, shard_libraries, room_library):
        self.shard_libraries = shard_libraries
        self.room_library = room_library
        self._broker = Broker("127.0.0.1", mosquitto.port)

    @asynccontextmanager
    async def connect_client(self, *topics):
        """Yield an independent MQTT 5 client that is subscribed to `topics`."""
        async with aiomqtt.Client(self._broker.host, self._broker.port, protocol=aiomqtt.ProtocolVersion.V5) as client:
            for topic in topics:
                await client.subscribe(topic)
            yield client

    @asynccontextmanager
    async def run_shard(self, name, library=None, **server_options):
        """Yield a shard's `HealthMonitor` once its status is online."""
        library = self.shard_libraries[name] if library is None else library
        health = Room(name).health
        server = ShardServer(
            name, self._broker, library, health, status_poll_interval_s=STATUS_POLL_INTERVAL_S, **server_options
        )
        async with self.connect_client(STATUS_TOPIC_PREFIX + name) as client, run_in_background(server):
            await wait_for_online_status(client)
            yield health

    @asynccontextmanager
    async def run_idle_room(self):
        """Yield the `HealthMonitor` of a room without audio."""
        room = Room("kitchen")
        client = ShardClient(room.name, self._broker, self.room_library, room.bus, room.health, timeouts=TIMEOUTS)
        async with run_in_background(client):
            yield room.health

    async def replay_audio(self, *segments, snr_db=10, library=None, timeouts=TIMEOUTS):
        """Recognize the concatenated `segments` in noise, waiting for the shards after each block."""
        library = self.room_library if library is None else library
        samples = add_noise(np.concatenate(segments), snr_db)[:, None]
        room = Room("kitchen")
        messages = record_messages(room.bus, TimestampedEvent)
        client = ShardClient(
            room.name, self._broker, library, room.bus, room.health, wait_for_responses=True, timeouts=timeouts
        )
        audio_input = HealthRecordingInput(room, np.split(samples, range(BLOCK_LENGTH, len(samples), BLOCK_LENGTH)))
        engine_runner = EngineRunner(room, library, SeparationOptions("off"), remote_search=client)
        await run_rooms([RoomPipeline(room, audio_input, engine_runner)], library, [], essential_services=[client])
        started_events = [message.event for message in messages if isinstance(message.event, Started)]
        return ReplayResult(started_events, audio_input.final_health)

    async def publish_retained_status(self, name, payload):
        async with self.connect_client() as client:
            await client.publish(STATUS_TOPIC_PREFIX + name, payload, qos=1, retain=True)

    def list_cached_titles(self):
        return sorted(track.title for track in self.room_library.tracks().values())


@pytest.fixture
def cluster(mosquitto, library_directory, empty_library, tmp_path):
    """A running broker, the libraries of SHARD_TITLES, and an empty library for the room."""
    mosquitto.start("allow_anonymous true", "set_tcp_nodelay true")
    with ExitStack() as stack:
        shard_libraries = {}
        for name, titles in SHARD_TITLES.items():
            library = stack.enter_context(Library(shutil.copytree(library_directory, tmp_path / name)))
            remove(library, *(track.id for track in library.tracks().values() if track.title not in titles))
            shard_libraries[name] = library
        yield Cluster(mosquitto, shard_libraries, empty_library)


@pytest.fixture
def start_command(mosquitto):
    """Start `earmark` with the test's broker. The process is killed after the test."""
    with ExitStack() as stack:

        def start_process(*arguments, library_directory):
            command = CommandProcess(*arguments, "--broker", mosquitto.url, "--library", library_directory)
            stack.callback(command.kill)
            return command

        yield start_process


async def wait_for_online_status(client):
    async with asyncio.timeout(WAIT_TIMEOUT_S):
        async for message in client.messages:
            if not message.retain and decode_status(message.payload).is_online:
                return


async def drain_payloads(client):
    """Return the payloads that the broker has accepted so far for the client's subscriptions."""
    await client.subscribe("barrier")
    await client.publish("barrier")
    payloads = []
    async for message in client.messages:
        if message.topic.value == "barrier":
            return payloads
        payloads.append(message.payload)
    raise AssertionError("the subscription ended before the barrier")


def has_warning(health_monitor, text):
    return any(text in warning for warning in health_monitor.current.warnings)


async def test_room_with_empty_library_recognizes_tracks_of_every_shard(cluster):
    segments = get_excerpt("Second", 5, 8), generate_silence(4), get_excerpt("Third", 9, 6)
    async with cluster.run_shard("east"), cluster.run_shard("west"):
        result = await cluster.replay_audio(*segments, snr_db=0)

    assert result.titles == ["Second", "Third"]
    first, second = result.started_events
    assert first.at < 4
    assert first.position == pytest.approx(5 + first.at, abs=0.05)
    assert second.track in cluster.shard_libraries["west"].tracks().values()
    assert cluster.room_library.cover(second.track) == generate_png()
    assert (result.health.shard_count, result.health.warnings) == (2, ())


async def test_room_rejects_music_that_no_shard_has(cluster):
    async with cluster.run_shard("east"), cluster.run_shard("west"):
        result = await cluster.replay_audio(generate_music(UNKNOWN_MUSIC_SEED, 15))

    assert result.titles == []


async def test_room_recognizes_resampled_track_through_shard(cluster):
    samples = soxr.resample(get_excerpt("First", 4, 10), SAMPLE_RATE_HZ * 1.015, SAMPLE_RATE_HZ)
    async with cluster.run_shard("east"):
        (started,) = (await cluster.replay_audio(samples)).started_events

    assert started.pitch == pytest.approx(1.015, abs=0.003)


async def test_room_recognizes_cached_track_without_its_shard(cluster):
    async with cluster.run_shard("east"):
        await cluster.replay_audio(get_excerpt("First", 0, 5))

    result = await cluster.replay_audio(get_excerpt("First", 18, 5))

    assert (result.titles, result.health.lost_shards) == (["First"], ("east",))


async def test_room_queries_at_most_twice_per_second_and_only_while_searching(cluster):
    async def capture_queries(samples):
        async with cluster.connect_client(SEARCH_TOPIC) as client:
            await cluster.replay_audio(samples)
            return await drain_payloads(client)

    white_noise = np.random.default_rng(0).standard_normal(40 * SAMPLE_RATE_HZ, np.float32)
    async with cluster.run_shard("east"):
        unknown_music_queries = await capture_queries(generate_music(UNKNOWN_MUSIC_SEED, 10))
        tracking_queries = await capture_queries(get_excerpt("First", 0, 28))
        noise_queries = await capture_queries(white_noise)

    assert 15 <= len(unknown_music_queries) <= 20
    assert max(map(len, unknown_music_queries)) < 1650
    assert len(tracking_queries) <= 5
    assert len(noise_queries) <= 16  # in the first seconds, until the input counts as stationary


async def test_threshold_rises_with_frame_count_of_all_shards(cluster):
    samples = get_excerpt("First", 0, 5)
    large_status = encode_status(ShardStatus(is_online=False, frame_count=1 << 50))
    async with cluster.run_shard("east"):
        uncached_result = await cluster.replay_audio(samples, snr_db=-3)
        await cluster.publish_retained_status("large", large_status)
        large_index_result = await cluster.replay_audio(samples, snr_db=-3)
        await cluster.publish_retained_status("large", b"")
        small_index_result = await cluster.replay_audio(samples, snr_db=-3)

    assert uncached_result.titles == large_index_result.titles == ["First"]
    assert large_index_result.started_events[0].at > small_index_result.started_events[0].at


async def test_room_that_shares_served_library_caches_nothing(cluster):
    library = cluster.shard_libraries["east"]
    async with cluster.run_shard("east"):
        result = await cluster.replay_audio(get_excerpt("First", 0, 6), library=library)

    assert (result.titles, len(library)) == (["First"], 2)


async def test_cache_drops_removed_and_retagged_tracks(cluster):
    library = cluster.shard_libraries["east"]
    (_, first_track), (second_key, second_track) = library.tracks().items()
    async with cluster.run_shard("east"):
        await cluster.replay_audio(get_excerpt("First", 0, 5), generate_silence(4), get_excerpt("Second", 0, 5))

        async with cluster.run_idle_room():
            remove(library, first_track.id)
            await wait_until(lambda: cluster.list_cached_titles() == ["Second"])

        with library.begin_write() as transaction:  # while the room is disconnected
            transaction.put_metadata(second_key, replace(second_track, title="Renamed"))
        async with cluster.run_idle_room():
            await wait_until(lambda: cluster.list_cached_titles() == [])

        assert (await cluster.replay_audio(get_excerpt("Second", 0, 5))).titles == ["Renamed"]


async def test_replicas_share_requests_and_fail_over(cluster):
    handler_per_request = []

    class RecordingHandler(RequestHandler):
        def handle_request(self, request, **options):
            handler_per_request.append(self)
            return super().handle_request(request, **options)

    async with cluster.run_shard("east", create_handler=RecordingHandler), cluster.connect_client() as status_client:
        async with (
            cluster.run_shard("east", create_handler=RecordingHandler),
            cluster.connect_client(SEARCH_TOPIC) as search_client,
        ):
            handler_per_request.clear()  # of the warm-ups
            await cluster.replay_audio(generate_music(UNKNOWN_MUSIC_SEED, 6))
            validation_count = 1
            assert len(handler_per_request) == len(await drain_payloads(search_client)) + validation_count
            assert len(set(handler_per_request)) == 2
            await status_client.subscribe(STATUS_TOPIC_PREFIX + "east")

        await wait_for_online_status(status_client)  # the remaining replica overwrites the other's offline status
        result = await cluster.replay_audio(get_excerpt("First", 0, 6))

    assert (result.titles, result.health.lost_shards) == (["First"], ())


async def test_server_warns_of_different_library_with_same_name(cluster, library):
    async with cluster.run_shard("east") as health, cluster.run_shard("east", library):
        await wait_until(lambda: has_warning(health, "Give each shard a unique name"))


async def test_room_and_shard_reconnect_after_broker_restart(cluster, mosquitto):
    async with cluster.run_shard("east"), cluster.run_idle_room() as health:
        await wait_until(lambda: health.current.shard_count == 1)
        mosquitto.stop()
        await wait_until(lambda: health.current.shard_count == 0)

        await asyncio.to_thread(mosquitto.start)

        await wait_until(lambda: health.current.shard_count == 1 and not health.current.warnings)
        assert (await cluster.replay_audio(get_excerpt("First", 0, 5))).titles == ["First"]


async def test_room_and_shard_ignore_malformed_messages(cluster, caplog):
    topics = SEARCH_TOPIC, SHARD_TOPIC_PREFIX + "east", RESPONSE_TOPIC_PREFIX + "kitchen", STATUS_TOPIC_PREFIX + "east"
    malformed_payloads = b"hello", b"{}", b"\x81" * 9000, bytes(20_000)
    valid_search = encode_message(SearchRequest(bytes(QUERY_BYTES_PER_BLOCK)))
    valid_properties = build_request_properties(RESPONSE_TOPIC_PREFIX + "hall", b"1")
    foreign_topic_properties = build_request_properties("earmark/hall/events", b"1")
    async with (
        cluster.run_shard("east"),
        cluster.connect_client("earmark/#") as client,
        cluster.run_idle_room() as health,
    ):
        await wait_until(lambda: health.current.shard_count == 1)
        for topic in topics:
            for payload in malformed_payloads:
                await client.publish(topic, payload, qos=1, properties=valid_properties)
        await client.publish(SEARCH_TOPIC, valid_search, qos=1)  # without a response topic
        await client.publish(SEARCH_TOPIC, valid_search, qos=1, properties=foreign_topic_properties)
        await client.publish(STATUS_TOPIC_PREFIX + "new", b'{"online": true, "dialect": "9.9"}', qos=1)

        await wait_until(lambda: has_warning(health, "another version"))
        assert (await cluster.replay_audio(get_excerpt("First", 0, 5))).titles == ["First"]
        assert await drain_payloads(client) == []

    assert caplog.text.count("Ignoring malformed messages") == 2  # once by the room and once by the shard


async def test_stopped_or_killed_shard_makes_only_its_own_tracks_unavailable(cluster, start_command, caplog):
    west = start_command("serve", "--shard-name=west", library_directory=cluster.shard_libraries["west"].directory)
    async with cluster.run_shard("east"), cluster.run_idle_room() as health:
        await wait_until(lambda: health.current.shard_count == 2)

        os.kill(west.command_pid, signal.SIGSTOP)
        segments = get_excerpt("Third", 0, 5), get_excerpt("First", 0, 6)
        result = await cluster.replay_audio(*segments, timeouts=replace(TIMEOUTS, response_timeout_s=1.5))
        assert result.titles == ["First"]
        assert "Shard west is not responding" in caplog.text

        west.kill()
        await wait_until(lambda: has_warning(health, "Shard west is offline"))
        assert (health.current.shard_count, health.current.lost_shards) == (1, ("west",))

        async with cluster.run_shard("west"):
            await wait_until(lambda: health.current.shard_count == 2 and not health.current.warnings)


@pytest.mark.slow
async def test_serve_and_listen_commands_use_partitioned_library(mosquitto, start_command, library_directory, tmp_path):
    samples = add_noise(np.concatenate([get_excerpt(title, 3, 7) for title in TITLES]), snr_db=10)
    recording_path = write_audio(tmp_path / "recording.wav", samples)
    music_directory = library_directory.parent / "music"
    mosquitto.start()
    async with mosquitto.subscribe_to_room() as subscriber:
        await subscriber.client.subscribe(STATUS_TOPIC_PREFIX + "+")
        first_shard = start_command("serve", music_directory, "--part=1/2", library_directory=tmp_path / "part-1")
        start_command("serve", music_directory, "--part=2/2", library_directory=tmp_path / "part-2")
        track_counts = {}
        while len(track_counts) < 2 or sum(track_counts.values()) < len(TITLES):
            message = await asyncio.wait_for(anext(subscriber.client.messages), WAIT_TIMEOUT_S)
            track_counts[message.topic.value] = json.loads(message.payload)["tracks"]
        first_shard.process.terminate()
        await subscriber.wait_for_message(STATUS_TOPIC_PREFIX + "part-1", b"false")

        arguments = "listen", "--input", recording_path, "--shards", "--room=kitchen", "--json"
        room = start_command(*arguments, library_directory=tmp_path / "room")
        await subscriber.wait_for_message("health", b'"shards": 1, "lost_shards": ["part-1"]')
        assert await asyncio.to_thread(room.wait) == 0

    started_count = sum(event["event"] == "started" for event in room.json_objects)
    assert 0 < started_count == track_counts[STATUS_TOPIC_PREFIX + "part-2"] < len(TITLES)
    assert first_shard.wait() == 0


@pytest.mark.parametrize("arguments", [["serve"], ["listen", "--input", "recording.wav", "--shards"]])
def test_shard_commands_require_broker(earmark, arguments):
    result = earmark(*arguments)

    assert result.exit_status == 2
    assert "--broker mqtt://HOST" in result.stderr


async def test_track_above_the_brokers_packet_limit_is_fetched(cluster, mosquitto):
    """Mosquitto 2.1 has this limit by default. The peaks of 3.4 hours exceed it."""
    mosquitto.stop()
    mosquitto.start("allow_anonymous true", "set_tcp_nodelay true", "max_packet_size 2000000")

    class LongTrackHandler(RequestHandler):
        def handle_request(self, request, **options):
            body = super().handle_request(request, **options)
            if isinstance(body, TrackPayload):
                body.encoded_peaks += bytes(30_000 * PEAK_BYTES_PER_GROUP)
            return body

    async with cluster.run_shard("east", create_handler=LongTrackHandler):
        result = await cluster.replay_audio(get_excerpt("First", 3, 6))

    assert result.titles == ["First"]

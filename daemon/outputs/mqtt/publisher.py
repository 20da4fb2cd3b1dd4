"""The service that publishes a room's events and state over MQTT, and receives the privacy switch's commands."""

import asyncio
import logging
import math
from functools import partial

import aiomqtt

from earmark.daemon.outputs.mqtt.connection import (
    QOS_AT_LEAST_ONCE,
    Broker,
    BrokerClient,
    BrokerConnection,
    is_task_cancelling,
)
from earmark.daemon.outputs.mqtt.home_assistant import build_discovery_message
from earmark.daemon.outputs.mqtt.outbox import Outbox, OutgoingMessage
from earmark.daemon.outputs.mqtt.presence import RoomPresence, generate_client_id
from earmark.daemon.outputs.mqtt.switch_commands import SwitchCommandHandler
from earmark.daemon.outputs.mqtt.topics import RoomTopics
from earmark.daemon.runtime.backoff import ExponentialBackoff
from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.state.event_schema import (
    IdlePayload,
    build_event_payload,
    build_health_payload,
    build_now_playing_payload,
    build_stream_list_payload,
    encode_json,
)
from earmark.daemon.state.messages import (
    ClockJumped,
    HealthChanged,
    LyricLineChanged,
    MusicAudibilityChanged,
    PositionCorrected,
    PrivacySwitchChanged,
    TimestampedEvent,
)
from earmark.daemon.state.room import Room
from earmark.engine.events import Event
from earmark.index.errors import LibraryError
from earmark.index.library import Library
from earmark.index.track import Track

SESSION_EXPIRY_S = 30 * 24 * 3600  # for this long, the broker queues an OFF for a daemon that is disconnected
NOW_PLAYING_MARGIN_S = 60  # past the end of the track, after which the broker discards a crashed daemon's `now_playing`
MAX_MESSAGE_EXPIRY_S = 7 * 24 * 3600  # above any valid track's duration

_STATUS_ONLINE = b"online"
_STATUS_OFFLINE = b"offline"
_COVER_WARNING_SUBJECT = "cover"
_REFUSAL_WARNING_SUBJECT = "broker refusals"

logger = logging.getLogger(__name__)


class MqttPublisher:
    """Publishes on the topics under earmark/ROOM/.

    Args:
        library: The source of the covers.
        discovery_prefix: Topic prefix of Home Assistant's discovery, or None to disable discovery.
        outbox: The outbox of the previous publisher, if the settings were reloaded. Its events are still delivered.
        backoff: The delays between connection attempts.
    """

    def __init__(
        self,
        room: Room,
        broker: Broker,
        library: Library,
        *,
        discovery_prefix: str | None = None,
        outbox: Outbox | None = None,
        backoff: ExponentialBackoff | None = None,
    ) -> None:
        self._room = room
        self._library = library
        self._topics = RoomTopics(room.name)
        self._discovery_prefix = discovery_prefix
        self._birth_topic = f"{discovery_prefix}/status" if discovery_prefix else None
        self._outbox = outbox or Outbox()
        will = aiomqtt.Will(self._topics.status, _STATUS_OFFLINE, qos=QOS_AT_LEAST_ONCE, retain=True)
        storage = room.privacy_switch.storage
        self._connection = BrokerConnection(
            broker,
            room.health,
            client_id=generate_client_id(room.name, storage.state_directory if storage else None),
            will=will,
            session_expiry_s=SESSION_EXPIRY_S if storage else 0,
            backoff=backoff,
        )
        self._switch_commands = SwitchCommandHandler(room)
        self._presence = RoomPresence(
            room.name,
            self._connection,
            room.health,
            on_round_trip=self._switch_commands.end_backlog,
            on_access_restored=self._outbox.resend_retained,
        )
        self._library_thread = WorkerThread("mqtt-library")
        self._cover_track: Track | None = None  # the track whose cover the outbox holds
        self._refused_operations: set[str] = set()  # such as "write TOPIC"
        self._initialize_retained_topics()

        room.bus.subscribe(TimestampedEvent, self._handle_event)
        room.bus.subscribe(PositionCorrected, lambda _: self._update_playback_topics())
        room.bus.subscribe(ClockJumped, lambda _: self._update_playback_topics())
        room.bus.subscribe(LyricLineChanged, lambda _: self._update_lyric_topic())
        room.bus.subscribe(MusicAudibilityChanged, lambda _: self._update_music_topic())
        room.bus.subscribe(HealthChanged, lambda _: self._update_health_topic())
        room.bus.subscribe(PrivacySwitchChanged, lambda _: self._update_listening_topic())

    async def run(self, shutdown: asyncio.Event) -> None:
        try:
            await self._connection.run_sessions(partial(self._run_session, shutdown=shutdown), shutdown)
        finally:
            if self._outbox.pending_event_count:
                logger.warning("Events not delivered to the broker: %d.", self._outbox.pending_event_count)
        await self._library_thread.close()

    def _initialize_retained_topics(self) -> None:
        """Set every retained topic once, which fixes their order of delivery."""
        self._outbox.clear_retained()
        self._update_discovery_topic(cover_type=None)
        self._set_cover(b"", cover_type="")
        self._update_playback_topics()
        self._update_lyric_topic()
        self._update_music_topic()
        self._update_health_topic()
        self._update_listening_topic()
        # Last, so that subscribers never see `online` together with the state of an earlier run.
        self._outbox.set_retained(self._topics.status, _STATUS_ONLINE)

    def _handle_event(self, message: TimestampedEvent[Event]) -> None:
        self._update_playback_topics()
        payload = build_event_payload(message.event, message.room, message.time)
        self._outbox.enqueue_event(self._topics.events, encode_json(payload))
        self._update_health_topic()  # the count of dropped events may have changed

    def _update_playback_topics(self) -> None:
        play = self._room.state.now_playing
        now_playing = build_now_playing_payload(play.event, play.room, play.time) if play else IdlePayload()
        streams = build_stream_list_payload(self._room.state.streams)
        self._outbox.set_retained(self._topics.now_playing, encode_json(now_playing))
        self._outbox.set_retained(self._topics.streams, encode_json(streams))

    def _update_lyric_topic(self) -> None:
        self._outbox.set_retained(self._topics.lyric, self._room.state.lyric_line.encode(errors="replace"))

    def _update_music_topic(self) -> None:
        self._outbox.set_retained(self._topics.music_audible, "ON" if self._room.state.is_music_audible else "OFF")

    def _update_health_topic(self) -> None:
        payload = build_health_payload(self._room.health.current, self._outbox.dropped_event_count)
        self._outbox.set_retained(self._topics.health, encode_json(payload))

    def _update_listening_topic(self) -> None:
        self._outbox.set_retained(self._topics.listening, "ON" if self._room.privacy_switch.is_on else "OFF")

    async def _update_cover_topic(self) -> None:
        """Load the cover of the current track, and again if the track changes during the read."""
        while (track := self._get_current_track()) != self._cover_track:
            cover, cover_type = b"", ""
            warning = None
            if track:
                try:
                    cover, cover_type = await self._library_thread.call(self._read_cover, track)
                except LibraryError as error:
                    warning = f"Cannot read the cover: {error}"
            self._room.health.set_warning(_COVER_WARNING_SUBJECT, warning)
            self._set_cover(cover, cover_type)
            self._cover_track = track

    def _read_cover(self, track: Track) -> tuple[bytes, str]:
        """Return the cover and its media type. Both are empty if there is none."""
        from earmark.index.media.cover_art import get_cover_media_type  # loads Pillow, which `doctor` does not need

        cover = self._library.cover(track) or b""
        return cover, get_cover_media_type(cover) or ""

    def _set_cover(self, cover: bytes, cover_type: str) -> None:
        if cover_type:
            self._update_discovery_topic(cover_type)
        self._outbox.set_retained(self._topics.cover, cover)
        self._outbox.set_retained(self._topics.cover_type, cover_type)

    def _update_discovery_topic(self, cover_type: str | None) -> None:
        if self._discovery_prefix:
            self._outbox.set_retained(*build_discovery_message(self._room.name, self._discovery_prefix, cover_type))

    def _get_current_track(self) -> Track | None:
        play = self._room.state.now_playing
        return play.event.track if play else None

    async def _run_session(self, client: BrokerClient, *, shutdown: asyncio.Event) -> None:
        self._outbox.resend_retained()  # the broker may have restarted without persistence
        self._switch_commands.begin_backlog()
        # The receiver starts first, so that a queued OFF is applied even if the connection fails again at once.
        await wait_first(self._receive_messages(client), self._subscribe_and_send(client, shutdown))

    async def _subscribe_and_send(self, client: BrokerClient, shutdown: asyncio.Event) -> None:
        qos_by_topic = {
            self._topics.listening_command: QOS_AT_LEAST_ONCE,
            self._topics.presence: QOS_AT_LEAST_ONCE,
            self._topics.status: 0,
        }
        if self._birth_topic:
            qos_by_topic[self._birth_topic] = 0
        for topic, qos in qos_by_topic.items():
            self._record_access(f"read {topic}", is_allowed=await client.subscribe_checked(topic, qos))
        # The announcement precedes `online`, so a command that reacts to `online` never counts as queued.
        await wait_first(self._presence.send_announcements(client), self._send_messages(client, shutdown))

    async def _send_messages(self, client: BrokerClient, shutdown: asyncio.Event) -> None:
        """Deliver the outbox. Return when it is empty after `shutdown`."""
        while not is_task_cancelling():
            await self._update_cover_topic()  # first, so that no message precedes the cover that belongs to it
            if message := self._outbox.peek_message():
                await self._send_message(client, message)
            elif shutdown.is_set():
                # The broker does not publish the will after a clean disconnect.
                await client.publish_checked(self._topics.status, _STATUS_OFFLINE, retain=True)
                return
            else:
                await wait_first(self._outbox.wait_for_message(), shutdown.wait())

    async def _send_message(self, client: BrokerClient, message: OutgoingMessage) -> None:
        if message.topic == self._topics.listening:
            await self._switch_commands.store_state(client)  # a confirmed OFF must survive a power failure
        expiry_s = self._compute_now_playing_expiry() if message.topic == self._topics.now_playing else None
        is_accepted = await client.publish_checked(
            message.topic, message.payload, retain=message.retain, expiry_s=expiry_s
        )
        self._outbox.acknowledge_message(message)  # a refused one must not block the other topics
        if not is_accepted and not message.retain:
            self._outbox.dropped_event_count += 1
            self._update_health_topic()
        self._record_access(f"write {message.topic}", is_allowed=is_accepted)

    def _compute_now_playing_expiry(self) -> int | None:
        """Return the seconds for which `now_playing` can stay true, or None if nothing plays."""
        play = self._room.state.now_playing
        if play is None:
            return None
        remaining_s = max(0.0, play.event.track.duration - self._room.state.get_position_s()) / play.event.speed
        return math.ceil(min(remaining_s + NOW_PLAYING_MARGIN_S, MAX_MESSAGE_EXPIRY_S))

    def _record_access(self, operation: str, *, is_allowed: bool) -> None:
        if is_allowed:
            self._refused_operations.discard(operation)
        else:
            self._refused_operations.add(operation)
        # Naming only one keeps a broker that denies everything from filling the log.
        refused_operation = min(self._refused_operations, default=None)
        warning = f"The broker does not allow this user to {refused_operation}." if refused_operation else None
        self._room.health.set_warning(_REFUSAL_WARNING_SUBJECT, warning)

    async def _receive_messages(self, client: BrokerClient) -> None:
        async for message in client.messages:
            topic = message.topic.value
            if topic == self._topics.listening_command:
                self._switch_commands.handle_message(message)
            elif topic == self._topics.presence:
                await self._presence.handle_message(client, message)
            elif message.retain:
                continue
            elif topic == self._birth_topic and message.payload == _STATUS_ONLINE:  # Home Assistant has restarted
                self._outbox.resend_retained()
            elif topic == self._topics.status and message.payload == _STATUS_OFFLINE:
                # Another daemon of this room has left, and its state has replaced this one's.
                self._outbox.resend_retained()
                self._presence.request_announcement()

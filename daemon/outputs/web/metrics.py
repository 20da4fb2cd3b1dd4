"""Prometheus metrics. They count what is recognized, and never name a track."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest

from earmark.daemon.state.event_schema import EVENT_NAMES, get_event_name
from earmark.daemon.state.messages import TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.engine.events import Event, Stopped
from earmark.index.formatting import make_printable

MetricT = TypeVar("MetricT", Counter, Gauge)


class DaemonMetrics:
    """The metrics, counted from this object's creation. Names and help texts are a public format.

    If there are several rooms, the metrics of each have the label `room`.
    """

    def __init__(self, rooms: RoomGroup) -> None:
        self._rooms = rooms
        self._room_label_names = ("room",) if len(rooms) > 1 else ()
        self._last_rendered_health = {room: room.health.current for room in rooms}
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)

        self._event_counter = self._add_counter("earmark_events", "Events, by name", "event")
        self._played_seconds_counter = self._add_counter(
            "earmark_heard_seconds", "Recognised sound, counted when it stops"
        )
        self._overrun_counter = self._add_counter("earmark_overruns", "Times that sound was lost")
        self._clock_jump_counter = self._add_counter("earmark_clock_jumps", "Times that the wall clock jumped")
        self._add_state_gauges()
        self._library_size_gauge = Gauge("earmark_library_bytes", "The library's size on disk", registry=self._registry)
        for room in rooms:
            # Selecting a series exports a 0 before the first event.
            self._select_series(self._played_seconds_counter, room)
            for event_name in EVENT_NAMES:
                self._select_series(self._event_counter, room, event_name)
            room.bus.subscribe(TimestampedEvent, partial(self._count_event, room))

    def render_text(self, library_size_bytes: int) -> bytes:
        """Return the metrics in Prometheus' text format."""
        for room, previous_health in self._last_rendered_health.items():
            health = self._last_rendered_health[room] = room.health.current
            overrun_count = health.overrun_count - previous_health.overrun_count
            clock_jump_count = health.clock_jump_count - previous_health.clock_jump_count
            self._select_series(self._overrun_counter, room).inc(overrun_count)
            self._select_series(self._clock_jump_counter, room).inc(clock_jump_count)
        self._library_size_gauge.set(library_size_bytes)
        return generate_latest(self._registry)

    def _count_event(self, room: Room, message: TimestampedEvent[Event]) -> None:
        self._select_series(self._event_counter, room, get_event_name(message.event)).inc()
        if isinstance(message.event, Stopped):
            self._select_series(self._played_seconds_counter, room).inc(max(0.0, message.event.heard))

    def _add_state_gauges(self) -> None:
        self._add_room_gauge(
            "earmark_listening",
            "Whether sound arrives",
            lambda room: room.health.current.microphone_state == "listening",
        )
        self._add_room_gauge(
            "earmark_switch_on", "Whether the privacy switch allows listening", lambda room: room.privacy_switch.is_on
        )
        self._add_room_gauge(
            "earmark_playing", "Whether known music plays", lambda room: room.state.now_playing is not None
        )
        self._add_room_gauge("earmark_streams", "Separated streams", lambda room: len(room.state.streams))
        self._add_room_gauge(
            "earmark_warnings", "Things that are wrong at present", lambda room: len(room.health.current.warnings)
        )
        health = self._rooms.get_room(None).health  # the library is the same for all rooms
        self._add_gauge("earmark_indexing", "Whether music is being added", lambda: health.current.is_indexing)
        self._add_gauge("earmark_library_tracks", "Tracks in the library", lambda: health.current.track_count)

    def _add_counter(self, name: str, help_text: str, *label_names: str) -> Counter:
        return Counter(name, help_text, (*self._room_label_names, *label_names), registry=self._registry)

    def _add_gauge(self, name: str, help_text: str, get_value: Callable[[], float]) -> None:
        Gauge(name, help_text, registry=self._registry).set_function(get_value)

    def _add_room_gauge(self, name: str, help_text: str, get_value: Callable[[Room], float]) -> None:
        gauge = Gauge(name, help_text, self._room_label_names, registry=self._registry)
        for room in self._rooms:
            self._select_series(gauge, room).set_function(partial(get_value, room))

    def _select_series(self, metric: MetricT, room: Room, *label_values: str) -> MetricT:
        if self._room_label_names:
            label_values = (make_printable(room.name), *label_values)
        return metric.labels(*label_values) if label_values else metric

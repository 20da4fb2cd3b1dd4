"""The messages that have yet to be delivered to the broker. Their number is bounded, however long an outage lasts."""

import asyncio
from collections import deque
from typing import NamedTuple

MAX_EVENT_COUNT = 1000  # about one day of music


class OutgoingMessage(NamedTuple):
    topic: str
    payload: str | bytes
    retain: bool


class Outbox:
    """Holds the latest value of each retained topic, and a FIFO queue of events that drops the oldest when full."""

    def __init__(self, max_event_count: int = MAX_EVENT_COUNT) -> None:
        self.dropped_event_count = 0
        self._retained_messages: dict[str, OutgoingMessage] = {}  # by topic
        self._acknowledged_messages: dict[str, OutgoingMessage] = {}  # by topic
        self._events: deque[OutgoingMessage] = deque(maxlen=max_event_count)
        self._changed = asyncio.Event()

    @property
    def pending_event_count(self) -> int:
        return len(self._events)

    def set_retained(self, topic: str, payload: str | bytes) -> None:
        """Set the value of a retained topic. Topics are delivered in the order in which each was first set."""
        self._retained_messages[topic] = OutgoingMessage(topic, payload, retain=True)
        self._changed.set()

    def enqueue_event(self, topic: str, payload: str) -> None:
        if len(self._events) == self._events.maxlen:
            self.dropped_event_count += 1
        self._events.append(OutgoingMessage(topic, payload, retain=False))
        self._changed.set()

    def peek_message(self) -> OutgoingMessage | None:
        """Return the next message to deliver, without removing it.

        Retained topics precede events, so that an automation that an event triggers reads the matching state.
        """
        for topic, message in self._retained_messages.items():
            if self._acknowledged_messages.get(topic) != message:
                return message
        return self._events[0] if self._events else None

    def acknowledge_message(self, message: OutgoingMessage) -> None:
        """Record that the broker has received a message from `peek_message`."""
        if message.retain:
            self._acknowledged_messages[message.topic] = message
        elif self._events[0] is message:  # otherwise it was dropped from the queue while in flight
            self._events.popleft()

    def resend_retained(self) -> None:
        """Mark every retained topic as undelivered, since the receiver may have lost its state."""
        self._acknowledged_messages.clear()
        self._changed.set()

    def clear_retained(self) -> None:
        """Forget the retained topics, and keep the queued events."""
        self._retained_messages.clear()
        self._acknowledged_messages.clear()

    async def wait_for_message(self) -> None:
        """Wait until `peek_message` has a message to return."""
        while not self.peek_message():
            self._changed.clear()
            await self._changed.wait()

"""Helpers for testing services without an engine: the test publishes the events itself."""

import asyncio
from contextlib import asynccontextmanager

from earmark.engine.events import Started, Stopped


@asynccontextmanager
async def run_in_background(*services):
    """Run `services` for the duration of the context, and yield their shutdown event.

    Unlike the daemon, this does not restart a service that raises: the exception fails the test.
    """
    shutdown = asyncio.Event()
    tasks = [asyncio.create_task(service.run(shutdown)) for service in services]
    try:
        yield shutdown
    finally:
        shutdown.set()
        await asyncio.gather(*tasks)


def record_messages(bus, *message_types):
    """Return a list to which `bus` appends each later message of `message_types`."""
    messages = []
    for message_type in message_types:
        bus.subscribe(message_type, messages.append)
    return messages


def publish_started(room, track, position_s=0.0):
    room.state.publish_event(Started(0, track, position_s, speed=1, pitch=1, confidence=1))


def publish_play(room, track, duration_s, position_s=0.0):
    """Publish the start and the end of a play that began at `position_s`."""
    publish_started(room, track, position_s)
    room.state.publish_event(Stopped(0, track, position_s + duration_s, heard=duration_s))

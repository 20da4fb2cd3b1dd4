import asyncio
from contextlib import asynccontextmanager

import pytest

from earmark.daemon.inputs.live_input import LiveInput
from earmark.daemon.state.room import Room


class RecordingConsumer:
    """An `AudioConsumer` that records its calls."""

    def __init__(self):
        self.geometry = None
        self.blocks = []
        self.capture_times_s = []
        self.flush_count = 0

    @property
    def sample_count(self):
        return sum(map(len, self.blocks))

    def set_geometry(self, geometry):
        self.geometry = geometry

    async def process_block(self, block, sample_rate_hz, capture_time_s=None):
        self.blocks.append(block)
        self.capture_times_s.append(capture_time_s)

    async def flush_stream(self):
        self.flush_count += 1


@pytest.fixture
def consumer():
    return RecordingConsumer()


@pytest.fixture
def run_source(consumer):
    """Return a context manager that feeds `consumer` from an `AudioSource`, and yields the room."""

    @asynccontextmanager
    async def run_live_input(source, retry_delay_s=60.0):
        room = Room("kitchen")
        task = asyncio.create_task(LiveInput(room, source, retry_delay_s=retry_delay_s).run(consumer))
        try:
            yield room
        finally:
            assert task.cancel()
            await asyncio.wait([task])

    return run_live_input

import asyncio
import threading
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from earmark.daemon.engine_runner import EngineRunner
from earmark.daemon.state.messages import SpectrogramColumn, TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import MatchedPeak
from earmark.engine.events import Started, Stopped
from earmark.engine.parameters import SeparationOptions
from earmark.engine.pipeline import BlockResult
from earmark.index.track import Track
from tests.support.audio_files import get_excerpt
from tests.support.event_bus import record_messages
from tests.support.servers import wait_until

TRACK = Track("track", None, "Title")
ONE_SECOND_BLOCK = np.zeros((SAMPLE_RATE_HZ, 1), np.float32)


class FakePipeline:
    """Starts `TRACK` a quarter of a second before the end of each block, and stops it at the end of the stream."""

    def __init__(self, separation, gate):
        self.separation = separation
        self.gate = gate
        self.calls = []
        self.consumed_s = 0.0
        self.is_closed = False

    def process_block(self, block, controls, remote_candidates):
        self.calls.append(SimpleNamespace(controls=controls, remote_candidates=remote_candidates))
        self.gate.wait()
        self.consumed_s += len(block) / SAMPLE_RATE_HZ
        event = Started(self.consumed_s - 0.25, TRACK, 0.0, 1.0, 1.0, 1.0)
        peaks = (MatchedPeak(event.at, 8000.0),) if controls.report_matched_peaks else ()
        return BlockResult((event,), (block[:, 0],), peaks, "query", ("fetch",), self.consumed_s, ())

    def finish_stream(self):
        return BlockResult((Stopped(self.consumed_s, TRACK, 0.0, 1.0),), (), (), None, (), self.consumed_s, ())

    def close(self):
        self.is_closed = True


class FakePipelineFactory:
    def __init__(self):
        self.pipelines = []
        self.gate = threading.Event()  # clearing it blocks the audio thread
        self.gate.set()

    def __call__(self, sample_rate_hz, channel_count, separation):
        self.pipelines.append(FakePipeline(separation, self.gate))
        return self.pipelines[-1]


@pytest.fixture
def room():
    return Room("kitchen")


@pytest.fixture
def messages(room):
    return record_messages(room.bus, TimestampedEvent)


@pytest.fixture
def factory():
    return FakePipelineFactory()


@pytest.fixture
async def create_runner(room, empty_library, factory):
    runners = []

    def create_with_options(**options):
        runners.append(EngineRunner(room, empty_library, SeparationOptions(), pipeline_factory=factory, **options))
        return runners[-1]

    yield create_with_options
    factory.gate.set()
    for runner in runners:
        await runner.close()


async def test_event_times_continue_across_streams(create_runner, factory, messages):
    runner = create_runner()

    await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ)
    await runner.flush_stream()
    await runner.flush_stream()
    await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ, capture_time_s=500.0)

    assert [message.event.at for message in messages] == [0.75, 1.0, 1.75]
    assert messages[-1].monotonic_time_s == 499.75
    assert [pipeline.is_closed for pipeline in factory.pipelines] == [True, False]


async def test_geometry_applies_from_the_next_stream(create_runner, factory):
    runner = create_runner()
    geometry = ((0.1, 0.0, 0.0),)

    await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ)
    runner.set_geometry(geometry)
    await runner.flush_stream()
    await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ)

    assert [pipeline.separation.geometry for pipeline in factory.pipelines] == [None, geometry]


async def test_cancelled_block_loses_no_event(create_runner, factory, messages):
    runner = create_runner()
    factory.gate.clear()
    task = asyncio.create_task(runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ))
    await wait_until(lambda: factory.pipelines)

    task.cancel()
    factory.gate.set()
    await runner.flush_stream()

    assert [type(message.event) for message in messages] == [Started, Stopped]


async def test_runner_is_stalled_only_while_a_block_exceeds_the_timeout(create_runner, factory):
    clock = SimpleNamespace(time_s=0.0)
    runner = create_runner(get_time=lambda: clock.time_s, stall_timeout_s=10.0)
    factory.gate.clear()
    task = asyncio.create_task(runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ))
    await wait_until(lambda: factory.pipelines)
    assert not runner.is_stalled()

    clock.time_s = 11.0
    assert runner.is_stalled()

    factory.gate.set()
    await task
    assert not runner.is_stalled()


async def test_runner_serves_its_sink_remote_search_and_backpressure_in_order(create_runner, factory):
    steps = []

    async def write_audio(samples):
        steps.append(len(samples))

    async def submit_requests(query, fetch_requests):
        steps.append((query, fetch_requests))

    async def wait_for_output():
        steps.append("drained")

    remote_search = SimpleNamespace(
        remote_frame_count=7, take_candidates=lambda: ("candidate",), submit_requests=submit_requests
    )
    runner = create_runner(
        audio_sink=SimpleNamespace(write_audio=write_audio), remote_search=remote_search, backpressure=[wait_for_output]
    )

    await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ)

    (call,) = factory.pipelines[0].calls
    assert (call.controls.remote_frame_count, call.remote_candidates) == (7, ("candidate",))
    assert steps == [SAMPLE_RATE_HZ, ("query", ("fetch",)), "drained"]


async def test_spectrogram_is_published_only_while_there_is_a_viewer(create_runner, room):
    runner = create_runner()
    columns = []
    room.bus.subscribe(SpectrogramColumn, columns.append)

    await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ)
    await runner.flush_stream()
    with room.state.register_viewer():
        await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ)
    await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ)

    (column,) = columns
    assert (column.time_s, column.matched_peaks) == (2.0, [(1.75, 1.0)])


async def test_runner_sheds_no_load_for_an_input_that_can_wait(create_runner, room):
    runner = create_runner(get_time=count(1, 2).__next__)

    for _ in range(10):
        await runner.process_block(ONE_SECOND_BLOCK, SAMPLE_RATE_HZ)

    assert room.health.current.shed_work == ()


async def test_slow_runner_reports_what_it_sheds_and_still_recognizes_music(room, library, caplog):
    runner = EngineRunner(room, library, SeparationOptions("off"), get_time=count(1, 2).__next__)
    samples = np.concatenate([np.zeros(12 * SAMPLE_RATE_HZ, np.float32), get_excerpt("First", 3, 6)])

    for index, block in enumerate(np.split(samples, 18)):
        await runner.process_block(block[:, None], SAMPLE_RATE_HZ, capture_time_s=1.0 + index)

    assert room.health.current.shed_work == ("sweep", "separation", "warps", "hashes")
    assert "too slow, so load shedding omits: sweep." in caplog.text
    assert room.state.now_playing.event.track.title == "First"
    await runner.close()

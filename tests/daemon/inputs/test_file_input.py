import asyncio
from queue import SimpleQueue

import numpy as np
import pytest

from earmark.daemon.inputs.file_input import FileInput
from earmark.daemon.state.room import Room
from tests.support.servers import wait_until

SAMPLE_RATE_HZ = 1000
BLOCK = np.tile(np.arange(3, dtype=np.float32), (10, 1))  # each sample holds its channel index


async def test_file_input_passes_the_selected_channels_without_capture_times(consumer):
    await FileInput(Room("kitchen"), [BLOCK, BLOCK], SAMPLE_RATE_HZ, channels=[2, 0]).run(consumer)

    assert [block[0].tolist() for block in consumer.blocks] == [[2, 0], [2, 0]]
    assert consumer.capture_times_s == [None, None]


async def test_realtime_file_input_timestamps_the_end_of_each_block(consumer):
    await FileInput(Room("kitchen"), [BLOCK, BLOCK], SAMPLE_RATE_HZ, realtime=True, get_time=lambda: 5.0).run(consumer)

    assert consumer.capture_times_s == pytest.approx([5.01, 5.02])


async def test_file_input_discards_blocks_while_the_privacy_switch_is_off(consumer):
    room = Room("kitchen")
    room.privacy_switch.set_state(is_on=False)

    await FileInput(room, [BLOCK], SAMPLE_RATE_HZ).run(consumer)

    assert (consumer.blocks, consumer.flush_count) == ([], 1)
    assert room.health.current.microphone_state == "off"


async def test_stalled_pipe_ends_the_stream_and_resumes_with_the_next_block(consumer):
    room = Room("kitchen")
    pipe = SimpleQueue()
    task = asyncio.create_task(FileInput(room, read_blocks(pipe), SAMPLE_RATE_HZ, stall_timeout_s=0.05).run(consumer))

    await wait_until(lambda: consumer.flush_count)
    assert room.health.current.microphone_state == "unavailable"
    assert room.health.current.microphone_error == "The input delivered no audio for 0.05 s"

    pipe.put(BLOCK)
    pipe.put(None)
    await task
    assert len(consumer.blocks) == 1


async def test_privacy_switch_ends_the_stream_while_the_pipe_delivers_nothing(consumer):
    room = Room("kitchen")
    pipe = SimpleQueue()
    pipe.put(BLOCK)
    task = asyncio.create_task(FileInput(room, read_blocks(pipe), SAMPLE_RATE_HZ, stall_timeout_s=3600).run(consumer))
    await wait_until(lambda: consumer.blocks)

    room.privacy_switch.set_state(is_on=False)
    await wait_until(lambda: consumer.flush_count)

    assert room.health.current.microphone_state == "off"
    pipe.put(None)
    await task


def read_blocks(pipe):
    while (block := pipe.get()) is not None:
        yield block

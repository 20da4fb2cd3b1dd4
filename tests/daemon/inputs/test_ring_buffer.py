import asyncio

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earmark.daemon.inputs.ring_buffer import RingBuffer

CAPACITY_SAMPLES = 10


def generate_ramp(start_sample, sample_count):
    return np.arange(2 * start_sample, 2 * (start_sample + sample_count), dtype=np.float32).reshape(sample_count, 2)


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(0, 12))))
def test_ring_buffer_preserves_order_and_reports_every_overrun(steps):
    async def run_steps():
        buffer = RingBuffer(CAPACITY_SAMPLES, channel_count=2)
        write_count = 0
        read_count = 0
        for block_length, max_sample_count in steps:
            is_overrun = buffer.write_block(generate_ramp(write_count, block_length))
            assert is_overrun == (write_count + block_length - read_count > CAPACITY_SAMPLES)
            if is_overrun:
                read_count = write_count + max(0, block_length - CAPACITY_SAMPLES)
            write_count += block_length
            if max_sample_count:
                block = await buffer.read_block(max_sample_count)
                assert np.array_equal(block, generate_ramp(read_count, min(max_sample_count, write_count - read_count)))
                read_count += len(block)

    asyncio.run(run_steps())


async def test_read_block_waits_for_samples():
    buffer = RingBuffer(CAPACITY_SAMPLES, channel_count=2)
    read_task = asyncio.create_task(buffer.read_block(CAPACITY_SAMPLES))
    await asyncio.sleep(0)
    assert not read_task.done()

    buffer.write_block(generate_ramp(0, 3))

    assert len(await read_task) == 3

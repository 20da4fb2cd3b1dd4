import asyncio
import os

import numpy as np

from earmark.daemon.inputs.pipe_source import PipeReader, PipeSource
from earmark.index.media.pcm_format import PcmFormat
from tests.support.servers import wait_until

PCM_FORMAT = PcmFormat("s16be", 8000, 3)


async def test_named_pipe_delivers_raw_pcm_of_successive_writers(run_source, consumer, tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    reader = PipeReader(str(path), PCM_FORMAT, block_length=800)

    async with run_source(PipeSource(reader, channels=(2,)), retry_delay_s=0.0) as room:
        for writer_count, value in enumerate([8192, -8192], start=1):
            await asyncio.to_thread(path.write_bytes, np.tile([0, 0, value], 4000).astype(">i2").tobytes())
            await wait_until(lambda count=writer_count: consumer.flush_count == count)
        assert "closed it" in room.health.current.microphone_error
    reader.close()

    assert np.concatenate(consumer.blocks)[:, 0].tolist() == [0.25] * 4000 + [-0.25] * 4000


async def test_pipe_is_drained_if_the_switch_is_off_from_the_start(run_source, consumer, tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    reader = PipeReader(str(path), PCM_FORMAT, block_length=800)

    async with run_source(PipeSource(reader)) as room:
        room.privacy_switch.set_state(is_on=False)  # before the input's task runs
        await asyncio.to_thread(path.write_bytes, bytes(144_000))  # more than the pipe's buffer
    reader.close()

    assert consumer.blocks == []


async def test_regular_file_is_not_a_live_pipe(run_source, consumer, tmp_path):
    (tmp_path / "file").write_bytes(bytes(48_000))
    reader = PipeReader(str(tmp_path / "file"), PCM_FORMAT, block_length=800)

    async with run_source(PipeSource(reader)) as room:
        await wait_until(lambda: room.health.current.microphone_error)
    reader.close()

    assert room.health.current.microphone_error.endswith("it is not a named pipe")
    assert consumer.blocks == []

"""A recording or a pipe as the audio input."""

import asyncio
from collections.abc import Iterable, Sequence

from earmark.daemon.inputs.protocols import AudioConsumer
from earmark.daemon.runtime.clock import Clock, get_monotonic_time
from earmark.daemon.runtime.tasks import run_in_daemon_thread, wait_first
from earmark.daemon.state.device import DeviceErrorCode
from earmark.daemon.state.health import MicrophoneState
from earmark.daemon.state.room import Room
from earmark.dsp.types import Samples

PIPE_STALL_TIMEOUT_S = 10.0  # longer than the pauses of a pipe that a network stream fills in segments
STALL_TICK_COUNT = 10  # the timeout is counted in ticks, so that any time spent in SIGSTOP counts as one


class FileInput:
    """An `AudioInput` that ends with its blocks. They are read off the event loop, because a pipe may stall."""

    def __init__(
        self,
        room: Room,
        blocks: Iterable[Samples],
        sample_rate_hz: int,
        *,
        channels: Sequence[int] = (),
        realtime: bool = False,
        stall_timeout_s: float | None = None,
        get_time: Clock = get_monotonic_time,
    ) -> None:
        """Configure the input.

        Args:
            blocks: Each `(sample_count, channel_count)`.
            channels: The channel indices to use; empty for all.
            realtime: Pace the blocks by their duration and treat them as live. Otherwise the consumer sets the pace.
            stall_timeout_s: A longer wait for a block ends the stream, and so its plays. The next block begins a new
                stream. None is for a regular file, whose results must not depend on the disk's speed.
        """
        self._room = room
        self._blocks = iter(blocks)
        self._sample_rate_hz = sample_rate_hz
        self._channels = list(channels)
        self._realtime = realtime
        self._stall_timeout_s = stall_timeout_s
        self._get_time = get_time

    async def run(self, consumer: AudioConsumer) -> None:
        capture_time_s = self._get_time() if self._realtime else None
        while (block := await self._wait_for_block(consumer)) is not None:
            if capture_time_s is not None:
                if self._room.health.current.microphone_state == "unavailable":
                    capture_time_s = self._get_time()  # a stall is a gap in the audio, not a backlog
                capture_time_s += len(block) / self._sample_rate_hz
                await asyncio.sleep(capture_time_s - self._get_time())
            # A pipe may come from a microphone, so it obeys the privacy switch too.
            if self._room.privacy_switch.is_on:
                self._report_state("listening")
                await consumer.process_block(block, self._sample_rate_hz, capture_time_s)
            else:
                self._report_state("off")
                await consumer.flush_stream()

    async def _wait_for_block(self, consumer: AudioConsumer) -> Samples | None:
        """Return the next block. Meanwhile, end the stream if the pipe stalls or the privacy switch is off."""
        if self._stall_timeout_s is None:
            return await run_in_daemon_thread(self._read_block)
        privacy_switch = self._room.privacy_switch
        read_task = asyncio.create_task(run_in_daemon_thread(self._read_block))
        try:
            while not read_task.done():
                is_on = privacy_switch.is_on
                if not is_on:
                    self._report_state("off")
                    await consumer.flush_stream()
                await wait_first(
                    asyncio.wait([read_task]),
                    privacy_switch.wait_for_state(is_on=not is_on),
                    self._wait_for_stall(self._stall_timeout_s),
                )
                if is_on and privacy_switch.is_on and not read_task.done():
                    self._room.health.update_fields(
                        microphone_state="unavailable",
                        microphone_error=f"The input delivered no audio for {self._stall_timeout_s:g} s",
                        microphone_error_code=DeviceErrorCode.TIMEOUT,
                    )
                    await consumer.flush_stream()
            return read_task.result()
        finally:
            read_task.cancel()

    @staticmethod
    async def _wait_for_stall(timeout_s: float) -> None:
        for _ in range(STALL_TICK_COUNT):
            await asyncio.sleep(timeout_s / STALL_TICK_COUNT)

    def _report_state(self, state: MicrophoneState) -> None:
        self._room.health.update_fields(microphone_state=state, microphone_error=None, microphone_error_code=None)

    def _read_block(self) -> Samples | None:
        block = next(self._blocks, None)
        if block is None or not self._channels:
            return block
        return block[:, self._channels]

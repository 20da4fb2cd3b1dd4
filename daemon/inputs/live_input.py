"""A live source as the audio input. It is buffered, because it cannot wait, and reopened after every failure."""

import asyncio
from collections import deque
from contextlib import suppress

from earmark.daemon.inputs.protocols import AudioConsumer, AudioSource, AudioTapWriter, SourceEndedError, SourceStream
from earmark.daemon.inputs.ring_buffer import RingBuffer
from earmark.daemon.runtime.clock import Clock, get_monotonic_time
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.device import DeviceError, DeviceErrorCode, DeviceInfo
from earmark.daemon.state.health import MicrophoneState
from earmark.daemon.state.room import Room

BUFFER_DURATION_S = 10  # covers a stall of an SD card; a longer backlog would only give stale results
MAX_READ_DURATION_S = 1  # of one block passed to the consumer while it catches up
ARRIVAL_HISTORY_LENGTH = 10  # blocks whose arrival times the capture time is estimated from
RETRY_DELAY_S = 2.0
UNAUTHORIZED_RETRY_DELAY_S = 60.0  # cameras lock an account after failed logins in quick succession


class LiveInput:
    """An `AudioInput` that ends only if its source does. While the privacy switch is off, the source is closed."""

    def __init__(
        self,
        room: Room,
        source: AudioSource,
        *,
        tap: AudioTapWriter | None = None,
        retry_delay_s: float = RETRY_DELAY_S,
        get_time: Clock = get_monotonic_time,
    ) -> None:
        """Configure the input; `run` opens the source.

        Args:
            tap: Called with each `(block, sample_rate_hz)` on arrival. It must not block, and the audio must not
                leave the process.
        """
        self._room = room
        self._source = source
        self._tap = tap
        self._retry_delay_s = retry_delay_s
        self._get_time = get_time
        self._arrival_times_s: deque[float] = deque(maxlen=ARRIVAL_HISTORY_LENGTH)

    async def run(self, consumer: AudioConsumer) -> None:
        privacy_switch = self._room.privacy_switch
        self._room.state.device = self._source.info
        with suppress(SourceEndedError):
            while True:
                if not privacy_switch.is_on:
                    self._source.discard_audio()
                    self._report_state("off")
                    await privacy_switch.wait_for_state(is_on=True)
                    self._report_state("starting")
                await wait_first(self._capture_with_retries(consumer), privacy_switch.wait_for_state(is_on=False))
                await consumer.flush_stream()

    async def _capture_with_retries(self, consumer: AudioConsumer) -> None:
        while True:
            delay_s = self._retry_delay_s
            try:
                await self._capture_stream(consumer)
            except DeviceError as error:
                self._room.state.device = self._source.info
                self._room.health.update_fields(
                    microphone_state="unavailable", microphone_error=str(error), microphone_error_code=error.code
                )
                if error.code == DeviceErrorCode.UNAUTHORIZED:
                    delay_s = UNAUTHORIZED_RETRY_DELAY_S
            await consumer.flush_stream()
            await asyncio.sleep(delay_s)

    async def _capture_stream(self, consumer: AudioConsumer) -> None:
        """Open the source and feed `consumer`, until an error is raised."""
        async with self._source.open_stream() as stream:
            device = stream.device
            self._room.state.device = device
            consumer.set_geometry(device.geometry)
            buffer = RingBuffer(BUFFER_DURATION_S * device.sample_rate_hz, len(device.channels))
            await wait_first(self._fill_buffer(buffer, stream), self._drain_buffer(buffer, device, consumer))

    async def _fill_buffer(self, buffer: RingBuffer, stream: SourceStream) -> None:
        channels = list(stream.device.channels)
        health = self._room.health
        while True:
            try:
                samples, is_source_overrun = await stream.read_block()
            except (DeviceError, SourceEndedError):
                await buffer.wait_until_drained()  # the last burst of a stream may be seconds long
                raise
            if is_source_overrun:
                self._arrival_times_s.clear()
            self._arrival_times_s.append(self._get_time())
            block = samples[:, channels]
            is_buffer_overrun = buffer.write_block(block)
            health.update_fields(
                microphone_state="listening",
                microphone_error=None,
                microphone_error_code=None,
                overrun_count=health.current.overrun_count + is_source_overrun + is_buffer_overrun,
            )
            if self._tap:
                self._tap(block, stream.device.sample_rate_hz)

    async def _drain_buffer(self, buffer: RingBuffer, device: DeviceInfo, consumer: AudioConsumer) -> None:
        sample_rate_hz = device.sample_rate_hz
        while True:
            block = await buffer.read_block(MAX_READ_DURATION_S * sample_rate_hz)
            backlog_s = len(buffer) / sample_rate_hz
            capture_time_s = self._estimate_last_capture_time(device.block_duration_s) - backlog_s
            await consumer.process_block(block, sample_rate_hz, capture_time_s)

    def _estimate_last_capture_time(self, block_duration_s: float) -> float:
        """Return when the newest block ended. Blocks arrive late but never early, so the minimum estimate is best."""
        return min(
            arrival_time_s + age_blocks * block_duration_s
            for age_blocks, arrival_time_s in enumerate(reversed(self._arrival_times_s))
        )

    def _report_state(self, state: MicrophoneState) -> None:
        self._room.health.update_fields(microphone_state=state, microphone_error=None, microphone_error_code=None)

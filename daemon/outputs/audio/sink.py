"""The audio sink: writes a stream as 16 kHz mono S16 PCM to standard output or a playback device."""

import asyncio
import json
import sys
from asyncio.subprocess import Process
from collections import deque

import numpy as np

from earmark.daemon.runtime.files import write_all
from earmark.daemon.runtime.lifecycle import FatalServiceError
from earmark.daemon.runtime.subprocesses import spawn_module
from earmark.daemon.runtime.tasks import WorkerThread, wait_first
from earmark.daemon.state.health import HealthMonitor
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples

STANDARD_OUTPUT = "-"
MAX_PENDING_CHUNK_COUNT = 16  # of 64 ms each; older audio is of no use to a voice assistant
DEVICE_TIMEOUT_S = 20.0  # includes PortAudio's probing of every device
RETRY_INTERVAL_S = 2.0

_S16_FULL_SCALE = 32767
_PLAYBACK_MODULE = "earmark.daemon.outputs.audio.playback_process"
_WARNING_SUBJECT = "audio out"


class _PlaybackError(Exception):
    """The playback device cannot be opened, or has stopped consuming audio."""


class AudioOutput:
    """A service, and the `AudioSink` of the engine runner.

    Args:
        target: `STANDARD_OUTPUT`, or the name of a playback device.
        is_live: If set, audio that is not consumed in time is dropped, and a failed device is reopened. Otherwise
            `write_audio` waits for the consumer, and the audio after a device failure is discarded.
        device_timeout_s: Limit for opening the device, for each write to it, and for draining it at the end.
        retry_interval_s: Time between attempts to open the device.
    """

    def __init__(
        self,
        health: HealthMonitor,
        target: str,
        *,
        is_live: bool,
        device_timeout_s: float = DEVICE_TIMEOUT_S,
        retry_interval_s: float = RETRY_INTERVAL_S,
    ) -> None:
        self._health = health
        self._target = target
        self._is_live = is_live
        self._device_timeout_s = device_timeout_s
        self._retry_interval_s = retry_interval_s
        self._pending_chunks: deque[bytes] = deque(maxlen=MAX_PENDING_CHUNK_COUNT)
        self._chunk_enqueued = asyncio.Event()
        self._queue_emptied = asyncio.Event()
        self._writer_thread = WorkerThread("audio-output")

    async def write_audio(self, samples: Samples) -> None:
        """Enqueue mono samples of shape (sample_count,), clipped to [-1, 1]."""
        if not len(samples):
            return
        while not self._is_live and len(self._pending_chunks) == MAX_PENDING_CHUNK_COUNT:
            self._queue_emptied.clear()
            await self._queue_emptied.wait()
        scaled_samples = np.clip(samples, -1, 1) * _S16_FULL_SCALE
        self._pending_chunks.append(np.rint(scaled_samples).astype("<i2").tobytes())
        self._chunk_enqueued.set()

    async def run(self, shutdown: asyncio.Event) -> None:
        try:
            if self._target == STANDARD_OUTPUT:
                await self._write_to_standard_output(shutdown)
            elif self._is_live:
                await wait_first(self._play_with_retries(shutdown), shutdown.wait())
            else:
                await self._play_recording(shutdown)
        except OSError as error:
            if not self._is_live or isinstance(error, BrokenPipeError):
                raise FatalServiceError(error) from error
            raise

    async def _write_to_standard_output(self, shutdown: asyncio.Event) -> None:
        while pcm := await self._dequeue_pcm(shutdown):
            await self._writer_thread.call(write_all, sys.stdout.fileno(), pcm)
        await self._writer_thread.close()

    async def _play_with_retries(self, shutdown: asyncio.Event) -> None:
        while True:
            if await self._try_playback(shutdown):
                return
            await asyncio.sleep(self._retry_interval_s)

    async def _play_recording(self, shutdown: asyncio.Event) -> None:
        if not await self._try_playback(shutdown):
            while await self._dequeue_pcm(shutdown):
                pass  # discard the rest, so that recognition continues

    async def _try_playback(self, shutdown: asyncio.Event) -> bool:
        """Play through a new child process until `shutdown`. On failure, set a warning and return False."""
        arguments = json.dumps([self._target, SAMPLE_RATE_HZ, self._is_live])
        try:
            async with spawn_module(_PLAYBACK_MODULE, arguments) as process:
                await self._stream_to_process(process, shutdown)
        except _PlaybackError as error:
            self._health.set_warning(_WARNING_SUBJECT, f"Cannot play the stream. {error}.")
            return False
        return True

    async def _stream_to_process(self, process: Process, shutdown: asyncio.Event) -> None:
        assert process.stdin
        assert process.stdout
        try:
            status_line = await asyncio.wait_for(process.stdout.readuntil(), self._device_timeout_s)
            if open_error := status_line.decode().strip():
                raise _PlaybackError(open_error)
            self._health.set_warning(_WARNING_SUBJECT, None)
            while pcm := await self._dequeue_pcm(shutdown):
                process.stdin.write(pcm)
                await asyncio.wait_for(process.stdin.drain(), self._device_timeout_s)
            process.stdin.close()
            await asyncio.wait_for(process.wait(), self._device_timeout_s)
        except TimeoutError as error:
            raise _PlaybackError(
                f"The device {self._target!r} did not respond within {self._device_timeout_s:g} s"
            ) from error
        except (ConnectionError, asyncio.IncompleteReadError) as error:
            raise _PlaybackError(f"The device {self._target!r} was disconnected") from error

    async def _dequeue_pcm(self, shutdown: asyncio.Event) -> bytes:
        """Wait for audio, and return all that is pending. Return no bytes once the queue is empty after `shutdown`."""
        while not self._pending_chunks and not shutdown.is_set():
            self._chunk_enqueued.clear()
            await wait_first(self._chunk_enqueued.wait(), shutdown.wait())
        pcm = b"".join(self._pending_chunks)
        self._pending_chunks.clear()
        self._queue_emptied.set()
        return pcm

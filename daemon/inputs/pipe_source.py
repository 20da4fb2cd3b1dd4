"""Standard input or a named pipe as a live source."""

import asyncio
import os
import stat
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from earmark.daemon.inputs.file_input import PIPE_STALL_TIMEOUT_S
from earmark.daemon.inputs.pacing import Pacer
from earmark.daemon.inputs.protocols import CapturedBlock, SourceEndedError, SourceStream
from earmark.daemon.inputs.read_timeout import enforce_read_timeout
from earmark.daemon.state.device import DeviceError, DeviceErrorCode, DeviceInfo
from earmark.dsp.types import Samples
from earmark.index.errors import UnreadableError
from earmark.index.media.decoder import STANDARD_INPUT, open_audio
from earmark.index.media.pcm_format import PcmFormat
from earmark.index.paths import path_to_text

REOPEN_DELAY_S = 1.0  # after a named pipe could not be opened or decoded

_Message = tuple[Samples, int] | Exception  # a block with its sample rate, or why the stream ended


class PipeReader:
    """Decodes a pipe on a daemon thread, from `start` or the first `subscribe` until `close`.

    It outlives reloads, and discards the audio while it has no subscriber: a header is sent only once, and closing
    the pipe would end its writer. A named pipe is reopened for its next writer.
    """

    def __init__(self, path: str, pcm_format: PcmFormat | None, block_length: int) -> None:
        self.name = "Standard input" if path == STANDARD_INPUT else path_to_text(path)
        self.pcm_format = pcm_format  # a change applies to the next writer
        self._path = path
        self._block_length = block_length
        self._queues: list[asyncio.Queue[_Message]] = []
        self._final_error: Exception | None = None
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def start(self) -> None:
        """Start the thread, unless it runs. Call it on the event loop."""
        if self._thread is None:
            loop = asyncio.get_running_loop()
            self._thread = threading.Thread(target=self._read_pipe, args=(loop,), name="pipe", daemon=True)
            self._thread.start()

    def close(self) -> None:
        """End the thread once its current read returns."""
        self._is_closed = True

    @asynccontextmanager
    async def subscribe(self) -> AsyncIterator[asyncio.Queue[_Message]]:
        queue: asyncio.Queue[_Message] = asyncio.Queue()
        if self._final_error:
            queue.put_nowait(self._final_error)
        self._queues.append(queue)
        self.start()
        try:
            yield queue
        finally:
            self._queues.remove(queue)

    def _deliver_message(self, message: _Message) -> None:
        if isinstance(message, Exception) and self._path == STANDARD_INPUT:
            self._final_error = message
        for queue in self._queues:
            queue.put_nowait(message)

    def _read_pipe(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # the event loop is closed
            if self._path == STANDARD_INPUT:
                loop.call_soon_threadsafe(self._deliver_message, self._decode_stream(loop) or SourceEndedError())
                return
            while not self._is_closed:
                if error := self._check_named_pipe() or self._decode_stream(loop):
                    result = DeviceError(DeviceErrorCode.OPEN_FAILED, f"{self.name}: {error}")
                else:
                    result = DeviceError(DeviceErrorCode.DISCONNECTED, f"The writer of {self.name} closed it")
                loop.call_soon_threadsafe(self._deliver_message, result)
                if error:
                    time.sleep(REOPEN_DELAY_S)

    def _check_named_pipe(self) -> UnreadableError | None:
        try:
            is_pipe = stat.S_ISFIFO(os.stat(self._path).st_mode)
        except OSError as error:
            return UnreadableError.from_os_error(error)
        return None if is_pipe else UnreadableError("it is not a named pipe")

    def _decode_stream(self, loop: asyncio.AbstractEventLoop) -> UnreadableError | None:
        """Deliver the blocks of one writer. Return the error that ended them, if any."""
        try:
            with open_audio(self._path, self._block_length, pcm_format=self.pcm_format) as decoder:
                pacer = Pacer()
                for block in decoder:
                    if self._is_closed:
                        break
                    pacer.wait_for_block(len(block) / decoder.sample_rate_hz)
                    loop.call_soon_threadsafe(self._deliver_message, (block, decoder.sample_rate_hz))
        except UnreadableError as error:
            return error
        return None


class PipeSource:
    """The `AudioSource` of a `PipeReader`. For standard input, it raises `UnreadableError` if decoding fails."""

    def __init__(
        self, reader: PipeReader, channels: Sequence[int] = (), *, read_timeout_s: float = PIPE_STALL_TIMEOUT_S
    ) -> None:
        self.info = DeviceInfo(kind="pipe", name=reader.name)
        self._reader = reader
        self._channels = tuple(channels)
        self._read_timeout_s = read_timeout_s

    @asynccontextmanager
    async def open_stream(self) -> AsyncIterator[SourceStream]:
        async with self._reader.subscribe() as queue:
            block, sample_rate_hz = await self._receive_message(queue)
            self.info = self.info.with_format(sample_rate_hz, block.shape[1], self._channels, len(block))
            yield SourceStream(self.info, partial(self._read_block, queue, [block]))

    def discard_audio(self) -> None:
        self._reader.start()

    async def _read_block(self, queue: asyncio.Queue[_Message], unread_blocks: list[Samples]) -> CapturedBlock:
        block = unread_blocks.pop() if unread_blocks else (await self._receive_message(queue))[0]
        return CapturedBlock(block, is_overrun=False)

    async def _receive_message(self, queue: asyncio.Queue[_Message]) -> tuple[Samples, int]:
        async with enforce_read_timeout(self._read_timeout_s, self._reader.name):
            message = await queue.get()
        if isinstance(message, Exception):
            raise message
        return message

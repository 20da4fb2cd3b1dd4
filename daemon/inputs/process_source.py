"""The sources that a child process captures: a sound device and a network stream."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from earmark.daemon.inputs import capture_process
from earmark.daemon.inputs.capture_process import CaptureRequest, encode_request
from earmark.daemon.inputs.capture_protocol import OVERRUN_FLAG_BYTES, SAMPLE_BYTES, CaptureHeader
from earmark.daemon.inputs.protocols import CapturedBlock, SourceStream
from earmark.daemon.inputs.read_timeout import enforce_read_timeout
from earmark.daemon.inputs.stream_request import StreamRequest
from earmark.daemon.runtime.subprocesses import spawn_module
from earmark.daemon.state.device import DeviceError, DeviceErrorCode, DeviceInfo

STREAM_MODULE_NAME = "earmark.daemon.inputs.stream_process"  # not imported, because it loads FFmpeg


@dataclass(frozen=True)
class SourceTimeouts:
    open_timeout_s: float = 15.0  # PortAudio first probes every device, which is slow on a busy Raspberry Pi
    read_timeout_s: float = 3.0  # for one block


MICROPHONE_TIMEOUTS = SourceTimeouts()
STREAM_TIMEOUTS = SourceTimeouts(read_timeout_s=10.0)  # longer than a roaming Wi-Fi client's pause or an HLS segment


class ProcessSource:
    """An `AudioSource` that runs a module which writes the capture protocol, for as long as a stream is open.

    Args:
        subject: Begins the error messages.
        stdin_line: Written to the process, for what must not appear in its arguments.
        info: What is known of the input before the process reports.
    """

    def __init__(
        self,
        command: Sequence[str],
        timeouts: SourceTimeouts,
        *,
        subject: str,
        stdin_line: bytes = b"",
        info: DeviceInfo | None = None,
    ) -> None:
        self.info = info
        self._command = command
        self._timeouts = timeouts
        self._subject = subject
        self._stdin_line = stdin_line

    @asynccontextmanager
    async def open_stream(self) -> AsyncIterator[SourceStream]:
        async with spawn_module(*self._command) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            process.stdin.write(self._stdin_line)
            async with self._translate_read_errors(self._timeouts.open_timeout_s):
                header = msgspec.json.decode(await process.stdout.readuntil(), type=CaptureHeader)
            self.info = header.device
            if header.error_code:
                raise DeviceError(header.error_code, header.error_message)
            yield SourceStream(header.device, partial(self._read_block, process.stdout, header.device))

    def discard_audio(self) -> None:
        """Do nothing: without the process, no audio is captured."""

    async def _read_block(self, pipe: asyncio.StreamReader, device: DeviceInfo) -> CapturedBlock:
        sample_count = device.block_length * device.captured_channel_count
        async with self._translate_read_errors(self._timeouts.read_timeout_s):
            message = await pipe.readexactly(OVERRUN_FLAG_BYTES + SAMPLE_BYTES * sample_count)
        samples = np.frombuffer(message, np.float32, offset=OVERRUN_FLAG_BYTES)
        return CapturedBlock(samples.reshape(device.block_length, -1), is_overrun=bool(message[0]))

    @asynccontextmanager
    async def _translate_read_errors(self, timeout_s: float) -> AsyncIterator[None]:
        try:
            async with enforce_read_timeout(timeout_s, self._subject):
                yield
        except asyncio.IncompleteReadError:
            raise DeviceError(DeviceErrorCode.DISCONNECTED, f"{self._subject} was disconnected") from None


def create_microphone_source(request: CaptureRequest, timeouts: SourceTimeouts = MICROPHONE_TIMEOUTS) -> ProcessSource:
    return ProcessSource([capture_process.__name__, encode_request(request)], timeouts, subject="The device")


def create_stream_source(request: StreamRequest, timeouts: SourceTimeouts = STREAM_TIMEOUTS) -> ProcessSource:
    return ProcessSource(
        [STREAM_MODULE_NAME],
        timeouts,
        subject=request.display_name,
        stdin_line=msgspec.json.encode(request) + b"\n",
        info=DeviceInfo(kind="stream", name=request.display_name),
    )

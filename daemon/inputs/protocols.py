"""The interfaces between an audio input and the code that consumes its blocks."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from earmark.daemon.state.device import DeviceInfo
from earmark.dsp.types import ArrayGeometry, Samples

AudioTapWriter = Callable[[Samples, int], None]
"""Called with `(block, sample_rate_hz)`."""


class AudioConsumer(Protocol):
    """What an input feeds: normally the `EngineRunner`."""

    def set_geometry(self, geometry: ArrayGeometry | None) -> None:
        """Declare the microphone positions of the stream that begins with the next block."""

    async def process_block(self, block: Samples, sample_rate_hz: int, capture_time_s: float | None = None) -> None:
        """Consume a `(sample_count, channel_count)` block. A live input passes the monotonic time of its end."""

    async def flush_stream(self) -> None:
        """End the stream. Only after this may the sample rate and the channel count change."""


class AudioInput(Protocol):
    """A source of audio. It obeys the room's privacy switch and reports its state in the room's health."""

    async def run(self, consumer: AudioConsumer) -> None:
        """Feed `consumer` until the input ends."""


class CapturedBlock(NamedTuple):
    samples: Samples  # (sample_count, captured_channel_count)
    is_overrun: bool  # audio was lost before it


class SourceStream(NamedTuple):
    device: DeviceInfo
    read_block: Callable[[], Awaitable[CapturedBlock]]


class SourceEndedError(Exception):
    """A source has ended, and cannot be reopened."""


class AudioSource(Protocol):
    """What a `LiveInput` reads. Opening it and reading a block raise `DeviceError` or `SourceEndedError`."""

    @property
    def info(self) -> DeviceInfo | None:
        """What the last attempt to open it has found."""

    def open_stream(self) -> AbstractAsyncContextManager[SourceStream]:
        """Capture for the duration of the context."""

    def discard_audio(self) -> None:
        """Ensure that the next stream holds no audio from before it is opened."""


class DiscardingConsumer:
    """The `AudioConsumer` of a microphone that is open only for the control server."""

    def set_geometry(self, geometry: ArrayGeometry | None) -> None:
        pass

    async def process_block(self, block: Samples, sample_rate_hz: int, capture_time_s: float | None = None) -> None:
        pass

    async def flush_stream(self) -> None:
        pass

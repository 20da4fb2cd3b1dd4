"""The description of an audio input device, and the errors of opening and reading one."""

from enum import StrEnum
from typing import Literal, Self

import msgspec

InputKind = Literal["microphone", "stream", "pipe"]


class DeviceInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What the capture process found. The fields beyond the step at which it failed keep their defaults."""

    kind: InputKind = "microphone"
    capture_pid: int = 0
    input_names: tuple[str, ...] = ()  # of all input devices
    name: str | None = None  # of the selected one
    array_name: str | None = None  # if it is a known microphone array
    lacks_raw_channels: bool = False  # the array's firmware exposes only processed channels
    required_firmware: str | None = None  # the array's raw channels may be silent with an older version
    channels: tuple[int, ...] = ()  # the device's channel indices in use
    # An `ArrayGeometry`, spelled out because the capture process starts faster without importing NumPy.
    geometry: tuple[tuple[float, float, float], ...] | None = None
    sample_rate_hz: int = 0
    block_length: int = 0  # samples per channel
    stream_channel_count: int = 0  # of a stream or a pipe, which always delivers all its channels

    @property
    def captured_channel_count(self) -> int:
        """The number of channels to open: PortAudio always captures from channel 0 up."""
        return self.stream_channel_count or max(self.channels) + 1

    @property
    def block_duration_s(self) -> float:
        return self.block_length / self.sample_rate_hz

    def with_format(
        self, sample_rate_hz: int, channel_count: int, channels: tuple[int, ...], block_length: int
    ) -> Self:
        """Add the format of a stream or a pipe. Empty `channels` select all; one that it lacks raises `DeviceError`."""
        if max(channels, default=0) >= channel_count:
            message = f"channels includes {max(channels)}, but the input has only channels 0 to {channel_count - 1}"
            raise DeviceError(DeviceErrorCode.INVALID_CHANNELS, message)
        return msgspec.structs.replace(
            self,
            sample_rate_hz=sample_rate_hz,
            stream_channel_count=channel_count,
            channels=channels or tuple(range(channel_count)),
            block_length=block_length,
        )


class DeviceErrorCode(StrEnum):
    PORTAUDIO_MISSING = "portaudio_missing"
    NOT_FOUND = "not_found"
    INVALID_CHANNELS = "invalid_channels"
    BUSY = "busy"
    OPEN_FAILED = "open_failed"
    TIMEOUT = "timeout"
    DISCONNECTED = "disconnected"
    UNAUTHORIZED = "unauthorized"
    NO_AUDIO = "no_audio"


class DeviceError(Exception):
    """An input device cannot be opened or read. Select advice by `code`, never by the message."""

    def __init__(self, code: DeviceErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code

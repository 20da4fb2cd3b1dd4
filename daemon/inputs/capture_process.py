"""The child process that holds the microphone open. A frozen device hangs PortAudio, and only a process can be killed.

Its argument is a `CaptureRequest` as JSON, and it writes the capture protocol.
"""

import ctypes
import ctypes.util
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from earmark.daemon.inputs.capture_protocol import (
    DEFAULT_BLOCK_DURATION_S,
    CaptureHeader,
    exit_with_parent,
    write_block,
    write_header,
)
from earmark.daemon.inputs.device_selection import (
    PROCESSED_CHANNEL,
    ArrayProfile,
    InputDevice,
    select_channels,
    select_device,
)
from earmark.daemon.runtime.clock import Clock, get_monotonic_time
from earmark.daemon.state.device import DeviceError, DeviceErrorCode, DeviceInfo

DEVICE_LATENCY_S = 0.3  # what the device may buffer while this process is not scheduled
DEFAULT_PERIOD_COUNT = 4  # PortAudio's
FIRMWARE_PROBE_DURATION_S = 0.5  # a live microphone's noise is never exactly zero for this long
MAX_STALL_S = 3.0  # after a longer pause between two reads, the audio that a sound server has buffered is stale
DISCARD_DURATION_S = 0.5  # of real time, during which that audio is read and dropped
PA_DEVICE_UNAVAILABLE = -9985  # PortAudio's error code for a device that another program holds


class CaptureRequest(msgspec.Struct, frozen=True):
    device_name: str | None = None  # any part of it; None selects the best device
    channels: tuple[int, ...] = ()  # empty selects the raw microphones
    arrays: tuple[ArrayProfile, ...] = ()
    block_duration_s: float = DEFAULT_BLOCK_DURATION_S


def main() -> None:
    request = msgspec.convert(json.loads(sys.argv[1]), CaptureRequest)
    exit_with_parent()
    header, stream = _open_stream(request)
    write_header(header)
    if stream is None:
        return
    for samples, is_overrun in read_fresh_blocks(lambda: stream.read(stream.blocksize)):
        write_block(samples[:], is_overrun=is_overrun)


def encode_request(request: CaptureRequest) -> str:
    """Return the argument of this process. Unlike msgspec, `json` accepts a device name that is not valid Unicode."""
    return json.dumps(msgspec.to_builtins(request))


def read_fresh_blocks(
    read_block: Callable[[], tuple[bytes, bool]], get_time: Clock = get_monotonic_time
) -> Iterator[tuple[bytes, bool]]:
    """Yield `(samples, is_overrun)` from `read_block`, but drop stale audio: blocks are timestamped on arrival."""
    previous_read_time_s = math.inf
    while True:
        samples, is_overrun = read_block()
        read_time_s = get_time()
        if read_time_s > previous_read_time_s + MAX_STALL_S:
            is_overrun = True
            while get_time() < read_time_s + DISCARD_DURATION_S:
                samples, _ = read_block()
        previous_read_time_s = get_time()
        yield samples, is_overrun


def has_only_processed_signal(interleaved_samples: bytes, info: DeviceInfo) -> bool:
    """Return whether `info.channels` are all zeros while the processed channel is not, as with some old firmware."""
    samples = memoryview(interleaved_samples).cast("f")

    def has_signal(channel: int) -> bool:
        return any(samples[channel :: info.captured_channel_count])

    return has_signal(PROCESSED_CHANNEL) and not any(map(has_signal, info.channels))


def _set_period_count(block_duration_s: float) -> None:
    """Make an ALSA period as short as a block.

    PortAudio divides its buffer of `DEVICE_LATENCY_S` plus one block into periods, and a read returns only at the end
    of a period. With the default count, blocks of 16 ms would arrive in bursts every 80 ms. sounddevice does not wrap
    this function of PortAudio.
    """
    period_count = max(DEFAULT_PERIOD_COUNT, math.ceil(DEVICE_LATENCY_S / block_duration_s) + 1)
    with suppress(OSError, AttributeError):  # a PortAudio without ALSA
        ctypes.CDLL(ctypes.util.find_library("portaudio")).PaAlsa_SetNumPeriods(period_count)


def _open_stream(request: CaptureRequest) -> tuple[CaptureHeader, Any]:
    """Return the header and a started `sounddevice.RawInputStream`, or a header with an error and None."""
    info = DeviceInfo(capture_pid=os.getpid())
    try:
        import sounddevice  # importing it loads PortAudio and probes every device, which only this process may do
    except OSError as error:
        message = f"{error}; install it with: sudo apt install libportaudio2"
        return CaptureHeader(info, DeviceErrorCode.PORTAUDIO_MISSING, message), None

    default_index = sounddevice.default.device[0]
    devices = [
        InputDevice(
            entry["index"],
            entry["name"],
            entry["max_input_channels"],
            entry["default_samplerate"],
            is_default=entry["index"] == default_index,
        )
        for entry in sounddevice.query_devices()
        if entry["max_input_channels"]
    ]
    info = replace(info, input_names=tuple(device.name for device in devices))
    try:
        device = select_device(devices, request.device_name, request.arrays)
        layout = select_channels(device, request.channels, request.arrays)
    except DeviceError as error:
        return CaptureHeader(info, error.code, str(error)), None

    info = replace(info, name=device.name, **layout._asdict())
    _set_period_count(request.block_duration_s)

    def start_stream(channel_count: int) -> Any:
        stream = sounddevice.RawInputStream(
            samplerate=device.sample_rate_hz,
            blocksize=round(request.block_duration_s * device.sample_rate_hz),
            device=device.device_index,
            channels=channel_count,
            dtype="float32",
            latency=DEVICE_LATENCY_S,
        )
        stream.start()
        return stream

    try:
        stream = start_stream(info.captured_channel_count)
        if info.required_firmware and not info.lacks_raw_channels and not request.channels:
            samples, _ = stream.read(round(FIRMWARE_PROBE_DURATION_S * device.sample_rate_hz))
            if has_only_processed_signal(samples[:], info):
                stream.close()
                info = replace(info, channels=(PROCESSED_CHANNEL,), geometry=None, lacks_raw_channels=True)
                stream = start_stream(info.captured_channel_count)
    except (sounddevice.PortAudioError, OSError, ValueError) as error:
        code = DeviceErrorCode.BUSY if PA_DEVICE_UNAVAILABLE in error.args else DeviceErrorCode.OPEN_FAILED
        return CaptureHeader(info, code, f"{device.name!r}: {error}"), None
    return CaptureHeader(replace(info, sample_rate_hz=int(stream.samplerate), block_length=stream.blocksize)), stream


if __name__ == "__main__":
    main()

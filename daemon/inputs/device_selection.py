"""Selection of an input device and its channels, given the settings and the known microphone arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from earmark.daemon.state.device import DeviceError, DeviceErrorCode

# ALSA plug-ins and sound servers report 32 or more channels, whatever the hardware. They are opened as stereo.
MAX_HARDWARE_CHANNEL_COUNT = 24
VIRTUAL_DEVICE_CHANNELS = (0, 1)
PROCESSED_CHANNEL = 0  # of an array that has one

Position = tuple[float, float, float]  # x, y and z in meters


class ArrayProfile(msgspec.Struct, frozen=True):
    """A known microphone array. Such devices expose processed and playback channels among their raw ones."""

    name: str
    device_name_substring: str  # identifies the array in a device's name
    raw_channels: tuple[int, ...]
    geometry: tuple[Position, ...] = ()  # one position per raw channel, if known
    required_firmware: str | None = None


class InputDevice(NamedTuple):
    """An entry of PortAudio's device list."""

    device_index: int
    name: str
    channel_count: int
    sample_rate_hz: float = 0.0  # the device's default
    is_default: bool = False


class ChannelLayout(NamedTuple):
    channels: tuple[int, ...]
    geometry: tuple[Position, ...] | None  # one position per channel, if all are known
    array_name: str | None
    lacks_raw_channels: bool
    required_firmware: str | None = None


def select_device(
    devices: Sequence[InputDevice], requested_name: str | None, arrays: Sequence[ArrayProfile]
) -> InputDevice:
    """Return the best device whose name, with that of its array, contains every word of `requested_name`.

    The order of preference is an exact name, a known array, the system's default and a hardware device.

    Raises:
        DeviceError: No device matches.
    """
    requested_words = (requested_name or "").casefold().split()

    def matches_request(device: InputDevice) -> bool:
        array = _find_array(device, arrays)
        names = f"{device.name} {array.name if array else ''}".casefold()
        return all(word in names for word in requested_words)

    def compute_priority(device: InputDevice) -> tuple[bool, ...]:
        is_exact_match = device.name.casefold().split() == requested_words
        is_known_array = _find_array(device, arrays) is not None
        is_hardware = "(hw:" in device.name
        return is_exact_match, is_known_array, device.is_default, is_hardware

    matching_devices = [device for device in devices if matches_request(device)]
    if matching_devices:
        return max(matching_devices, key=compute_priority)
    cause = f"No input's name contains {requested_name!r}" if requested_name else "There is no microphone"
    input_names = ", ".join(repr(device.name) for device in devices) or "none"
    raise DeviceError(DeviceErrorCode.NOT_FOUND, f"{cause}; the inputs are: {input_names}")


def select_channels(
    device: InputDevice, requested_channels: Sequence[int], arrays: Sequence[ArrayProfile]
) -> ChannelLayout:
    """Return the layout of `requested_channels`, or if there are none, of the device's raw microphones.

    Raises:
        DeviceError: A requested channel does not exist.
    """
    if requested_channels and max(requested_channels) >= device.channel_count:
        raise DeviceError(
            DeviceErrorCode.INVALID_CHANNELS,
            f"{device.name!r} has only channels 0 to {device.channel_count - 1}, "
            f"but channels={list(requested_channels)}",
        )
    array = _find_array(device, arrays)
    if array is None:
        is_virtual = device.channel_count > MAX_HARDWARE_CHANNEL_COUNT
        default_channels = VIRTUAL_DEVICE_CHANNELS if is_virtual else tuple(range(device.channel_count))
        return ChannelLayout(tuple(requested_channels or default_channels), None, None, lacks_raw_channels=False)

    # Some arrays ship with a firmware that exposes only the processed signal.
    lacks_raw_channels = max(array.raw_channels) >= device.channel_count
    default_channels = (PROCESSED_CHANNEL,) if lacks_raw_channels else array.raw_channels
    channels = tuple(requested_channels or default_channels)
    positions = dict(zip(array.raw_channels, array.geometry, strict=False))
    has_geometry = all(channel in positions for channel in channels)
    geometry = tuple(positions[channel] for channel in channels) if has_geometry else None
    return ChannelLayout(channels, geometry, array.name, lacks_raw_channels, array.required_firmware)


def _find_array(device: InputDevice, arrays: Sequence[ArrayProfile]) -> ArrayProfile | None:
    for array in arrays:
        if array.device_name_substring.casefold() in device.name.casefold():
            return array
    return None

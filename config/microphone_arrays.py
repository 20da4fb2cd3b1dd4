"""The table of known microphone arrays, which is stored in arrays.toml."""

from importlib.resources import files

import msgspec


class MicrophoneArray(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The channel layout of one product.

    Attributes:
        name: The product name that is shown to the user.
        device_name_substring: Text that identifies the product in a PortAudio device name.
        channels: Zero-based indices of the raw microphone channels.
        geometry: The (x, y, z) position in meters of each of `channels`; empty if unknown.
        required_firmware: The version below which the raw channels may be silent.
    """

    name: str = msgspec.field(name="name")
    device_name_substring: str = msgspec.field(name="match")
    channels: tuple[int, ...] = msgspec.field(name="channels")
    geometry: tuple[tuple[float, float, float], ...] = msgspec.field(name="shape", default=())
    required_firmware: str | None = msgspec.field(name="firmware", default=None)


class _ArrayTable(msgspec.Struct):
    arrays: tuple[MicrophoneArray, ...] = msgspec.field(name="array")


def load_microphone_arrays() -> tuple[MicrophoneArray, ...]:
    """Load the known arrays, in the order in which device names are matched against them."""
    document = files("earmark.config").joinpath("arrays.toml").read_bytes()
    return msgspec.toml.decode(document, type=_ArrayTable).arrays

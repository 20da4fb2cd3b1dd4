"""The control protocol: one request per connection, then its replies, each as a line of JSON.

Replies carry levels and fingerprints, never audio. A client that closes its writing side ends a recording early.
A request without a `room` is for the daemon's first room.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from earmark.daemon.state.device import DeviceInfo
from earmark.daemon.state.health import Health

MAX_LINE_BYTES = 8 << 20  # enough for three hours of peaks in base64


class ControlError(Exception):
    """The daemon cannot be reached, or cannot fulfill a request."""


class StatusRequest(msgspec.Struct, frozen=True, tag="status"):
    """Answered by one `StatusReply`."""

    room: str | None = None


class LevelsRequest(msgspec.Struct, frozen=True, tag="levels"):
    """Answered by a `LevelsReply` per measurement."""

    duration_s: float
    room: str | None = None


class EnrollmentRequest(msgspec.Struct, frozen=True, tag="enrollment"):
    """Answered by a `StageReply` per stage, then one `EnrollmentReply`."""

    max_duration_s: float
    max_pause_s: float  # a longer silence ends the recording
    is_music: bool
    room: str | None = None


class StatusReply(msgspec.Struct, frozen=True, tag="status"):
    room: str
    is_switch_on: bool
    health: Health
    device: DeviceInfo | None
    is_switch_saved: bool = True
    room_names: tuple[str, ...] = ()  # of all the daemon's rooms


class LevelsReply(msgspec.Struct, frozen=True, tag="levels"):
    levels_db: list[float]  # per channel, relative to full scale
    clipped_fractions: list[float]  # of each channel's samples


class StageReply(msgspec.Struct, frozen=True, tag="stage"):
    stage: str


class EnrollmentReply(msgspec.Struct, frozen=True, tag="enrollment"):
    peaks: bytes
    duration_s: float
    encoded_template: bytes | None


class ErrorReply(msgspec.Struct, frozen=True, tag="error"):
    message: str


Request = StatusRequest | LevelsRequest | EnrollmentRequest
Reply = StatusReply | LevelsReply | StageReply | EnrollmentReply | ErrorReply


def encode_message(message: Request | Reply) -> bytes:
    # Unlike msgspec's codec, `json` accepts the surrogate escapes of a room name or path that is not valid UTF-8.
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def decode_request(line: bytes) -> Request:
    """Parse a request, or raise `ValueError`."""
    request: Request = msgspec.convert(json.loads(line), Request)
    return request


def decode_reply(line: bytes) -> Reply:
    """Parse a reply, or raise `ValueError`."""
    reply: Reply = msgspec.convert(json.loads(line), Reply)
    return reply


@contextmanager
def open_socket_address(socket_path: Path) -> Iterator[str]:
    """Yield an address for `socket_path` that fits the limit of 107 bytes, however long its directory's path is."""
    directory_descriptor = os.open(socket_path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory_descriptor}/{socket_path.name}"
    finally:
        os.close(directory_descriptor)


def is_socket_listening(socket_path: Path) -> bool:
    """Return whether a server accepts connections at `socket_path`, without blocking."""
    try:
        with open_socket_address(socket_path) as address, socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return probe.connect_ex(address) == 0
    except OSError:
        return False

"""What a capture process writes to stdout.

First comes a `CaptureHeader`, as one line of JSON. Unless that holds an error, blocks follow: one byte that flags an
overrun, then interleaved float32 samples.
"""

import os
import sys
import threading

import msgspec

from earmark.daemon.state.device import DeviceErrorCode, DeviceInfo

DEFAULT_BLOCK_DURATION_S = 0.1  # each block adds its duration to the recognition latency, and costs one wake-up
LOW_LATENCY_BLOCK_DURATION_S = 0.016  # while audio output is on
OVERRUN_FLAG_BYTES = 1
SAMPLE_BYTES = 4


class CaptureHeader(msgspec.Struct, frozen=True):
    device: DeviceInfo
    error_code: DeviceErrorCode | None = None
    error_message: str = ""


def write_header(header: CaptureHeader) -> None:
    _write_output(msgspec.json.encode(header) + b"\n")


def write_block(interleaved_samples: bytes, *, is_overrun: bool = False) -> None:
    _write_output(bytes([is_overrun]) + interleaved_samples)


def exit_with_parent() -> None:
    """Start a thread that exits when stdin closes. That also works if the parent is killed while the input hangs."""

    def wait_for_end_of_file() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=wait_for_end_of_file, daemon=True).start()


def _write_output(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()

"""Blocking file operations that the standard library lacks. Call them off the event loop."""

import os


def write_all(file_descriptor: int, data: bytes) -> None:
    """Write all of `data` unbuffered: a stalled reader would leave the lock of Python's buffer held at exit."""
    remaining = memoryview(data)
    while remaining:
        written_bytes = os.write(file_descriptor, remaining)
        remaining = remaining[written_bytes:]

"""The pipe on which an `earmark add` child reports how many files it has read, and which have failed."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from earmark.daemon.state.indexing_failures import FileFailure

ProgressReport = tuple[int, int] | FileFailure  # the tuple has the processed and the total number of files
ProgressHandler = Callable[[ProgressReport], None]

_MAX_READ_BYTES = 1 << 16  # the capacity of a pipe


def write_progress(file_descriptor: int, report: ProgressReport) -> None:
    """Send one line of JSON. It is dropped if the pipe is closed, which must not stop the indexing."""
    with suppress(OSError), open(file_descriptor, "wb", closefd=False) as pipe:
        pipe.write(msgspec.json.encode(report) + b"\n")


@contextmanager
def open_progress_pipe(handle_progress: ProgressHandler) -> Iterator[int]:
    """Yield the descriptor for `write_progress`. The running event loop passes each report to the handler."""
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(read_descriptor, False)
    decoder = msgspec.json.Decoder(ProgressReport)
    partial_line = b""

    def read_reports() -> None:
        nonlocal partial_line
        with suppress(BlockingIOError):
            *lines, partial_line = (partial_line + os.read(read_descriptor, _MAX_READ_BYTES)).split(b"\n")
            for line in lines:
                handle_progress(decoder.decode(line))

    loop = asyncio.get_running_loop()
    loop.add_reader(read_descriptor, read_reports)
    try:
        yield write_descriptor
        read_reports()  # the child's exit can be noticed before its last reports
    finally:
        loop.remove_reader(read_descriptor)
        os.close(read_descriptor)
        os.close(write_descriptor)

"""A server's audio file as a file object, of which nothing is written to disk.

Demuxers seek: an MP4 file often has its index at the end. The head of the file is therefore held in memory, which for
most tracks is all of it, so that they take one request. A seek beyond the head becomes a range request.
"""

import io
import os
from collections.abc import Callable
from typing import Any

from earmark.index.servers.transport import READ_CHUNK_BYTES, Response, ServerError

MAX_HEAD_BYTES = 48 << 20  # per worker; about seven minutes of FLAC from a CD
MAX_FILE_BYTES = 8 << 30


class RemoteFile(io.RawIOBase):
    """Reads one file. It is seekable unless it exceeds the head and the server does not declare its length.

    Args:
        open_response: Requests the file from a byte offset on. The server may ignore the offset.
        heartbeat: Called whenever bytes have arrived.

    Raises:
        ServerError: From any method, if a request fails, or the file exceeds `max_file_bytes` or changes meanwhile.
    """

    def __init__(
        self,
        open_response: Callable[[int], Response],
        heartbeat: Callable[[], None],
        *,
        max_head_bytes: int = MAX_HEAD_BYTES,
        max_file_bytes: int = MAX_FILE_BYTES,
    ) -> None:
        self.head = bytearray()
        self._open_response = open_response
        self._heartbeat = heartbeat
        self._max_file_bytes = max_file_bytes
        self._position = 0
        self._response_position = 0
        self._response = open_response(0)
        self._size_bytes = self._response.length_bytes
        while len(self.head) < max_head_bytes:
            if not (chunk := self._read_response(min(READ_CHUNK_BYTES, max_head_bytes - len(self.head)))):
                self._size_bytes = len(self.head)
                break
            self.head += chunk

    def close(self) -> None:
        if hasattr(self, "_response"):  # the finalizer also runs after a failed constructor
            self._response.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._size_bytes is not None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size_bytes or 0}
        if origins[whence] + offset < 0:
            raise ValueError(f"offset={offset} with whence={whence} is before the start of the file")
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        chunk: bytes | bytearray
        if not len(buffer) or (self._size_bytes is not None and self._position >= self._size_bytes):
            return 0
        if self._position < len(self.head):
            chunk = self.head[self._position : self._position + len(buffer)]
        else:
            self._move_response()
            chunk = self._read_response(len(buffer))
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)

    def _move_response(self) -> None:
        """Make the response continue at the current position."""
        if not 0 <= self._position - self._response_position <= len(self.head):  # a short gap is read through
            self._response.close()
            self._response = self._open_response(self._position)
            content_range = self._response.headers.get("Content-Range", "")
            self._response_position = self._position if content_range.startswith(f"bytes {self._position}-") else 0
            if self._size_bytes and self._response.length_bytes != self._size_bytes - self._response_position:
                raise ServerError("the file changed while it was read")
        while (gap_bytes := self._position - self._response_position) > 0:
            if not self._read_response(min(READ_CHUNK_BYTES, gap_bytes)):
                return

    def _read_response(self, max_bytes: int) -> bytes:
        if max(self._response_position, self._size_bytes or 0) > self._max_file_bytes:
            raise ServerError(f"the file exceeds the limit of {self._max_file_bytes >> 20} MiB")
        chunk = self._response.read_chunk(max_bytes)
        self._response_position += len(chunk)
        self._heartbeat()
        return chunk

"""The file object through which FFmpeg reads, so that a read error is distinguished from the end of a file."""

import os
from typing import BinaryIO

from earmark.index.errors import UnreadableError

HEADER_BYTES = 12  # identify a RIFF or Ogg file

# A writer that cannot seek declares about 2 or 4 GiB: SoX, arecord and LAME the former, FFmpeg the latter.
_PLACEHOLDER_SIZE_RANGES = (range(0x7EFF_0000, 0x8001_0000), range(0xFFFF_0000, 0x1_0001_0000))


def is_placeholder_size(size_bytes: int) -> bool:
    """Return whether a size in a WAV or AIFF header stands for an unknown length."""
    return any(size_bytes in size_range for size_range in _PLACEHOLDER_SIZE_RANGES)


class ByteStream:
    """Reads a file or pipe. An exception cannot pass through FFmpeg, so it is deferred until `raise_read_error`.

    Attributes:
        header: The first `HEADER_BYTES`, which `read` also returns.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: BaseException | None = None
        self._unread = b""
        self._is_seekable = hasattr(file, "seekable") and file.seekable()
        self._origin = file.tell() if self._is_seekable else 0
        self.header = b""
        while len(self.header) < HEADER_BYTES and (data := self.read(HEADER_BYTES - len(self.header))):
            self.header += data
        self.unread_bytes(self.header)

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, or none at the end and after an error."""
        if self._unread:
            data = self._unread[:size]
            self._unread = self._unread[size:]
            return data
        if self._error:
            return b""
        try:
            return getattr(self._file, "read1", self._file.read)(size)  # a buffered `read` waits for all `size` bytes
        except BaseException as error:  # includes KeyboardInterrupt
            self._error = error
            return b""

    def unread_bytes(self, data: bytes) -> None:
        """Make `data` the next bytes that are read."""
        self._unread = data + self._unread

    def seekable(self) -> bool:
        return self._is_seekable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_END:
            offset += self._origin + (self.tell() if whence == os.SEEK_CUR else 0)
            whence = os.SEEK_SET
        try:
            position = self._file.seek(offset, whence)
        except (OSError, ValueError):  # a corrupt header can lead to any offset
            return -1
        self._unread = b""
        return position - self._origin

    def tell(self) -> int:
        return self._file.tell() - self._origin - len(self._unread)

    def raise_read_error(self) -> None:
        """Raise the exception that ended reading, if any. An `OSError` becomes an `UnreadableError`."""
        if isinstance(self._error, OSError):
            raise UnreadableError.from_os_error(self._error) from self._error
        if self._error:
            raise self._error

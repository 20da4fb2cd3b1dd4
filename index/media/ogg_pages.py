"""The page structure of Ogg (RFC 3533), where FFmpeg does not expose it: truncation and chaining."""

import os
import re

from earmark.index.media.byte_stream import ByteStream

CAPTURE_PATTERN = b"OggS"

_PAGE_START = CAPTURE_PATTERN + b"\0"  # with the version; the header type follows
_FIRST_PAGE = _PAGE_START + b"\2"
_ORDINARY_PAGE = _PAGE_START + b"\0"
_FIRST_PAGE_OR_PREFIX = re.compile(rb"O(?:ggS\0\x02|(?:g(?:g(?:S\0?)?)?)?\Z)")
_END_OF_STREAM_FLAG = 0x04
_SERIAL_NUMBER = slice(14, 18)
_MAX_PAGE_BYTES = 65_307


def is_truncated_ogg(path: str) -> bool:
    """Return whether the file is Ogg and its last page lacks the end-of-stream flag. Ogg declares no duration."""
    pages = _read_outer_pages(path)
    if pages is None:
        return False
    header_type = pages[1].removeprefix(_PAGE_START)[:1]
    return not header_type or not header_type[0] & _END_OF_STREAM_FLAG


def is_chained_ogg(path: str) -> bool:
    """Return whether the file is Ogg and ends in another logical stream than it begins with."""
    pages = _read_outer_pages(path)
    return pages is not None and pages[0][_SERIAL_NUMBER] != pages[1][_SERIAL_NUMBER]


class OggLinkReader:
    """Reads one link of a chained Ogg stream. FFmpeg cannot continue into a link of another rate or channel count."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._is_past_first_pages = False  # multiplexed streams begin with one first page each

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, or none where the next link begins."""
        data = self._stream.read(size)
        while len(data) < len(_FIRST_PAGE) and _FIRST_PAGE.startswith(data):
            if not (continuation := self._stream.read(size)):
                return data
            data += continuation
        if self._is_past_first_pages and data.startswith(_FIRST_PAGE):
            end = 0
        else:
            boundary = _FIRST_PAGE_OR_PREFIX.search(data, 1)
            end = min(size, boundary.start() if boundary else len(data))
        self._stream.unread_bytes(data[end:])
        self._is_past_first_pages |= _ORDINARY_PAGE in data[:end]
        return data[:end]


def _read_outer_pages(path: str) -> tuple[bytes, bytes] | None:
    """Return the beginnings of the first and the last page, or None if the file is not Ogg."""
    with open(path, "rb") as file:
        first_page = file.read(_SERIAL_NUMBER.stop)
        if not first_page.startswith(CAPTURE_PATTERN):
            return None
        file.seek(max(0, os.path.getsize(path) - _MAX_PAGE_BYTES))
        _, page_start, last_page = file.read().rpartition(_PAGE_START)
    return first_page, page_start + last_page

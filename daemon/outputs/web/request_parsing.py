"""Reading of queries and bodies, within limits. Uploads stay in memory: `Request.post` would write them to disk."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup, UnknownRoomError

MAX_SEARCH_WORD_COUNT = 20
MAX_INTEGER_DIGIT_COUNT = 9
UPLOAD_TIMEOUT_S = 300.0
READ_CHUNK_BYTES = 1 << 16


def parse_room(request: web.Request, rooms: RoomGroup) -> Room:
    """Return the room that the query parameter `room` names, which defaults to the first."""
    try:
        return rooms.get_room(request.query.get("room"))
    except UnknownRoomError as error:
        raise web.HTTPNotFound(text=f"The parameter room is invalid: {error}.") from None


def parse_search_words(request: web.Request) -> list[str]:
    return request.query.get("search", "").split()[:MAX_SEARCH_WORD_COUNT]


def parse_integer(request: web.Request, name: str) -> int:
    """Return the non-negative query parameter `name`, which defaults to 0."""
    text = request.query.get(name, "0")
    if not text.isdecimal() or len(text) > MAX_INTEGER_DIGIT_COUNT:
        raise web.HTTPBadRequest(text=f"{name} must be an integer of at most {MAX_INTEGER_DIGIT_COUNT} digits.")
    return int(text)


def parse_flag(values: Mapping[str, str], name: str) -> bool:
    """Return the query parameter or form field `name`, which defaults to false."""
    text = values.get(name, "false")
    if text not in ("true", "false"):
        raise web.HTTPBadRequest(text=f"{name} must be true or false.")
    return text == "true"


async def read_body(request: web.Request, max_bytes: int) -> bytearray:
    """Return the body, or respond with status 413 or 408."""
    _check_size("The upload", request.content_length or 0, max_bytes)
    async with _limit_upload_time():
        return await _read_chunks(request.content.readany, "The upload", max_bytes)


async def read_form(request: web.Request, max_bytes_by_field: Mapping[str, int]) -> dict[str, bytearray]:
    """Return the fields of a multipart form. Each must be in `max_bytes_by_field`, and may occur once."""
    if request.content_type != "multipart/form-data":
        raise web.HTTPUnsupportedMediaType(text="The Content-Type must be multipart/form-data.")
    _check_size("The form", request.content_length or 0, sum(max_bytes_by_field.values()))
    fields: dict[str, bytearray] = {}
    try:
        async with _limit_upload_time():
            reader = await request.multipart()
            while (part := await reader.next()) is not None:
                if not isinstance(part, BodyPartReader) or not part.name:
                    raise ValueError("each part must be a named field")
                if part.name not in max_bytes_by_field or part.name in fields:
                    raise ValueError(f"its fields must be among {', '.join(max_bytes_by_field)}, and not repeated")
                fields[part.name] = await _read_part(part, max_bytes_by_field[part.name])
    except (ValueError, AssertionError, RuntimeError, HttpProcessingError) as error:  # as aiohttp's parser raises
        raise web.HTTPBadRequest(text=f"The form is invalid: {error}.") from None
    return fields


async def _read_part(part: BodyPartReader, max_bytes: int) -> bytearray:
    async def read_chunk() -> bytes:
        chunk = b""
        while not chunk and not part.at_eof():
            chunk = await part.read_chunk(READ_CHUNK_BYTES)
        return chunk

    return await _read_chunks(read_chunk, f"The field {part.name}", max_bytes)


async def _read_chunks(read_chunk: Callable[[], Awaitable[bytes]], subject: str, max_bytes: int) -> bytearray:
    content = bytearray()
    while chunk := await read_chunk():
        _check_size(subject, len(content) + len(chunk), max_bytes)
        content += chunk
    return content


def _check_size(subject: str, size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        message = f"{subject} exceeds the limit of {max_bytes / 1e6:g} MB."
        raise web.HTTPRequestEntityTooLarge(max_bytes, size_bytes, text=message)


@asynccontextmanager
async def _limit_upload_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(UPLOAD_TIMEOUT_S):
            yield
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"The upload did not end within {UPLOAD_TIMEOUT_S:g} s.") from None

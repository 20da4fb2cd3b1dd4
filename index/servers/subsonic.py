"""The client of the Subsonic API and its OpenSubsonic extensions, as Navidrome, Gonic and Supysonic serve them."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Annotated
from urllib.parse import urlencode

from msgspec import Meta, Struct, field

from earmark.index.media.cover_art import THUMBNAIL_SIZE_PIXELS
from earmark.index.media.lyrics import Lyrics
from earmark.index.servers.client import (
    MAX_COVER_RESPONSE_BYTES,
    MAX_ITEM_ID_LENGTH,
    PAGE_SIZE,
    ServerClient,
    ServerItem,
    build_lyrics,
    build_track,
    iter_pages,
)
from earmark.index.servers.transport import LoginError, NotFoundError, Request, Response, ServerError, Transport

API_VERSION = "1.13.0"  # the first with token authentication
SALT_BYTES = 8

_MISSING_PARAMETER_CODE = 10
_WRONG_CREDENTIALS_CODE = 40
_NOT_FOUND_CODE = 70
# Supysonic misses the password parameter. The others mean that the account or the server does not support tokens.
_TOKEN_UNSUPPORTED_CODES = (_MISSING_PARAMETER_CODE, 41, 42)
# What Navidrome and Supysonic list in place of a missing tag.
_PLACEHOLDER_TAGS = ("[Unknown Artist]", "[Unknown Album]", "[unknown]", "[non-album tracks]")
_DOCUMENT_SUBTYPES = ("json", "xml")

_Id = Annotated[str, Meta(max_length=MAX_ITEM_ID_LENGTH)] | int
_Text = str | int | float | None  # some servers encode a title such as "1999" as a number


class _Song(Struct, rename="camel"):
    id: _Id
    title: _Text = None
    artist: _Text = None
    album: _Text = None
    track: int | None = None
    disc_number: int | None = None
    duration: float | None = None
    size: int | None = None
    cover_art: _Id | None = None


class _SearchResult(Struct):
    song: list[_Song] | None = None


class _LyricsLine(Struct):
    value: str = ""
    start: float | None = None  # milliseconds


class _StructuredLyrics(Struct):
    synced: bool = False
    offset: float | None = None  # milliseconds; as in LRC, positive means earlier
    line: list[_LyricsLine] | None = None


class _LyricsList(Struct, rename="camel"):
    structured_lyrics: list[_StructuredLyrics] | None = None


class _Extension(Struct):
    name: str


class _ScanStatus(Struct):
    scanning: bool = False


class _Error(Struct):
    code: int = 0


class _Body(Struct, rename="camel"):
    status: str
    error: _Error = field(default_factory=_Error)
    open_subsonic: bool = False
    open_subsonic_extensions: list[_Extension] | None = None
    search_result3: _SearchResult | None = None
    lyrics_list: _LyricsList = field(default_factory=_LyricsList)
    scan_status: _ScanStatus = field(default_factory=_ScanStatus)


class _Envelope(Struct):
    body: _Body = field(name="subsonic-response")


class _ApiError(ServerError):
    """The server answered, with an error code of the API."""


class SubsonicClient(ServerClient):
    """Sends its parameters as POST forms, which keeps the credentials out of the access logs of servers and proxies."""

    kind = "subsonic"

    def __init__(self, transport: Transport, username: str, password: str, *, page_size: int = PAGE_SIZE) -> None:
        super().__init__(transport, page_size=page_size)
        self._username = username
        self._password = password.encode(errors="surrogateescape")
        self._uses_token = True
        self._has_lyrics_endpoint = False

    def log_in(self) -> None:
        body = self._transport.fetch_json(self._build_request("ping"), _Envelope).body
        if self._uses_token and body.error.code in _TOKEN_UNSUPPORTED_CODES:
            self._uses_token = False
            body = self._call_endpoint("ping")
        _raise_for_error(body)
        if body.open_subsonic:
            extensions = self._call_endpoint("getOpenSubsonicExtensions").open_subsonic_extensions or []
            self._has_lyrics_endpoint = any(extension.name == "songLyrics" for extension in extensions)

    def check_session(self) -> None:
        self._call_endpoint("ping")

    def is_scanning(self) -> bool:
        with suppress(_ApiError, NotFoundError):  # the endpoint is optional, and Supysonic's is for administrators
            return self._call_endpoint("getScanStatus").scan_status.scanning
        return False

    def iter_items(self) -> Iterator[ServerItem]:
        # An empty query matches every song. Some servers expect it as a pair of quotes, which others take literally.
        query = '""'
        with suppress(_ApiError):
            if self._search_songs("", 1, 0):
                query = ""
        return iter_pages(partial(self._search_songs, query, self._page_size))

    def open_audio(self, item: ServerItem, start_offset: int) -> Response:
        # `download` needs a permission of its own. Neither endpoint counts as a play.
        return self._open_binary(self._build_request("stream", id=item.item_id, format="raw"), start_offset)

    def fetch_cover(self, cover_id: str) -> bytes:
        request = self._build_request("getCoverArt", id=cover_id, size=THUMBNAIL_SIZE_PIXELS)
        with closing(self._open_binary(request)) as response:
            return response.read_body(MAX_COVER_RESPONSE_BYTES)

    def fetch_lyrics(self, item: ServerItem) -> Lyrics | None:
        # The older `getLyrics` may return another song's text, and makes some servers query a third party.
        if not self._has_lyrics_endpoint:
            return None
        versions = self._call_endpoint("getLyricsBySongId", id=item.item_id).lyrics_list.structured_lyrics or []
        lyrics = max(versions, key=lambda version: version.synced, default=_StructuredLyrics())
        offset_ms = lyrics.offset or 0
        return build_lyrics(
            (line.value, (line.start - offset_ms) / 1000 if lyrics.synced and line.start is not None else None)
            for line in lyrics.line or []
        )

    def _search_songs(self, query: str, song_count: int, offset: int) -> list[ServerItem]:
        body = self._call_endpoint(
            "search3", query=query, songCount=song_count, songOffset=offset, artistCount=0, albumCount=0
        )
        if body.search_result3 is None:
            raise ServerError("the response to search3 has no searchResult3")
        return [_convert_song(song) for song in body.search_result3.song or []]

    def _call_endpoint(self, endpoint: str, **parameters: str | int) -> _Body:
        body = self._transport.fetch_json(self._build_request(endpoint, **parameters), _Envelope).body
        _raise_for_error(body)
        return body

    def _open_binary(self, request: Request, start_offset: int = 0) -> Response:
        """Return a response with media. An error arrives as a document, with the HTTP status 200."""
        response = self._transport.send_request(request, start_offset)
        if response.headers.get_content_subtype() not in _DOCUMENT_SUBTYPES:
            return response
        with closing(response):
            _raise_for_error(response.read_json(_Envelope).body)
        raise NotFoundError("the server sent no media")

    def _build_request(self, endpoint: str, **parameters: str | int) -> Request:
        form = {"u": self._username, "v": API_VERSION, "c": "Earmark", "f": "json", **parameters}
        if self._uses_token:
            salt = secrets.token_hex(SALT_BYTES)
            form |= {"s": salt, "t": hashlib.md5(self._password + salt.encode()).hexdigest()}
        else:
            form["p"] = f"enc:{self._password.hex()}"
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return Request(f"rest/{endpoint}.view", headers, urlencode(form, errors="surrogateescape").encode())


def _raise_for_error(body: _Body) -> None:
    if body.status == "ok":
        return
    if body.error.code == _WRONG_CREDENTIALS_CODE:
        raise LoginError("the server refused subsonic_username or subsonic_password")
    if body.error.code == _NOT_FOUND_CODE:
        raise NotFoundError(f"the server cannot find it (Subsonic error {_NOT_FOUND_CODE})")
    raise _ApiError(f"the server answered with Subsonic error {body.error.code}")


def _convert_song(song: _Song) -> ServerItem:
    track = build_track(
        title=_convert_tag(song.title),
        artist=_convert_tag(song.artist),
        album=_convert_tag(song.album),
        disc=song.disc_number,
        number=song.track,
        duration_s=song.duration or 0.0,
    )
    return ServerItem(str(song.id), track, song.size or 0, str(song.cover_art) if song.cover_art else None)


def _convert_tag(value: _Text) -> str | None:
    return None if value is None or value in _PLACEHOLDER_TAGS else str(value)

"""The client of Jellyfin's API."""

import json
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.metadata import version
from typing import Annotated
from urllib.parse import quote, urlencode

from msgspec import Meta, Struct, field

from earmark.index.digest import compute_digest
from earmark.index.media.cover_art import THUMBNAIL_SIZE_PIXELS
from earmark.index.media.lyrics import Lyrics
from earmark.index.media.tags import ARTIST_SEPARATOR
from earmark.index.servers.client import (
    MAX_COVER_RESPONSE_BYTES,
    PAGE_SIZE,
    ServerClient,
    ServerItem,
    build_lyrics,
    build_track,
    iter_pages,
)
from earmark.index.servers.transport import LoginError, Request, Response, Transport

TICKS_PER_SECOND = 10_000_000

_Guid = Annotated[str, Meta(pattern=r"\A[0-9A-Fa-f-]{32,36}\Z")]  # and so safe in a path


class _MediaSource(Struct, rename="pascal"):
    size: int | None = None


class _Item(Struct, rename="pascal"):
    id: _Guid
    name: str | None = None
    artists: list[str] = field(default_factory=list)
    album_artist: str | None = None
    album: str | None = None
    album_id: _Guid | None = None
    album_primary_image_tag: str | None = None
    image_tags: dict[str, str] = field(default_factory=dict)
    index_number: int | None = None
    parent_index_number: int | None = None
    run_time_ticks: int | None = None
    media_sources: list[_MediaSource] = field(default_factory=list)
    etag: str = ""  # changes whenever the server saves the item


class _ItemPage(Struct, rename="pascal"):
    items: list[_Item]


class _LyricsLine(Struct, rename="pascal"):
    text: str = ""
    start: int | None = None  # ticks


class _LyricsDocument(Struct, rename="pascal"):
    lyrics: list[_LyricsLine]


class _User(Struct, rename="pascal"):
    id: _Guid


class _Session(Struct, rename="pascal"):
    access_token: str
    user: _User


class JellyfinClient(ServerClient):
    """Authenticates with `api_key` if there is one, and otherwise as a user.

    Args:
        session_name: Distinguishes this machine's concurrent clients, since a login ends its device's other sessions.
    """

    kind = "jellyfin"

    def __init__(
        self,
        transport: Transport,
        username: str,
        password: str,
        api_key: str | None = None,
        *,
        session_name: str = "",
        page_size: int = PAGE_SIZE,
    ) -> None:
        super().__init__(transport, page_size=page_size)
        self._login = {"Username": username, "Pw": password}
        self._has_api_key = bool(api_key)
        self._token = api_key
        self._user_parameters: dict[str, str] = {}
        host_name = socket.gethostname()
        self._device_fields = {
            "Client": "Earmark",
            "Device": host_name,
            "DeviceId": compute_digest(json.dumps([host_name, session_name]).encode()),
            "Version": version("earmark"),
        }

    def log_in(self) -> None:
        if self._has_api_key:
            self.check_session()
            return
        if self._token:
            with suppress(LoginError):
                self.check_session()
                return
        self._token = None
        headers = self._build_headers() | {"Content-Type": "application/json"}
        request = Request("Users/AuthenticateByName", headers, json.dumps(self._login).encode())
        session = self._transport.fetch_json(request, _Session)
        self._token = session.access_token
        self._user_parameters = {"userId": session.user.id}

    def check_session(self) -> None:
        self._fetch_page(0, limit=1)

    def iter_items(self) -> Iterator[ServerItem]:
        return iter_pages(lambda offset: self._fetch_page(offset, limit=self._page_size))

    def open_audio(self, item: ServerItem, start_offset: int) -> Response:
        request = self._build_request(f"Audio/{item.item_id}/stream", static="true")
        return self._transport.send_request(request, start_offset)

    def fetch_cover(self, cover_id: str) -> bytes:
        owner_id, _, tag = cover_id.partition(" ")
        size = THUMBNAIL_SIZE_PIXELS
        request = self._build_request(f"Items/{owner_id}/Images/Primary", tag=tag, maxWidth=size, maxHeight=size)
        with closing(self._transport.send_request(request)) as response:
            return response.read_body(MAX_COVER_RESPONSE_BYTES)

    def fetch_lyrics(self, item: ServerItem) -> Lyrics:
        document = self._transport.fetch_json(self._build_request(f"Audio/{item.item_id}/Lyrics"), _LyricsDocument)
        return build_lyrics(
            (line.text, None if line.start is None else line.start / TICKS_PER_SECOND) for line in document.lyrics
        )

    def _fetch_page(self, offset: int, *, limit: int) -> list[ServerItem]:
        request = self._build_request(
            "Items",
            recursive="true",
            includeItemTypes="Audio",
            fields="Etag,MediaSources",
            sortBy="DateCreated,SortName",  # new items then shift no earlier page
            enableUserData="false",
            enableTotalRecordCount="false",
            startIndex=offset,
            limit=limit,
            **self._user_parameters,
        )
        return [_convert_item(item) for item in self._transport.fetch_json(request, _ItemPage).items]

    def _build_request(self, path: str, **parameters: str | int) -> Request:
        return Request(f"{path}?{urlencode(parameters)}", self._build_headers())

    def _build_headers(self) -> dict[str, str]:
        """Return the `Authorization` header. The `X-Emby` headers work only if legacy authorization is enabled."""
        values = self._device_fields | ({"Token": self._token} if self._token else {})
        escaped_values = {name: quote(value, safe="", errors="replace") for name, value in values.items()}
        pairs = (f'{name}="{value}"' for name, value in escaped_values.items())
        return {"Authorization": f"MediaBrowser {', '.join(pairs)}"}


def _convert_item(item: _Item) -> ServerItem:
    track = build_track(
        title=item.name,
        artist=ARTIST_SEPARATOR.join(item.artists) or item.album_artist,
        album=item.album,
        disc=item.parent_index_number,
        number=item.index_number,
        duration_s=(item.run_time_ticks or 0) / TICKS_PER_SECOND,
    )
    cover_id = None
    if tag := item.image_tags.get("Primary"):
        cover_id = f"{item.id} {tag}"
    elif item.album_id and item.album_primary_image_tag:
        cover_id = f"{item.album_id} {item.album_primary_image_tag}"
    size_bytes = sum(source.size or 0 for source in item.media_sources)
    return ServerItem(item.id, track, size_bytes, cover_id, item.etag)

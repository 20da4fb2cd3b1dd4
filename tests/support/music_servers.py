"""A mock of a music server on loopback, with Jellyfin's API and with OpenSubsonic as Navidrome and Gonic serve it.

The routes, parameters, field names and error codes follow the source code of those three servers.
"""

import hashlib
import json
import re
import threading
import uuid
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlsplit

USERNAME = "anna"
PASSWORD = 'sécret "&=+ pässword'
API_KEY = "0123456789abcdef0123456789abcdef"
USER_ID = "f" * 32
BASE_PATH = "/music"
MAX_PAGE_SIZE = 2  # so that every listing has several pages
TICKS_PER_SECOND = 10_000_000


@dataclass
class Song:
    title: str
    audio: bytes
    duration_s: float = 6
    artist: str = "Artist"
    album: str = "Album"
    number: int | None = None
    cover: bytes | None = None
    lyrics: tuple[tuple[float | None, str], ...] = ()
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def cover_tag(self):
        return hashlib.md5(self.cover).hexdigest() if self.cover else None


@dataclass
class Reply:
    """`declared_bytes` overrides the Content-Length, which -1 omits."""

    body: bytes = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    declared_bytes: int | None = None


@dataclass
class ReceivedRequest:
    """`action` is "list", "stream", "cover", "lyrics", "login" or "other"."""

    target: str
    action: str
    parameters: dict[str, str]
    song: Song | None


@dataclass
class MockMusicServer:
    """`intercept` may return a `Reply` in place of the regular one."""

    url: str = ""
    songs: list[Song] = field(default_factory=list)
    requests: list[ReceivedRequest] = field(default_factory=list)
    intercept: Callable[[ReceivedRequest], Reply | None] = lambda request: None
    is_scanning: bool = False
    supports_ranges: bool = True
    match_all_query: str = ""
    tokens_by_device: dict[str, str] = field(default_factory=dict)

    def get_streamed_titles(self):
        return [request.song.title for request in self.requests if request.action == "stream" and request.song]

    def handle_request(self, target, headers, body):
        url = urlsplit(target)
        path = url.path.removeprefix(BASE_PATH)
        is_subsonic = path.startswith("/rest/")
        parameters = dict(parse_qsl(body.decode() if is_subsonic else url.query, keep_blank_values=True))
        song = next((song for song in self.songs if song.id in parameters.get("id", path)), None)
        action = next((action for action, pattern in _ROUTES.items() if re.fullmatch(pattern, path)), "other")
        request = ReceivedRequest(target, action, parameters, song)
        self.requests.append(request)
        if reply := self.intercept(request):
            return reply
        if is_subsonic:
            return self._serve_subsonic(request, path, headers)
        return self._serve_jellyfin(request, headers, body)

    def _serve_subsonic(self, request, path, headers):
        parameters, song = request.parameters, request.song
        expected_token = hashlib.md5((PASSWORD + parameters["s"]).encode()).hexdigest()
        if (parameters["u"], parameters["t"]) != (USERNAME, expected_token):
            return build_subsonic_reply(error={"code": 40, "message": "Wrong username or password"})
        if request.action == "list":
            songs = self._get_page(parameters["songOffset"], parameters["songCount"])
            entries = list(map(_describe_subsonic_song, songs)) if parameters["query"] == self.match_all_query else []
            return build_subsonic_reply(searchResult3={"song": entries} if entries else {})
        if request.action == "other":
            fields_by_path = {
                "/rest/ping.view": {},
                "/rest/getScanStatus.view": {"scanStatus": {"scanning": self.is_scanning}},
                "/rest/getOpenSubsonicExtensions.view": {
                    "openSubsonicExtensions": [{"name": "songLyrics", "versions": [1]}]
                },
            }
            return build_subsonic_reply(**fields_by_path[path])
        if song is None:
            return build_subsonic_reply(error={"code": 70, "message": "data not found"})
        if request.action == "lyrics":
            # The lines are listed 250 ms late, which the offset corrects.
            lines = [_omit_nulls(value=text, start=start_s and 1000 * start_s + 250) for start_s, text in song.lyrics]
            is_synced = any("start" in line for line in lines)
            versions = [{"lang": "xxx", "synced": is_synced, "offset": 250, "line": lines}]
            return build_subsonic_reply(lyricsList={"structuredLyrics": versions} if lines else {})
        if request.action == "cover":
            return Reply(song.cover)
        assert parameters["format"] == "raw"
        return self._serve_audio(song, headers)

    def _serve_jellyfin(self, request, headers, body):
        parameters, song = request.parameters, request.song
        scheme, _, pairs = headers.get("Authorization", "").partition(" ")
        fields = {name: unquote_plus(value) for name, value in re.findall(r'(\w+)="([^"]*)"', pairs)}
        if request.action == "login":
            if scheme != "MediaBrowser" or not all(map(fields.get, ("Client", "Device", "DeviceId", "Version"))):
                return Reply(status=400)
            if json.loads(body) != {"Username": USERNAME, "Pw": PASSWORD}:
                return Reply(status=401)
            token = self.tokens_by_device[fields["DeviceId"]] = uuid.uuid4().hex
            return _build_json_reply({"AccessToken": token, "User": {"Id": USER_ID}})
        if fields.get("Token") not in (API_KEY, *self.tokens_by_device.values()):
            return Reply(status=401)
        if request.action == "list":
            assert (parameters["recursive"], parameters["includeItemTypes"]) == ("true", "Audio")
            songs = self._get_page(parameters["startIndex"], parameters["limit"])
            return _build_json_reply({"Items": [_describe_jellyfin_item(song, parameters["fields"]) for song in songs]})
        if song is None or (request.action == "lyrics" and not song.lyrics):
            return Reply(status=404)
        if request.action == "lyrics":
            lines = [
                _omit_nulls(Text=text, Start=start_s and round(start_s * TICKS_PER_SECOND))
                for start_s, text in song.lyrics
            ]
            return _build_json_reply({"Metadata": {}, "Lyrics": lines})
        if request.action == "cover":
            return Reply(song.cover)
        assert parameters["static"] == "true"
        return self._serve_audio(song, headers)

    def _get_page(self, offset, limit):
        return self.songs[int(offset) :][: min(int(limit), MAX_PAGE_SIZE)]

    def _serve_audio(self, song, headers):
        if not (self.supports_ranges and "Range" in headers):
            return Reply(song.audio)
        start = int(headers["Range"].removeprefix("bytes=").removesuffix("-"))
        size = len(song.audio)
        return Reply(song.audio[start:], 206, {"Content-Range": f"bytes {start}-{size - 1}/{size}"})


_ROUTES = {
    "login": r"/Users/AuthenticateByName",
    "list": r"/Items|/rest/search3\.view",
    "stream": r"/Audio/\w+/stream|/rest/stream\.view",
    "cover": r"/Items/\w+/Images/Primary|/rest/getCoverArt\.view",
    "lyrics": r"/Audio/\w+/Lyrics|/rest/getLyricsBySongId\.view",
}


@contextmanager
def run_music_server(tls_context=None):
    """Yield a `MockMusicServer` that listens on a free port."""
    mock = MockMusicServer()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = mock.handle_request(self.path, self.headers, body)
            self.send_response(reply.status)
            if reply.declared_bytes != -1:
                self.send_header("Content-Length", str(reply.declared_bytes or len(reply.body)))
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.close_connection = True
            with suppress(OSError):  # the client need not read all of it
                self.end_headers()
                self.wfile.write(reply.body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        mock.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}{BASE_PATH}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()


def build_subsonic_reply(**fields):
    status = "failed" if "error" in fields else "ok"
    body = {"status": status, "version": "1.16.1", "openSubsonic": True, **fields}
    return _build_json_reply({"subsonic-response": body})


def _build_json_reply(document):
    return Reply(json.dumps(document).encode(), headers={"Content-Type": "application/json; charset=utf-8"})


def _omit_nulls(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def _describe_subsonic_song(song):
    return _omit_nulls(
        id=song.id,
        title=song.title,
        artist=song.artist,
        album=song.album,
        track=song.number,
        duration=int(song.duration_s),
        size=len(song.audio),
        coverArt=song.cover and f"mf-{song.id}_{song.cover_tag}",
    )


def _describe_jellyfin_item(song, fields):
    return _omit_nulls(
        Id=song.id,
        Name=song.title,
        Artists=[song.artist],
        Album=song.album,
        IndexNumber=song.number,
        RunTimeTicks=round(song.duration_s * TICKS_PER_SECOND),
        ImageTags=_omit_nulls(Primary=song.cover_tag),
        MediaSources=[{"Size": len(song.audio)}] if "MediaSources" in fields else None,
        Etag=hashlib.md5(repr(song).encode()).hexdigest() if "Etag" in fields else None,
    )

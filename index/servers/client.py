"""What the clients of all music servers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from earmark.index.formatting import normalize_text
from earmark.index.media.lyrics import Lyrics, format_synchronized_text, parse_lyrics
from earmark.index.servers.transport import Response, ServerError, Transport
from earmark.index.track import Track

PAGE_SIZE = 500  # tracks; the largest page that the Subsonic API allows for any list
MAX_TRACK_COUNT = 1_000_000
MAX_COVER_RESPONSE_BYTES = 16 << 20
MAX_ITEM_ID_LENGTH = 500  # characters

EMPTY_LISTING_MESSAGE = "the server lists no tracks; check its music directories and the account's access to them"


@dataclass(frozen=True, slots=True)
class ServerItem:
    """An entry of a server's listing.

    Attributes:
        track: The tags and the declared duration. It has no id and no path.
        size_bytes: Of the file; 0 if unknown, and negative if the server cannot find the file at present.
        cover_id: What `fetch_cover` takes, if there is a cover.
        revision: Changes with metadata that the listing does not show, if the server has such a value.
    """

    item_id: str
    track: Track
    size_bytes: int
    cover_id: str | None
    revision: str = ""


class ServerClient(ABC):
    """The client of one account on one server. Every method may raise `ServerError`."""

    kind: str  # the prefix of its settings

    def __init__(self, transport: Transport, *, page_size: int = PAGE_SIZE) -> None:
        self.url = transport.url
        self._transport = transport
        self._page_size = page_size

    @abstractmethod
    def log_in(self) -> None:
        """Establish the session, if there is no valid one. It must precede the other methods."""

    @abstractmethod
    def check_session(self) -> None:
        """Return if the server answers and accepts the session."""

    @abstractmethod
    def iter_items(self) -> Iterator[ServerItem]:
        """Yield every track. If the collection changes meanwhile, some may be repeated or omitted."""

    @abstractmethod
    def open_audio(self, item: ServerItem, start_offset: int) -> Response:
        """Request the original file from the byte `start_offset` on."""

    @abstractmethod
    def fetch_cover(self, cover_id: str) -> bytes:
        """Return the cover, which the server is asked to scale down."""

    @abstractmethod
    def fetch_lyrics(self, item: ServerItem) -> Lyrics | None:
        """Return the lyrics, which may have no lines, or None if the server has no endpoint for them."""

    def is_scanning(self) -> bool:
        """Return whether the server reports that it is scanning its files, so that its listing may be partial."""
        return False


def iter_pages(fetch_page: Callable[[int], list[ServerItem]]) -> Iterator[ServerItem]:
    """Yield the items of `fetch_page(offset)` up to the first empty page. A server may shorten any other page."""
    offset = 0
    previous_page = None
    while page := fetch_page(offset):
        if page == previous_page:
            raise ServerError(f"the server repeats a page of its listing at offset={offset}")
        offset += len(page)
        if offset > MAX_TRACK_COUNT:
            raise ServerError(f"the server lists more than the limit of {MAX_TRACK_COUNT} tracks")
        yield from page
        previous_page = page


def build_track(
    *, title: str | None, artist: str | None, album: str | None, disc: int | None, number: int | None, duration_s: float
) -> Track:
    """Return a track with the normalization and the limits that the tags of files have."""
    return Track(
        id="",
        path=None,
        title=normalize_text(title) or "Untitled",
        artist=normalize_text(artist),
        album=normalize_text(album),
        duration=duration_s,
        disc=disc or None,
        number=number or None,
    )


def build_lyrics(lines: Iterable[tuple[str, float | None]]) -> Lyrics:
    """Convert `(text, start_s)` pairs, with the limits that the lyrics of files have. Plain text has no times."""
    all_lines = [(text.strip(), start_s) for text, start_s in lines]
    timed_lines = [(text, max(0.0, start_s)) for text, start_s in all_lines if start_s is not None]
    return parse_lyrics(format_synchronized_text(timed_lines) or "\n".join(text for text, _ in all_lines))

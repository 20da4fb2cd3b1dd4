"""The metadata of a track. `storage.records` defines its stored form, and `json_schema` its published form."""

from dataclasses import dataclass
from typing import Literal

TrackKind = Literal["music", "sound"]


@dataclass(frozen=True)
class Track:
    """A recording in the library. The field names are public API.

    Attributes:
        id: Stays the same when the file is moved or retagged.
        path: The audio file, or None for an enrolled sound or a music server's track. Bytes that are not UTF-8 are
            surrogate escapes.
        duration: In seconds.
        number: The track number on its disc.
        cover: The attachment key that `Library.cover` reads.
        start: The offset into the file in seconds, which is not zero only if a cue sheet splits the file.
        lyrics: The attachment key that `Library.get_lyrics` reads.
    """

    id: str
    path: str | None
    title: str
    artist: str | None = None
    album: str | None = None
    duration: float = 0.0
    kind: TrackKind = "music"
    disc: int | None = None
    number: int | None = None
    cover: str | None = None
    start: float = 0.0
    lyrics: str | None = None

    @property
    def attachment_keys(self) -> set[str]:
        """The keys of the cover and the lyrics, where the track has them."""
        return {key for key in (self.cover, self.lyrics) if key}

    def __str__(self) -> str:
        return f"{self.artist} - {self.title}" if self.artist else self.title

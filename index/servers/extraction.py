"""Extraction of the fingerprint, the cover and the lyrics of one item of a server, in a worker process."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import BinaryIO, NamedTuple, cast

from earmark.dsp.fingerprint.peaks import count_peaks
from earmark.index.errors import UnreadableError
from earmark.index.ingest.extraction import NO_PEAKS_MESSAGE, AudioFingerprinter, describe_damage, is_truncated
from earmark.index.ingest.worker_pool import Heartbeat
from earmark.index.media.cover_art import get_cover_media_type, limit_cover_size
from earmark.index.media.decoder import AudioDecoder, open_audio
from earmark.index.media.lyrics import Lyrics, select_lyrics
from earmark.index.media.tags import read_lyrics_texts
from earmark.index.servers.client import ServerClient, ServerItem
from earmark.index.servers.remote_file import RemoteFile
from earmark.index.servers.transport import NotFoundError, ServerError
from earmark.index.storage.records import encode_lyrics


class ItemTask(NamedTuple):
    """An item to read.

    Attributes:
        track_key: Of the track that already has its fingerprint. If it is None, the audio is streamed.
    """

    item: ServerItem
    track_key: int | None


@dataclass
class ItemContent:
    """What was read for an item.

    Attributes:
        peaks: The packed fingerprint, or empty if the audio was not streamed.
        cover: The image; empty if there is none, and None if that is unknown.
        lyrics_record: Likewise.
        is_complete: False if a request for the cover or the lyrics failed, and should be repeated.
    """

    peaks: bytes = b""
    duration_s: float = 0.0
    cover: bytes | None = None
    lyrics_record: bytes | None = None
    is_complete: bool = True
    warnings: list[str] = field(default_factory=list)


class ItemExtractor:
    """Reads the items of a server that `client` is logged in to."""

    def __init__(self, client: ServerClient, max_duration_s: float) -> None:
        self._client = client
        self._fingerprinter = AudioFingerprinter(max_duration_s)
        self._get_cover = lru_cache(maxsize=2)(self._fetch_cover)  # consecutive tracks usually share a cover

    def extract_content(self, task: ItemTask, heartbeat: Heartbeat) -> ItemContent:
        """Return the content of `task.item`.

        Raises:
            ServerError: Streaming the audio fails.
            UnreadableError: The audio yields no fingerprint.
        """
        item = task.item
        content = ItemContent()
        with _warn_on_error(content, "lyrics"):
            if (lyrics := self._fetch_lyrics(item)) is not None:
                content.lyrics_record = encode_lyrics(lyrics) or b""
        heartbeat()
        with _warn_on_error(content, "cover"):
            content.cover = self._get_cover(item.cover_id) if item.cover_id else b""
        heartbeat()
        if task.track_key is None:
            try:
                self._stream_audio(item, content, heartbeat)
            except (ServerError, UnreadableError):
                raise
            except Exception as error:  # decoders raise arbitrary exceptions for a corrupt file
                raise UnreadableError(f"decoding it failed with {type(error).__name__}") from None
        return content

    def _stream_audio(self, item: ServerItem, content: ItemContent, heartbeat: Heartbeat) -> None:
        declared_duration_s = item.track.duration
        self._fingerprinter.check_duration(declared_duration_s)
        with RemoteFile(partial(self._client.open_audio, item), heartbeat) as file:
            open_decoder = partial(_open_decoder, file)
            peaks_by_index, decoder = self._fingerprinter.fingerprint_tracks(open_decoder, [0.0], heartbeat)
        if not peaks_by_index or not count_peaks(peaks_by_index[0]):
            raise UnreadableError(NO_PEAKS_MESSAGE)
        content.peaks = peaks_by_index[0].tobytes()
        content.duration_s = round(decoder.decoded_duration_s, 3)
        if decoder.is_corrupt or is_truncated(declared_duration_s, content.duration_s):
            content.warnings.append(describe_damage(content.duration_s))
        if content.lyrics_record is None:
            embedded_record = encode_lyrics(select_lyrics(read_lyrics_texts(io.BytesIO(file.head))))
            content.lyrics_record = embedded_record or (b"" if content.is_complete else None)

    def _fetch_lyrics(self, item: ServerItem) -> Lyrics | None:
        with suppress(NotFoundError):
            return self._client.fetch_lyrics(item)
        return Lyrics()

    def _fetch_cover(self, cover_id: str) -> bytes:
        with suppress(NotFoundError):
            image_data = self._client.fetch_cover(cover_id)
            if get_cover_media_type(image_data):
                return limit_cover_size(image_data) or b""
        return b""


@contextmanager
def _open_decoder(file: RemoteFile) -> Iterator[AudioDecoder]:
    file.seek(0)
    with open_audio(cast(BinaryIO, file)) as decoder:
        yield decoder


@contextmanager
def _warn_on_error(content: ItemContent, attachment_name: str) -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        content.is_complete = False
        content.warnings.append(f"its {attachment_name} could not be fetched: {error}")

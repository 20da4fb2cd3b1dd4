"""Synchronization of a library with a music server.

A server's track has no path. Its `ServerOrigin` is committed with its fingerprint, so an interrupted run resumes with
the items that have none.
"""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace

from earmark.dsp.fingerprint.peaks import decode_peaks
from earmark.index.digest import compute_digest
from earmark.index.errors import UnreadableError
from earmark.index.exclusion import ExclusionFilter
from earmark.index.ingest.add import DEFAULT_OPTIONS, IngestOptions, ProgressCallback, batch_by_time, create_worker_pool
from earmark.index.ingest.change_detection import MIN_PEAK_OVERLAP
from earmark.index.ingest.file_identity import compute_peak_overlap
from earmark.index.ingest.outcome import Outcome, OutcomeResult
from earmark.index.ingest.partitioning import assign_part
from earmark.index.ingest.remove import remove_tracks
from earmark.index.ingest.worker_pool import WorkerError
from earmark.index.library import Library
from earmark.index.servers.change_detection import ItemMatcher, compute_item_version
from earmark.index.servers.client import EMPTY_LISTING_MESSAGE, ServerClient, ServerItem
from earmark.index.servers.extraction import ItemContent, ItemExtractor, ItemTask
from earmark.index.servers.transport import ServerError
from earmark.index.storage.records import ServerOrigin, compute_track_id, encode_server_origin
from earmark.index.storage.schema import AnnotationKind
from earmark.index.storage.write_transaction import WriteTransaction
from earmark.index.track import Track

_FinishedTask = tuple[ItemTask, Future[ItemContent]]


def synchronize_server(
    library: Library,
    client: ServerClient,
    *,
    prune: bool = False,
    progress: ProgressCallback | None = None,
    part: tuple[int, int] | None = None,
    options: IngestOptions = DEFAULT_OPTIONS,
) -> list[Outcome]:
    """Fingerprint the new and changed tracks of a server. The arguments and the result are those of `add`.

    A server that is unavailable, lists nothing or fails meanwhile yields a "failed" outcome for its URL, and none of
    its tracks is pruned.

    Raises:
        LibraryError: The library cannot be changed.
    """
    outcomes = []
    with library.acquire_writer_lock():
        update = _ServerUpdate(library, client, part, options)
        # Closing the generator kills the workers, also if `progress` raises.
        with closing(update.apply_changes(prune=prune)) as committed_outcomes:
            for outcome in committed_outcomes:
                outcomes.append(outcome)
                if progress:
                    progress(outcome, len(update.tasks))
    return outcomes + update.unchanged_outcomes


class _ServerUpdate:
    """One run of `synchronize_server`, under the writer lock."""

    def __init__(
        self, library: Library, client: ServerClient, part: tuple[int, int] | None, options: IngestOptions
    ) -> None:
        self._library = library
        self._client = client
        self._part = part
        self._options = options
        self._tracks = library.tracks()
        self._track_ids = {track.id for track in self._tracks.values()}
        self._origins = {
            key: origin for key, origin in library.get_server_origins().items() if origin.kind == client.kind
        }
        self._matcher = ItemMatcher(client.url, self._tracks, self._origins)
        self._items: dict[str, ServerItem] = {}  # the listing, by item id
        self._current_item_ids: set[str] = set()  # of the items whose audio has a track
        self._deselected_keys: set[int] = set()  # of the tracks that are excluded, or are left to another part
        self._error: ServerError | None = None  # why the run ended early

        self.tasks: list[ItemTask] = []
        self.unchanged_outcomes: list[Outcome] = []

    def apply_changes(self, *, prune: bool) -> Generator[Outcome, None, None]:
        """Update the library, yielding each outcome after it is committed."""
        obsolete_keys: set[int] = set()
        try:
            self._client.log_in()
            self._items = self._fetch_listing()
            self._plan_tasks()
            if self.tasks:
                extractor = ItemExtractor(self._client, self._options.max_duration_s)
                with create_worker_pool(extractor.extract_content, self._options) as pool:
                    for batch in batch_by_time(self._stop_if_server_fails(pool.run_tasks(self.tasks))):
                        yield from self._commit_batch(batch)
            obsolete_keys = self._find_replaced_tracks()
            if prune and not self._error:
                obsolete_keys |= self._deselected_keys | self._find_deleted_tracks()
        except ServerError as error:
            self._error = error
        yield from remove_tracks(self._library, {key: self._tracks[key] for key in sorted(obsolete_keys)})
        if self._error:
            yield Outcome(self._client.url, "failed", problem=str(self._error))

    def _fetch_listing(self) -> dict[str, ServerItem]:
        items = {item.item_id: item for item in self._client.iter_items()}
        if not items:
            raise ServerError(EMPTY_LISTING_MESSAGE)
        return items

    def _plan_tasks(self) -> None:
        # Every item takes its own track first, so that a new copy of a file cannot.
        own_keys = {item_id: self._matcher.match_same_item(item) for item_id, item in self._items.items()}
        exclusion = ExclusionFilter(self._options.exclude_patterns)
        for item in self._items.values():
            track_key = own_keys[item.item_id]
            is_excluded = exclusion.matches_relative_path(_format_tag_path(item.track))
            if is_excluded or not self._is_in_part(item):
                if is_excluded or self._options.prune_other_parts:
                    track_key = track_key or self._matcher.match_first(self._matcher.get_unmatched_keys(item))
                    self._deselected_keys |= {track_key} if track_key else set()
            elif track_key and (item.size_bytes < 0 or self._origins[track_key].version == compute_item_version(item)):
                self._current_item_ids.add(item.item_id)
                self.unchanged_outcomes.append(Outcome(self._describe_item(item), "unchanged", self._tracks[track_key]))
            else:
                self.tasks.append(ItemTask(item, track_key or self._matcher.match_moved_item(item)))

    def _is_in_part(self, item: ServerItem) -> bool:
        if self._part is None:
            return True
        part_number, part_count = self._part
        return assign_part(compute_digest(item.item_id.encode()), part_count) == part_number

    def _stop_if_server_fails(self, finished_tasks: Iterable[_FinishedTask]) -> Iterator[_FinishedTask]:
        """Pass on the tasks until one has failed because of the whole server, which spares a timeout per item."""
        for task, future in finished_tasks:
            error = future.exception()
            if isinstance(error, ServerError) or (error is None and not future.result().is_complete):
                try:
                    self._client.check_session()
                except ServerError as session_error:
                    self._error = session_error
                    return
            yield task, future

    def _commit_batch(self, batch: list[_FinishedTask]) -> list[Outcome]:
        outcomes = []
        matched_tasks = [(task, future, self._match_track(task, future)) for task, future in batch]
        with self._library.begin_write() as transaction:
            for task, future, track_key in matched_tasks:
                name = self._describe_item(task.item)
                try:
                    content = future.result()
                except WorkerError as error:
                    outcomes.append(Outcome(name, "failed", problem=f"its decoder {error}"))
                except (ServerError, UnreadableError) as error:
                    outcomes.append(Outcome(name, "failed", problem=str(error)))
                else:
                    outcomes.append(self._store_track(transaction, task.item, content, track_key))
            transaction.update_segments(full_segments_only=True)
        return outcomes

    def _match_track(self, task: ItemTask, future: Future[ItemContent]) -> int | None:
        """Return the key of the stored track that has the item's audio, if there is one."""
        if task.track_key or future.exception():
            return task.track_key
        peaks = future.result().peaks
        return self._matcher.match_audio(task.item, compute_digest(peaks)) or self._matcher.match_first(
            key for key in self._matcher.get_unmatched_keys(task.item) if self._has_similar_peaks(key, peaks)
        )

    def _has_similar_peaks(self, track_key: int, peaks: bytes) -> bool:
        fingerprint = decode_peaks(peaks)
        with self._library.open_snapshot() as snapshot:
            stored = snapshot.get_peaks(track_key)
            return len(stored) == len(fingerprint) and compute_peak_overlap(fingerprint, stored) >= MIN_PEAK_OVERLAP

    def _store_track(
        self, transaction: WriteTransaction, item: ServerItem, content: ItemContent, track_key: int | None
    ) -> Outcome:
        result: OutcomeResult
        audio_hash = compute_digest(content.peaks)
        if track_key is None:
            track_key = transaction.add_peaks(content.peaks)
            previous = replace(item.track, id=self._create_track_id(item, audio_hash, track_key))
            result = "added"
        else:
            previous = self._tracks[track_key]
            origin = self._origins[track_key]
            if not content.peaks:
                audio_hash = origin.audio_hash
            elif audio_hash != origin.audio_hash:
                transaction.replace_peaks(track_key, content.peaks)
            result = "updated" if (origin.url, origin.item_id) == (self._client.url, item.item_id) else "moved"

        track = replace(
            item.track,
            id=previous.id,
            duration=content.duration_s or previous.duration,
            cover=_select_attachment_key(content.cover, previous.cover),
            lyrics=_select_attachment_key(content.lyrics_record, previous.lyrics),
        )
        origin = ServerOrigin(
            kind=self._client.kind,
            url=self._client.url,
            item_id=item.item_id,
            size_bytes=item.size_bytes,
            duration_s=item.track.duration,
            version=compute_item_version(item) if content.is_complete else "",
            audio_hash=audio_hash,
        )
        transaction.put_metadata(track_key, track, attachments=filter(None, (content.cover, content.lyrics_record)))
        transaction.put_annotation(AnnotationKind.SERVER_ORIGIN, track_key, encode_server_origin(origin))
        self._current_item_ids.add(item.item_id)
        return Outcome(self._describe_item(item), result, track, "; ".join(content.warnings) or None)

    def _create_track_id(self, item: ServerItem, audio_hash: str, track_key: int) -> str:
        """Derive the id from the item, so that a removed track regains it, unless a moved track has kept it."""
        track_id = compute_digest(f"{self._client.kind} {item.item_id} {audio_hash}".encode())
        return compute_track_id(track_key, audio_hash) if track_id in self._track_ids else track_id

    def _find_replaced_tracks(self) -> set[int]:
        """Return the keys of the tracks whose item has other audio now."""
        unmatched_item_ids = self._matcher.get_unmatched_item_ids()
        return {key for key, item_id in unmatched_item_ids.items() if item_id in self._current_item_ids}

    def _find_deleted_tracks(self) -> set[int]:
        """Return the keys of the tracks whose item is in neither of two equal listings of an idle server.

        One listing is no evidence: a deletion shifts the later pages past an item, and Navidrome answers a failed
        database query with an empty page.
        """
        unmatched_item_ids = self._matcher.get_unmatched_item_ids()
        missing_keys = {key for key, item_id in unmatched_item_ids.items() if item_id not in self._items}
        if not missing_keys:
            return set()
        if self._client.is_scanning() or self._fetch_listing().keys() != self._items.keys():
            raise ServerError(f"the server's collection is changing, so {len(missing_keys)} unlisted tracks are kept")
        return missing_keys

    def _describe_item(self, item: ServerItem) -> str:
        return f"{self._client.url}: {_format_tag_path(item.track)} ({item.item_id})"


def _format_tag_path(track: Track) -> str:
    """Return `artist/album/title`, which exclusion patterns match. Servers list no paths, or invented ones."""
    return "/".join(filter(None, (track.artist, track.album, track.title)))


def _select_attachment_key(content: bytes | None, previous_key: str | None) -> str | None:
    if content is None:
        return previous_key
    return compute_digest(content) if content else None

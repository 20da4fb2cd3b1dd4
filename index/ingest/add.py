"""Synchronization of a library with files and directories."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import TypeVar

import numpy as np

from earmark.dsp.constants import MAX_TRACK_DURATION_S
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.index.digest import compute_digest
from earmark.index.errors import UnreadableError, describe_unavailable_tracks
from earmark.index.ingest.change_detection import ChangeDetector
from earmark.index.ingest.deletion_evidence import KnownFile, audit_files
from earmark.index.ingest.extraction import DecoderFactory, ExtractionResult, ExtractionTask, TrackExtractor
from earmark.index.ingest.former_ids import TombstoneIndex
from earmark.index.ingest.outcome import Outcome, OutcomeResult
from earmark.index.ingest.reader_upgrade import READER_VERSION, StoredTrack
from earmark.index.ingest.remove import remove_tracks
from earmark.index.ingest.scanner import DirectoryScan, scan_paths
from earmark.index.ingest.worker_pool import HEARTBEAT_TIMEOUT_S, Heartbeat, WorkerError, WorkerPool
from earmark.index.library import Library
from earmark.index.media.decoder import open_audio
from earmark.index.media.sidecar_files import SidecarFinder
from earmark.index.paths import StrPath
from earmark.index.storage.records import compute_track_id, decode_ancestry, decode_tombstone, encode_ancestry
from earmark.index.storage.schema import AnnotationKind
from earmark.index.storage.write_transaction import WriteTransaction
from earmark.index.track import Track

MAX_COMMIT_INTERVAL_S = 5.0  # bounds the work that a power failure loses, yet spares an SD card frequent writes

ProgressCallback = Callable[[Outcome, int], None]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class IngestOptions:
    """The limits and collaborators of `add`.

    Attributes:
        worker_count: The number of decoding processes, or None for one per usable core.
        heartbeat_timeout_s: A file fails if decoding it makes no progress for this long.
        max_duration_s: A longer file fails.
        prune_other_parts: Whether `prune` also removes the tracks that another part owns, although their files exist.
        exclude_patterns: What `ExclusionFilter` matches is not added, and `prune` removes its tracks.
    """

    worker_count: int | None = None
    heartbeat_timeout_s: float = HEARTBEAT_TIMEOUT_S
    max_duration_s: float = MAX_TRACK_DURATION_S
    open_decoder: DecoderFactory = open_audio
    prune_other_parts: bool = False
    exclude_patterns: tuple[str, ...] = ()


DEFAULT_OPTIONS = IngestOptions()


def add(
    library: Library,
    *paths: StrPath,
    prune: bool = False,
    progress: ProgressCallback | None = None,
    part: tuple[int, int] | None = None,
    options: IngestOptions = DEFAULT_OPTIONS,
) -> list[Outcome]:
    """Fingerprint the new and changed audio files at and below `paths`, on all cores.

    Args:
        prune: Also remove the tracks whose files were deleted from those directories; see `deletion_evidence`.
        progress: Called with each outcome once it is committed, and with the total number of files to read. It is not
            called for unchanged files.
        part: `(K, N)` adds only the files that the Kth of N parts owns.

    Returns:
        An outcome for each track and for each failed file or directory, with the unchanged tracks last.

    Raises:
        LibraryError: The library cannot be changed.
    """
    scan = scan_paths(paths, part, options.exclude_patterns)
    outcomes = []
    with library.acquire_writer_lock():
        update = _LibraryUpdate(library, scan, options)
        # Closing the generator kills the workers, also if `progress` raises.
        with closing(update.apply_changes(prune=prune)) as committed_outcomes:
            for outcome in committed_outcomes:
                outcomes.append(outcome)
                if progress:
                    progress(outcome, len(update.changed_paths))
    return outcomes + update.unchanged_outcomes


def add_enrolled_track(
    library: Library,
    track: Track,
    peaks: bytes,
    encoded_template: bytes | None = None,
    *,
    replaced_keys: Iterable[int] = (),
) -> Track:
    """Store a track that has no file, and return it with its id. The same transaction removes `replaced_keys`."""
    with library.begin_write() as transaction:
        for replaced_key in replaced_keys:
            transaction.remove_track(replaced_key)
        stored_track = put_enrolled_track(transaction, track, peaks, encoded_template=encoded_template)
        transaction.update_segments()
    return stored_track


def put_enrolled_track(
    transaction: WriteTransaction,
    track: Track,
    peaks: bytes,
    *,
    encoded_template: bytes | None = None,
    cover: bytes | None = None,
) -> Track:
    """Write a track that has no file, and return it with its id and cover. `update_segments` must follow."""
    track_key = transaction.add_peaks(peaks)
    transaction.put_annotation(AnnotationKind.SOUND_TEMPLATE, track_key, encoded_template)
    track_id = compute_track_id(track_key, compute_digest(peaks))
    stored_track = replace(track, id=track_id, cover=compute_digest(cover) if cover else None)
    transaction.put_metadata(track_key, stored_track, attachments=[cover] if cover else [])
    return stored_track


def create_worker_pool(
    function: Callable[[_Item, Heartbeat], _Result], options: IngestOptions
) -> WorkerPool[_Item, _Result]:
    """Return a pool for a `function` that fingerprints audio."""
    extract_peaks([np.zeros(1, np.float32)])  # loads the kernels once, for all workers to inherit
    worker_count = options.worker_count or len(os.sched_getaffinity(0))
    return WorkerPool(function, worker_count, heartbeat_timeout_s=options.heartbeat_timeout_s)


def batch_by_time(items: Iterable[_Item], get_time_s: Callable[[], float] = time.monotonic) -> Iterator[list[_Item]]:
    """Group `items` by arrival time, doubling the interval up to `MAX_COMMIT_INTERVAL_S`.

    The first batches are short, so that a running daemon can soon recognize the first tracks.
    """
    start_time_s = get_time_s()
    deadline_s = start_time_s
    batch = []
    for item in items:
        batch.append(item)
        now_s = get_time_s()
        if now_s >= deadline_s:
            yield batch
            batch = []
            deadline_s = now_s + min(now_s - start_time_s, MAX_COMMIT_INTERVAL_S)
    if batch:
        yield batch


class _LibraryUpdate:
    """One run of `add`, under the writer lock."""

    def __init__(self, library: Library, scan: DirectoryScan, options: IngestOptions) -> None:
        sidecar_finder = SidecarFinder()
        self._library = library
        self._scan = scan
        self._options = options
        self._detector = ChangeDetector(library, sidecar_finder)
        self._extractor = TrackExtractor(sidecar_finder, options.open_decoder, options.max_duration_s)
        self._former_ancestries = library.get_annotations(AnnotationKind.ANCESTRY)
        self._stored_paths: dict[int, str] = {}  # of the tracks that this run has written, by track key
        self._reader_versions = library.get_annotations(AnnotationKind.READER_VERSION)
        self._outdated_keys: dict[str, list[int]] = {}  # by path: unmodified files that an earlier reader has read
        self._superseded_keys: set[int] = set()  # of such files' tracks that the current reader does not yield
        self._retired_keys: set[int] = set()  # of the tracks that have moved to a new key

        self.unchanged_outcomes: list[Outcome] = []
        self.changed_paths: list[str] = []
        for path in scan.files:
            track_keys = self._detector.find_unchanged_keys(path)
            if track_keys and not self._is_outdated(track_keys):
                self.unchanged_outcomes += [
                    Outcome(path, "unchanged", self._detector.tracks[key]) for key in track_keys
                ]
            else:
                self._outdated_keys[path] = track_keys
                self.changed_paths.append(path)
        # Known paths go first, so that a retagged file matches its track before a new copy of it can.
        self.changed_paths.sort(key=lambda path: not self._detector.is_known_path(path))

    def apply_changes(self, *, prune: bool) -> Generator[Outcome, None, None]:
        """Update the library, yielding each outcome after it is committed."""
        for directory, cause in self._scan.failures.items():
            yield Outcome(directory, "failed", problem=cause)

        read_paths: set[str] = set()
        if self.changed_paths:
            with create_worker_pool(self._extractor.extract_tracks, self._options) as pool:
                for batch in batch_by_time(pool.run_tasks(map(self._create_task, self.changed_paths))):
                    outcomes = self._commit_batch(batch)
                    read_paths |= {outcome.file for outcome in outcomes if outcome.result != "failed"}
                    self.unchanged_outcomes += [outcome for outcome in outcomes if outcome.result == "unchanged"]
                    yield from (outcome for outcome in outcomes if outcome.result != "unchanged")

        tracks = self._detector.tracks
        obsolete_keys = self._find_replaced_tracks(read_paths) | (self._superseded_keys - self._retired_keys)
        if prune:
            obsolete_keys |= self._find_excluded_tracks()
        deleted_keys = self._audit_files(obsolete_keys | self._retired_keys, prune=prune)
        if prune:
            obsolete_keys |= deleted_keys
        if prune and self._options.prune_other_parts:
            obsolete_keys |= {key for key, track in tracks.items() if track.path in self._scan.other_part_files}
            obsolete_keys &= self._detector.identities.keys()  # a cached track has the path of its shard
        yield from remove_tracks(self._library, {key: tracks[key] for key in sorted(obsolete_keys)})

    @cached_property
    def _tombstones(self) -> TombstoneIndex:
        records = self._library.get_annotations(AnnotationKind.TOMBSTONE)
        return TombstoneIndex({track_key: decode_tombstone(record) for track_key, record in records.items()})

    def _is_outdated(self, track_keys: list[int]) -> bool:
        return any(self._reader_versions.get(track_key) != READER_VERSION for track_key in track_keys)

    def _create_task(self, path: str) -> ExtractionTask:
        track_keys = self._outdated_keys.get(path, [])
        if moved_key := self._detector.match_moved_file(path):
            track_keys = [moved_key]
        stored_tracks = [
            StoredTrack(key, self._detector.tracks[key], self._detector.identities[key].audio_hash)
            for key in track_keys
        ]
        stored_tracks.sort(key=lambda stored: stored.track.start)
        return ExtractionTask(path, tuple(stored_tracks), self._is_outdated(track_keys))

    def _commit_batch(self, batch: list[tuple[ExtractionTask, Future[list[ExtractionResult]]]]) -> list[Outcome]:
        outcomes = []
        with self._library.begin_write() as transaction:
            for task, future in batch:
                try:
                    results = future.result()
                except WorkerError as error:
                    outcomes.append(Outcome(task.path, "failed", problem=f"its decoder {error}"))
                except UnreadableError as error:
                    outcomes.append(Outcome(task.path, "failed", problem=str(error)))
                else:
                    outcomes += [self._store_track(transaction, task, result) for result in results]
                    former_keys = (stored.track_key for stored in task.stored_tracks)
                    self._superseded_keys.update(key for key in former_keys if key not in self._stored_paths)
            transaction.update_segments(full_segments_only=True)
        return outcomes

    def _store_track(self, transaction: WriteTransaction, task: ExtractionTask, extracted: ExtractionResult) -> Outcome:
        audio_hash = extracted.identity.audio_hash
        track_key: int | None
        if extracted.stored_track:
            track_key = extracted.stored_track.track_key
        else:
            track_key = self._detector.match_audio(task.path, audio_hash, extracted.peaks)

        result: OutcomeResult
        if track_key is None:
            track_key = transaction.add_peaks(extracted.peaks)
            track_id = compute_track_id(track_key, audio_hash)
            if former_track := self._tombstones.pop_match(extracted.track, extracted.identity):
                former_key, track_id = former_track
                transaction.put_annotation(AnnotationKind.TOMBSTONE, former_key, None)
            result = "added"
        else:
            previous_track = self._detector.tracks[track_key]
            if audio_hash != self._detector.identities[track_key].audio_hash:
                if extracted.stored_track:
                    track_key = self._store_corrected_peaks(transaction, track_key, extracted.peaks)
                else:
                    transaction.replace_peaks(track_key, extracted.peaks)
            track_id = previous_track.id
            result = "updated" if previous_track.path == task.path else "moved"

        track = replace(extracted.track, id=track_id)
        transaction.put_metadata(track_key, track, identity=extracted.identity, attachments=extracted.attachments)
        transaction.put_annotation(AnnotationKind.READER_VERSION, track_key, READER_VERSION)
        self._stored_paths[track_key] = task.path
        if extracted.stored_track == StoredTrack(track_key, track, audio_hash):
            return Outcome(task.path, "unchanged", track)
        return Outcome(task.path, result, track, extracted.warning)

    def _store_corrected_peaks(self, transaction: WriteTransaction, track_key: int, peaks: bytes) -> int:
        """Return a new track key, since a segment fixes the length and the hashes of the fingerprint under a key."""
        transaction.remove_track(track_key)
        transaction.put_annotation(AnnotationKind.TOMBSTONE, track_key, None)  # its id stays in use
        self._retired_keys.add(track_key)
        return transaction.add_peaks(peaks)

    def _find_replaced_tracks(self, read_paths: set[str]) -> set[int]:
        """Return the keys of the tracks whose file was read successfully, and holds other audio now."""
        if not read_paths:
            return set()
        return {key for key, path in self._detector.get_unmatched_paths().items() if path in read_paths}

    def _find_excluded_tracks(self) -> set[int]:
        """Return the keys of the tracks at or below an excluded path, unless the scan reached them by another."""
        excluded_paths = self._scan.excluded_paths
        if not excluded_paths:
            return set()
        included_paths = {*self._scan.files, *self._scan.other_part_files}
        paths = {key: self._detector.tracks[key].path or "" for key in self._detector.identities}
        return {
            key
            for key, path in paths.items()
            if key not in self._stored_paths
            and path not in included_paths
            and not excluded_paths.isdisjoint([path, *map(str, PurePath(path).parents)])
        }

    def _audit_files(self, replaced_keys: set[int], *, prune: bool) -> set[int]:
        """Record where the files are and, with `prune`, which are unavailable. Return the keys of the deleted ones."""
        ancestries = self._library.get_annotations(AnnotationKind.ANCESTRY)
        directories = self._library.get_annotations(AnnotationKind.UNAVAILABLE_DIRECTORY)
        known_files = {}
        for track_key, identity in self._detector.identities.items():
            if track_key not in replaced_keys:
                ancestry = decode_ancestry(self._former_ancestries.get(track_key, b""))
                path = self._detector.tracks[track_key].path or ""
                known_files[track_key] = KnownFile(path, identity.filesystem_id, ancestry)
        paths = {key: known_file.path for key, known_file in known_files.items()} | self._stored_paths
        audit = audit_files(self._scan, known_files, paths)

        changes: list[tuple[AnnotationKind, int, bytes | None]] = []
        for track_key, ancestry in audit.ancestries.items():
            if (encoded := encode_ancestry(ancestry)) != ancestries.get(track_key):
                changes.append((AnnotationKind.ANCESTRY, track_key, encoded))
            if track_key in directories and track_key not in audit.unavailable_directories:
                changes.append((AnnotationKind.UNAVAILABLE_DIRECTORY, track_key, None))
        if prune:
            for track_key, directory in audit.unavailable_directories.items():
                if (encoded := os.fsencode(directory)) != directories.get(track_key):
                    changes.append((AnnotationKind.UNAVAILABLE_DIRECTORY, track_key, encoded))
            if message := describe_unavailable_tracks(Counter(audit.unavailable_directories.values())):
                logger.warning("%s", message)
        if changes:
            with self._library.begin_write() as transaction:
                for change in changes:
                    transaction.put_annotation(*change)
        return audit.deleted_keys

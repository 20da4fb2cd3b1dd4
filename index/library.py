"""A library on disk: one directory that holds one LMDB file."""

from __future__ import annotations

import fcntl
import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

import lmdb
import lmdb.verify

from earmark.index.errors import CorruptLibraryError, LibraryError, explain_write_error
from earmark.index.media.lyrics import Lyrics
from earmark.index.paths import StrPath
from earmark.index.storage.records import (
    FileIdentity,
    ServerOrigin,
    decode_file_identity,
    decode_lyrics,
    decode_server_origin,
    decode_track,
)
from earmark.index.storage.schema import (
    FORMAT_VERSION_KEY,
    UNHASHED_FLAG_KEY,
    AnnotationKind,
    Databases,
    decode_key,
    encode_key,
    iter_annotations,
    open_databases,
    read_format_version,
)
from earmark.index.track import Track

if TYPE_CHECKING:
    from earmark.index.storage.snapshot import Snapshot
    from earmark.index.storage.write_transaction import WriteTransaction

FORMAT_VERSION = 1  # increment it whenever stored peaks, hashes or records change their meaning

DATA_FILE_NAME = "data.mdb"
LMDB_LOCK_FILE_NAME = "lock.mdb"
WRITER_LOCK_FILE_NAME = "writer.lock"

# Snapshots hold addresses in LMDB's memory map, so it can never be remapped. Each opening reserves this much beyond
# the file's size instead. That costs only address space, of which some Raspberry Pi kernels have just 512 GiB.
MAP_HEADROOM_BYTES = 64 << 30

_LMDB_LOCK_FILE_BYTES = 8192  # LMDB's size for its default number of readers
_MAX_DATABASE_COUNT = 16
_CORRUPTION_ERRORS = (
    lmdb.CorruptedError,
    lmdb.InvalidError,
    lmdb.NotFoundError,
    lmdb.PageNotFoundError,
    lmdb.verify.VerifyError,
)

logger = logging.getLogger(__name__)


class Library:
    """The tracks that can be recognized. Open a directory once per process; any number of processes may share it.

    Args:
        folder: The library's directory.
        create: Whether to create an empty library if the directory holds none.
        read_only: Open it without waiting for a writer, which LMDB's binding otherwise does. It cannot be changed then.
        map_headroom_bytes: How much the file can grow until the library is next opened.

    Raises:
        LibraryError: The library is missing, inaccessible, corrupt or of another format version.
    """

    def __init__(
        self,
        folder: StrPath,
        create: bool = True,
        *,
        read_only: bool = False,
        map_headroom_bytes: int = MAP_HEADROOM_BYTES,
    ) -> None:
        self.directory = Path(os.path.expanduser(folder))
        self._are_pages_verified = False
        with self._translate_errors("open"), ExitStack() as cleanup:
            if not create and not self.size_bytes:
                raise LibraryError(f"There is no library in {self.directory}.")
            self._environment = self._open_environment(map_headroom_bytes, read_only=read_only)
            if read_only and not self.revision:  # it has yet to be initialized
                self._environment.close()
                self._environment = self._open_environment(map_headroom_bytes, read_only=False)
            cleanup.callback(self._environment.close)
            self._data_file_status = (self.directory / DATA_FILE_NAME).stat()
            self._check_file_size()
            self._environment.reader_check()  # a killed reader's slot would keep old pages from being reused
            self.databases = self._open_databases()
            cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        with self._environment.begin() as transaction:
            return transaction.stat(self.databases.tracks)["entries"]

    def close(self) -> None:
        """Unmap the file. Every snapshot must be closed first."""
        self._environment.close()

    @property
    def size_bytes(self) -> int:
        """The size of the data file, or 0 if there is none."""
        data_path = self.directory / DATA_FILE_NAME
        return data_path.stat().st_size if data_path.exists() else 0

    @property
    def revision(self) -> int:
        """A number that changes whenever any process changes the library."""
        return self._environment.info()["last_txnid"]

    @property
    def is_replaced(self) -> bool:
        """Whether the open file is no longer the one in `directory`, because it was moved, deleted or replaced."""
        try:
            return not os.path.samestat(self._data_file_status, (self.directory / DATA_FILE_NAME).stat())
        except (FileNotFoundError, NotADirectoryError):
            return True

    @property
    def readable_revision(self) -> int:
        """The revision that the lock file gives to readers. It differs from `revision` only during a commit."""
        with self._environment.begin() as transaction:
            return transaction.id()

    @property
    def is_hashed(self) -> bool:
        """Whether every track is in a hash segment. It is False while `add` runs, and after it was interrupted."""
        with self._environment.begin(self.databases.meta) as transaction:
            return transaction.get(UNHASHED_FLAG_KEY) is None

    def tracks(self) -> dict[int, Track]:
        """Return every track by its key, in the order of insertion."""
        return {key: decode_track(record) for key, record in self._iter_records(self.databases.tracks)}

    def get_track(self, track_key: int) -> Track | None:
        """Return the track with `track_key`, or None if it was removed."""
        with self._environment.begin(self.databases.tracks) as transaction:
            record = transaction.get(encode_key(track_key))
        return decode_track(record) if record else None

    def cover(self, track: Track) -> bytes | None:
        """Return the cover image of `track`, or None if it has none."""
        return self._read_attachment(track.cover)

    def get_lyrics(self, track: Track) -> Lyrics:
        """Return the lyrics of `track`, which have no lines if it has none."""
        record = self._read_attachment(track.lyrics)
        return decode_lyrics(record) if record else Lyrics()

    def get_file_identities(self) -> dict[int, FileIdentity]:
        """Return the identity of each track's file by track key. Enrolled and cached tracks have none."""
        return {key: decode_file_identity(record) for key, record in self._iter_records(self.databases.file_identities)}

    def get_annotations(self, kind: AnnotationKind) -> dict[int, bytes]:
        """Return the annotations of one kind by track key."""
        with self._environment.begin() as transaction:
            return dict(iter_annotations(transaction, self.databases, kind))

    def get_server_origins(self) -> dict[int, ServerOrigin]:
        """Return the origin of each track from a music server, by track key."""
        with self._environment.begin(self.databases.tracks) as transaction:
            return {
                track_key: decode_server_origin(record)
                for track_key, record in iter_annotations(transaction, self.databases, AnnotationKind.SERVER_ORIGIN)
                if transaction.get(encode_key(track_key))  # release 0.1.0 removes a track without its annotations
            }

    def find_learned_tracks(self, title: str | None = None) -> dict[int, Track]:
        """Return the tracks that `learn` stored here by track key: all, or those with `title` in any case."""
        return {
            key: track
            for key, track in self.select_learned_tracks(self.tracks()).items()
            if title is None or track.title.casefold() == title.casefold()
        }

    def select_learned_tracks(self, tracks: dict[int, Track]) -> dict[int, Track]:
        """Return those of `tracks` that come from neither a file, a shard nor a music server."""
        remote_keys = {key for key, _ in self._iter_records(self.databases.cache_entries)}
        remote_keys.update(self.get_annotations(AnnotationKind.SERVER_ORIGIN))
        return {key: track for key, track in tracks.items() if track.path is None and key not in remote_keys}

    def count_unavailable_tracks(self) -> Counter[str]:
        """Return the number of tracks that pruning kept although their files are missing, by directory to inspect."""
        return Counter(map(os.fsdecode, self.get_annotations(AnnotationKind.UNAVAILABLE_DIRECTORY).values()))

    def open_snapshot(self) -> Snapshot:
        """Return a view for recognition that later changes do not affect. The caller must close it."""
        # Imported here because it loads numba, which takes longer than the whole `list` command.
        from earmark.index.storage.snapshot import Snapshot

        return Snapshot(self.begin_read(), self.databases)

    def begin_read(self) -> lmdb.Transaction[memoryview]:
        """Begin a read transaction whose values point into the memory map."""
        return self._environment.begin(buffers=True)

    @contextmanager
    def begin_write(self) -> Iterator[WriteTransaction]:
        """Yield a transaction that is committed at the end of the block, or aborted if the block raises.

        Raises:
            LibraryError: The library is corrupt, or cannot be written to.
        """
        # Imported here because it loads numba.
        from earmark.index.storage.write_transaction import WriteTransaction

        # With a corrupt free list, a write could overwrite pages that are in use.
        if not self._are_pages_verified and (page_error := self.find_page_error()):
            raise CorruptLibraryError(self.directory, page_error)
        self._are_pages_verified = True
        self._environment.reader_check()
        with self._translate_errors("change"), self._environment.begin(write=True) as lmdb_transaction:
            transaction = WriteTransaction(lmdb_transaction, self.databases)
            yield transaction
            transaction.delete_orphaned_attachments()

    @contextmanager
    def acquire_writer_lock(self) -> Iterator[None]:
        """Exclude other writers across several transactions, so that what was read before them stays valid."""
        with self._translate_errors("change"):
            lock_file = (self.directory / WRITER_LOCK_FILE_NAME).open("a")
        with lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                logger.info("Waiting for another earmark to finish changing the library.")
                fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield

    def find_page_error(self) -> str | None:
        """Return the first error in LMDB's page structure, or None.

        Writers are blocked during the check. A read-only library cannot block them, and repeats a check that failed
        while one committed.
        """
        is_writable = not self._environment.flags()["readonly"]
        while True:
            with self._translate_errors("check"), self._environment.begin(write=is_writable):
                revision = self.revision
                page_error = next(iter(lmdb.verify.verify(str(self.directory))), None)
                if page_error is None or revision == self.revision:
                    return page_error

    def copy_to(self, directory: Path) -> None:
        """Create `directory`, and write a consistent copy without the unused pages to it."""
        directory.mkdir()
        try:
            self._environment.copy(str(directory), compact=True)
        except lmdb.Error as error:
            raise LibraryError(f"Cannot copy the library: {explain_write_error(error, directory)}") from error

    def _read_attachment(self, attachment_key: str | None) -> bytes | None:
        if not attachment_key:
            return None
        with self._environment.begin(self.databases.attachments) as transaction:
            return transaction.get(attachment_key.encode())

    def _iter_records(self, database: lmdb._Database) -> Iterator[tuple[int, bytes]]:
        with self._environment.begin(database) as transaction:
            for encoded_key, record in transaction.cursor():
                yield decode_key(encoded_key), record

    def _open_environment(self, map_headroom_bytes: int, *, read_only: bool) -> lmdb.Environment:
        self.directory.mkdir(parents=True, exist_ok=True)
        # A failing SD card is remounted read-only, and recognition must still work then.
        is_disk_read_only = bool(os.statvfs(self.directory).f_flag & os.ST_RDONLY)
        if not is_disk_read_only:
            self._allocate_lock_file()
        return lmdb.open(
            str(self.directory),
            map_size=self.size_bytes + map_headroom_bytes,
            readonly=bool(self.size_bytes) and (read_only or is_disk_read_only),
            max_dbs=_MAX_DATABASE_COUNT,
            mode=0o775,
            readahead=False,
            lib_version=0,
        )

    def _allocate_lock_file(self) -> None:
        """Allocate the blocks of LMDB's lock file. LMDB would map it as a sparse file: SIGBUS on a full disk."""
        lock_path = self.directory / LMDB_LOCK_FILE_NAME
        if not (lock_path.exists() and lock_path.stat().st_blocks):
            with lock_path.open("a") as lock_file:
                os.posix_fallocate(lock_file.fileno(), 0, _LMDB_LOCK_FILE_BYTES)

    def _check_file_size(self) -> None:
        """Reject a truncated file, since reading a mapped page past its end is SIGBUS. Unused pages may be missing."""
        # The file keeps the page size of the machine that created it.
        expected_bytes = (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]
        if self.size_bytes < expected_bytes and self.find_page_error():
            cause = f"{DATA_FILE_NAME} is truncated to {self.size_bytes} of {expected_bytes} bytes"
            raise CorruptLibraryError(self.directory, cause)

    def _open_databases(self) -> Databases:
        if not self.revision:
            with self._environment.begin(write=True) as transaction:
                meta = open_databases(self._environment, transaction).meta
                # Another process may have initialized the file since `revision` was read.
                transaction.put(FORMAT_VERSION_KEY, b"%d" % FORMAT_VERSION, overwrite=False, db=meta)
        version = read_format_version(self._environment)
        if version is None:
            raise CorruptLibraryError(self.directory, "its format version is missing")
        if version != FORMAT_VERSION:
            advice = "Upgrade Earmark." if version > FORMAT_VERSION else "Open it with the release that wrote it."
            raise LibraryError(f"The library in {self.directory} has format {version}, not {FORMAT_VERSION}. {advice}")
        return open_databases(self._environment)

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        """Convert LMDB and OS errors to `LibraryError`. `action` is the verb in the message."""
        try:
            yield
        except _CORRUPTION_ERRORS as error:
            raise CorruptLibraryError(self.directory, error) from error
        except (OSError, lmdb.Error) as error:
            cause = explain_write_error(error, self.directory)
            raise LibraryError(f"Cannot {action} the library in {self.directory}: {cause}") from error


def has_library(directory: Path) -> bool:
    """Return whether a library was ever created in `directory`. One that is inaccessible counts."""
    try:
        return (directory / DATA_FILE_NAME).stat().st_size > 0
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def is_library_complete(directory: Path) -> bool:
    """Return whether every page of a library is valid, without opening it or using its lock file."""
    try:
        return not lmdb.verify.verify(str(directory))
    except (OSError, lmdb.verify.VerifyError):
        return False


def warn_if_library_empty(library: Library, directory: Path | None = None) -> None:
    """Log a warning, with the command that adds music, if `library` has no tracks.

    Args:
        directory: The one to name, if `library` only stands in for a library that does not exist yet.
    """
    if len(library) == 0:
        logger.warning("The library in %s is empty. Fill it with: earmark add ~/Music", directory or library.directory)

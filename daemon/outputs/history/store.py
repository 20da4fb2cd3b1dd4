"""The play history in SQLite, and the schema of its exports."""

import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field, structs

from earmark.daemon.runtime.ownership import create_private_file
from earmark.index.errors import StorageError, explain_write_error
from earmark.index.formatting import fold_text

FORMAT_VERSION = 1  # stored as SQLite's user_version
DEFAULT_PAGE_SIZE = 1000  # rows per read transaction, so that a slow reader never blocks the daemon's writes
RANKING_LENGTH = 5

_MAX_ROW_ID = 2**63 - 1

PlayKey = tuple[int, int]  # run id and sequence number

# The names of the table, its columns and its index are the stored format.
_CREATE_SCHEMA_SQL = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS plays (
    run INTEGER, serial INTEGER, time REAL, heard REAL, room TEXT,
    id TEXT, kind TEXT, title TEXT, artist TEXT, album TEXT, duration REAL, scrobble TEXT, words TEXT,
    UNIQUE (run, serial)
);
CREATE INDEX IF NOT EXISTS owed ON plays (scrobble) WHERE scrobble = 'owed';
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_UPSERT_PLAY_SQL = """
INSERT INTO plays (run, serial, time, heard, room, id, kind, title, artist, album, duration, scrobble, words)
VALUES (:run, :serial, :time, :heard, :room, :id, :kind, :title, :artist, :album, :duration, :scrobble, :words)
ON CONFLICT DO UPDATE SET
    time = excluded.time, heard = excluded.heard, scrobble = coalesce(nullif(scrobble, 'owed'), excluded.scrobble)
"""
_TOTALS_SQL = "SELECT count(*), total(heard) FROM plays WHERE kind = 'music' AND time >= ?"
_RANKING_SQL = f"""
SELECT {{columns}}, count(*) FROM plays WHERE kind = ? AND time >= ? AND name IS NOT NULL
GROUP BY 1, 2 ORDER BY count(*) DESC, total(heard) DESC, name LIMIT {RANKING_LENGTH}
"""

# Last.fm's backlog has a table of its own, created at its first use, because Earmark 0.1.0 inserts plays by position.
_CREATE_LASTFM_TABLE_SQL = """
CREATE TABLE IF NOT EXISTS lastfm_scrobbles (run INTEGER, serial INTEGER, lastfm TEXT, PRIMARY KEY (run, serial))
"""
_CREATE_LASTFM_INDEX_SQL = "CREATE INDEX IF NOT EXISTS lastfm_owed ON lastfm_scrobbles (lastfm) WHERE lastfm = 'owed'"
_EMPTY_LASTFM_TABLE_SQL = "(SELECT NULL AS run, NULL AS serial, NULL AS lastfm)"


class HistoryError(StorageError):
    """The history cannot be read or written. The message names the file and the cause."""


class ScrobbleService(StrEnum):
    """A receiver of scrobbles. Each has its own backlog."""

    LISTENBRAINZ = "ListenBrainz"
    LASTFM = "Last.fm"


# The table and the column that hold each service's `ScrobbleStatus`.
_STATUS_COLUMNS = {
    ScrobbleService.LISTENBRAINZ: ("plays", "scrobble"),
    ScrobbleService.LASTFM: ("lastfm_scrobbles", "lastfm"),
}


class ScrobbleStatus(StrEnum):
    """State of a play's submission to one service. The values are stored and exported."""

    PENDING = "owed"
    SENT = "sent"
    REJECTED = "refused"


@dataclass(frozen=True)
class PlayRecord:
    """One play. `run_id` and `sequence_number` together are its key."""

    run_id: int  # identifies the daemon process
    sequence_number: int  # within the run
    start_unix_s: float
    played_duration_s: float
    room: str
    track_id: str
    kind: str
    title: str
    artist: str | None
    album: str | None
    track_duration_s: float
    scrobble_status: ScrobbleStatus | None = None  # at ListenBrainz; None if the play is not to be submitted
    lastfm_status: ScrobbleStatus | None = None

    @property
    def key(self) -> PlayKey:
        return self.run_id, self.sequence_number


class PlayPayload(Struct):
    """A play in `history --json`, `history --csv` and the HTTP API."""

    start_time: str = field(name="time")
    room: str
    title: str
    artist: str | None
    album: str | None
    played_duration_s: float = field(name="heard")
    track_duration_s: float = field(name="duration")
    kind: str
    track_id: str = field(name="id")
    scrobble_status: str | None = field(name="scrobble")
    lastfm_status: str | UnsetType = field(name="lastfm", default=UNSET)  # only in JSON, and if the play has one


EXPORT_COLUMNS = tuple(column.encode_name for column in structs.fields(PlayPayload) if column.required)


class RankingEntry(Struct):
    name: str
    artist: str | None  # of a track
    play_count: int = field(name="plays")


class ListeningStatistics(Struct):
    """The statistics in the HTTP API. The totals are those of music."""

    play_count: int = field(name="plays", default=0)
    played_duration_s: float = field(name="heard", default=0.0)
    top_artists: list[RankingEntry] = field(name="artists", default_factory=list)
    top_tracks: list[RankingEntry] = field(name="tracks", default_factory=list)
    top_sounds: list[RankingEntry] = field(name="sounds", default_factory=list)


def build_play_payload(record: PlayRecord) -> PlayPayload:
    return PlayPayload(
        start_time=datetime.fromtimestamp(record.start_unix_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        room=record.room,
        title=record.title,
        artist=record.artist,
        album=record.album,
        played_duration_s=round(record.played_duration_s, 1),
        track_duration_s=record.track_duration_s,
        kind=record.kind,
        track_id=record.track_id,
        scrobble_status=record.scrobble_status.value if record.scrobble_status else None,
        lastfm_status=record.lastfm_status.value if record.lastfm_status else UNSET,
    )


class HistoryStore:
    """A history file, which is created by the first write.

    Each call opens its own connection, so any thread or process may use the store. Every method blocks, and raises
    `HistoryError` on failure.
    """

    def __init__(self, path: Path, *, page_size: int = DEFAULT_PAGE_SIZE) -> None:
        self.path = path
        self._page_size = page_size

    def write_play(self, record: PlayRecord) -> None:
        """Insert a play. If its key exists, update its times, and its scrobble status unless it was submitted."""
        # Only Earmark 0.1.0 reads the column `words`, which is part of the format.
        searchable_fields = (record.title, record.artist, record.album, record.room)
        row = {
            "run": record.run_id,
            "serial": record.sequence_number,
            "time": record.start_unix_s,
            "heard": record.played_duration_s,
            "room": record.room,
            "id": record.track_id,
            "kind": record.kind,
            "title": record.title,
            "artist": record.artist,
            "album": record.album,
            "duration": record.track_duration_s,
            "scrobble": record.scrobble_status,
            "words": " ".join(filter(None, searchable_fields)).casefold(),
        }
        with self._open_for_writing() as connection:
            connection.execute(_UPSERT_PLAY_SQL, row)
            _write_lastfm_status(connection, record.key, record.lastfm_status)

    def delete_play(self, key: PlayKey) -> None:
        with self._open_for_writing() as connection:
            connection.execute("DELETE FROM plays WHERE run = ? AND serial = ?", key)
            _write_lastfm_status(connection, key, None)

    def shift_start_times(self, run_id: int, offset_s: float, first_sequence_number: int = 0) -> None:
        """Add `offset_s` to the start times of a run from `first_sequence_number` on. A missing file is not created."""
        if os.path.exists(self.path):
            with self._open_for_writing() as connection:
                connection.execute(
                    "UPDATE plays SET time = time + ? WHERE run = ? AND serial >= ?",
                    (offset_s, run_id, first_sequence_number),
                )

    def set_scrobble_status(
        self,
        records: Iterable[PlayRecord],
        status: ScrobbleStatus,
        service: ScrobbleService = ScrobbleService.LISTENBRAINZ,
    ) -> None:
        table, column = _STATUS_COLUMNS[service]
        parameters = [(status, record.run_id, record.sequence_number) for record in records]
        with self._open_for_writing() as connection:
            connection.executemany(f"UPDATE {table} SET {column} = ? WHERE run = ? AND serial = ?", parameters)

    def get_pending_scrobbles(
        self,
        max_count: int,
        excluded_keys: Collection[PlayKey] = (),
        service: ScrobbleService = ScrobbleService.LISTENBRAINZ,
    ) -> list[PlayRecord]:
        """Return the oldest plays that have yet to be submitted to `service`, in order of insertion."""
        _, column = _STATUS_COLUMNS[service]
        rows = self._select_rows(f"{column} = 'owed' ORDER BY plays.rowid LIMIT ?", [max_count + len(excluded_keys)])
        return [record for record in map(_parse_row, rows) if record.key not in excluded_keys][:max_count]

    def search_plays(self, words: Sequence[str] = (), since_unix_s: float = 0.0) -> Iterator[PlayRecord]:
        """Yield, latest first, the plays whose title, artist and album contain all `words`, as `fold_text` folds."""
        folded_words = [fold_text(word) for word in words]
        clause = "plays.rowid < ? AND time >= ? ORDER BY plays.rowid DESC LIMIT ?"
        end_row_id = _MAX_ROW_ID
        while rows := self._select_rows(clause, [end_row_id, since_unix_s, self._page_size]):
            for row in rows:
                text = fold_text(f"{row['title']} {row['artist'] or ''} {row['album'] or ''}")
                if all(word in text for word in folded_words):
                    yield _parse_row(row)
            end_row_id = rows[-1]["rowid"]

    def compute_statistics(self, since_unix_s: float = 0.0) -> ListeningStatistics:
        """Summarize the plays from `since_unix_s` on. Tracks are grouped by their tags, so copies count as one."""
        with self._open_for_reading() as connection:
            if not connection:
                return ListeningStatistics()

            def rank_plays(columns: str, kind: str) -> list[RankingEntry]:
                rows = connection.execute(_RANKING_SQL.format(columns=columns), (kind, since_unix_s)).fetchall()
                return [RankingEntry(*row) for row in rows]

            [(play_count, played_duration_s)] = connection.execute(_TOTALS_SQL, (since_unix_s,)).fetchall()
            return ListeningStatistics(
                play_count,
                round(played_duration_s, 1),
                top_artists=rank_plays("artist AS name, NULL", "music"),
                top_tracks=rank_plays("title AS name, artist", "music"),
                top_sounds=rank_plays("title AS name, NULL", "sound"),
            )

    def check_integrity(self) -> None:
        with self._open_for_reading() as connection:
            if connection:
                (result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
                if result != "ok":
                    raise sqlite3.DatabaseError(result)

    def copy_to(self, destination_path: Path) -> None:
        """Check the history, and write a consistent copy of it. An empty history produces no file."""
        self.check_integrity()
        with self._open_for_reading() as connection, _translate_errors("write", destination_path):
            if connection:
                create_private_file(destination_path)
                with closing(sqlite3.connect(destination_path)) as destination:
                    connection.backup(destination)

    def _select_rows(self, where_clause: str, parameters: Sequence[object]) -> list[sqlite3.Row]:
        with self._open_for_reading() as connection:
            if not connection:
                return []
            connection.row_factory = sqlite3.Row
            lastfm_table = "lastfm_scrobbles" if _has_lastfm_table(connection) else _EMPTY_LASTFM_TABLE_SQL
            query = f"SELECT plays.rowid AS rowid, * FROM plays LEFT JOIN {lastfm_table} USING (run, serial)"
            return connection.execute(f"{query} WHERE {where_clause}", parameters).fetchall()

    @contextmanager
    def _open_for_reading(self) -> Iterator[sqlite3.Connection | None]:
        """Yield a connection, or None if nothing has been written yet."""
        with _translate_errors("read", self.path):
            if self.path.exists():
                with closing(sqlite3.connect(self.path)) as connection:
                    yield connection if _read_format_version(connection) else None
            else:
                yield None

    @contextmanager
    def _open_for_writing(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection whose transaction is committed on exit."""
        with _translate_errors("write", self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            create_private_file(self.path)  # SQLite would create it world-readable
            with closing(sqlite3.connect(self.path)) as connection, connection:
                if not _read_format_version(connection):
                    connection.executescript(_CREATE_SCHEMA_SQL)
                yield connection


def _has_lastfm_table(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'lastfm_scrobbles'").fetchall())


def _write_lastfm_status(connection: sqlite3.Connection, key: PlayKey, status: ScrobbleStatus | None) -> None:
    """Set the status of a play, unless it was submitted."""
    if status:
        connection.execute(_CREATE_LASTFM_TABLE_SQL)
        connection.execute(_CREATE_LASTFM_INDEX_SQL)
        connection.execute("INSERT OR IGNORE INTO lastfm_scrobbles VALUES (?, ?, ?)", (*key, status))
    elif _has_lastfm_table(connection):
        connection.execute("DELETE FROM lastfm_scrobbles WHERE run = ? AND serial = ? AND lastfm = 'owed'", key)


def _parse_row(row: sqlite3.Row) -> PlayRecord:
    return PlayRecord(
        run_id=row["run"],
        sequence_number=row["serial"],
        start_unix_s=row["time"],
        played_duration_s=row["heard"],
        room=row["room"],
        track_id=row["id"],
        kind=row["kind"],
        title=row["title"],
        artist=row["artist"],
        album=row["album"],
        track_duration_s=row["duration"],
        scrobble_status=_parse_status(row["scrobble"]),
        lastfm_status=_parse_status(row["lastfm"]),
    )


def _parse_status(text: str) -> ScrobbleStatus | None:
    return ScrobbleStatus(text) if text in list(ScrobbleStatus) else None


def _read_format_version(connection: sqlite3.Connection) -> int:
    """Return the file's format version, which is 0 before the schema has been created."""
    (format_version,) = connection.execute("PRAGMA user_version").fetchone()
    if format_version > FORMAT_VERSION:
        raise sqlite3.NotSupportedError(
            f"it is from a newer version (format {format_version}, supported: {FORMAT_VERSION}); upgrade Earmark"
        )
    return int(format_version)


@contextmanager
def _translate_errors(operation: Literal["read", "write"], path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if type(error) is sqlite3.DatabaseError:  # sqlite3 uses the base class itself for corruption
            cause = f"{error}. Move it away to start a new history, or restore a backup."
        elif operation == "write":
            cause = explain_write_error(error, path)
        else:
            cause = str(error)
        raise HistoryError(f"Cannot {operation} the history in {path}: {cause}") from error

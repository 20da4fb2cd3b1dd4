import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from earmark.daemon.outputs.history.store import (
    EXPORT_COLUMNS,
    HistoryError,
    HistoryStore,
    PlayRecord,
    ScrobbleStatus,
    build_play_payload,
)
from earmark.daemon.state.event_schema import encode_json

RECORD = PlayRecord(
    run_id=1,
    sequence_number=0,
    start_unix_s=1000.0,
    played_duration_s=65.04,
    room="kitchen",
    track_id="a",
    kind="music",
    title="Straße",
    artist="Tester",
    album=None,
    track_duration_s=200.0,
)


@pytest.fixture
def store(tmp_path):
    return HistoryStore(tmp_path / "state" / "history.db", page_size=2)


def test_write_play_stores_format_1_row_that_other_users_cannot_read(store):
    store.write_play(replace(RECORD, scrobble_status=ScrobbleStatus.PENDING))

    with closing(sqlite3.connect(store.path)) as connection:
        cursor = connection.execute("SELECT * FROM plays")
        column_names = " ".join(column[0] for column in cursor.description)
        rows = cursor.fetchall()
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
    assert column_names == "run serial time heard room id kind title artist album duration scrobble words"
    expected_words = "strasse tester kitchen"
    assert rows == [(1, 0, 1000, 65.04, "kitchen", "a", "music", "Straße", "Tester", None, 200, "owed", expected_words)]
    assert store.path.stat().st_mode & 0o777 == 0o600


def test_write_play_updates_times_but_keeps_sent_status(store):
    store.write_play(RECORD)
    store.write_play(replace(RECORD, scrobble_status=ScrobbleStatus.PENDING))
    store.set_scrobble_status(store.get_pending_scrobbles(10), ScrobbleStatus.SENT)

    store.write_play(replace(RECORD, start_unix_s=5.0, played_duration_s=150.0, scrobble_status=ScrobbleStatus.PENDING))

    assert list(store.search_plays()) == [
        replace(RECORD, start_unix_s=5.0, played_duration_s=150.0, scrobble_status=ScrobbleStatus.SENT)
    ]


@pytest.mark.parametrize(
    ("words", "since_unix_s", "expected_numbers"),
    [
        ([], 0, [4, 3, 2, 1, 0]),
        ([], 3, [4, 3]),
        (["STRASSE 2", "tester"], 0, [2]),
        (["kitchen"], 0, []),
        (["%"], 0, []),
    ],
)
def test_search_plays_filters_across_pages_latest_first(store, words, since_unix_s, expected_numbers):
    for number in range(5):
        store.write_play(replace(RECORD, sequence_number=number, start_unix_s=number, title=f"Straße {number}"))

    assert [record.sequence_number for record in store.search_plays(words, since_unix_s)] == expected_numbers


def test_shift_start_times_affects_only_given_run(store):
    store.write_play(RECORD)
    store.write_play(replace(RECORD, run_id=2))

    store.shift_start_times(2, 50.0)

    assert [record.start_unix_s for record in store.search_plays()] == [1050, 1000]


def test_store_creates_no_file_before_first_play(store, tmp_path):
    store.check_integrity()
    store.shift_start_times(1, 50.0)
    store.copy_to(tmp_path / "copy.db")

    assert list(store.search_plays()) == store.get_pending_scrobbles(1) == []
    assert not list(tmp_path.rglob("*.db"))


def test_copy_to_preserves_plays(store, tmp_path):
    store.write_play(RECORD)

    store.copy_to(tmp_path / "copy.db")

    assert list(HistoryStore(tmp_path / "copy.db").search_plays()) == [RECORD]


def test_store_rejects_newer_format_without_modifying_it(store):
    store.write_play(RECORD)
    with closing(sqlite3.connect(store.path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    expected_bytes = store.path.read_bytes()

    with pytest.raises(HistoryError, match=r"newer version \(format 2"):
        store.write_play(replace(RECORD, sequence_number=1))
    assert store.path.read_bytes() == expected_bytes


def test_play_payload_has_documented_keys_in_export_order():
    expected = {
        "time": "1970-01-01T00:16:40Z",
        "room": "kitchen",
        "title": "Straße",
        "artist": "Tester",
        "album": None,
        "heard": 65.0,
        "duration": 200.0,
        "kind": "music",
        "id": "a",
        "scrobble": "refused",
    }

    payload = build_play_payload(replace(RECORD, scrobble_status=ScrobbleStatus.REJECTED))

    assert encode_json(payload) == json.dumps(expected)
    assert tuple(expected) == EXPORT_COLUMNS


@pytest.mark.parametrize("word", ["bjork", "BJÖRK", "joga", "jo\u0301ga", "don't", "dont", "don\u2019t", "royksopp"])
def test_search_plays_ignores_diacritics_and_apostrophes(store, word):
    store.write_play(replace(RECORD, title="Jóga (Don\u2019t Stop)", artist="Björk", album="Røyksopp"))
    store.write_play(replace(RECORD, sequence_number=1))

    assert [record.sequence_number for record in store.search_plays([word])] == [0]


@pytest.mark.parametrize(("directory_mode", "expected_mode"), [(0o775, 0o600), (0o2770, 0o660)])
def test_write_play_removes_access_of_non_owners(store, directory_mode, expected_mode):
    store.write_play(RECORD)
    store.path.parent.chmod(directory_mode)
    store.path.chmod(0o664)

    store.write_play(RECORD)

    assert store.path.stat().st_mode & 0o777 == expected_mode

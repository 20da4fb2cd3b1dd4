import zlib

import lmdb
import numpy as np
import pytest

from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP
from earmark.index.digest import compute_digest
from earmark.index.library import Library
from earmark.index.storage.records import CacheEntry, FileIdentity, encode_track
from earmark.index.track import Track

PEAKS = bytes(2 * PEAK_BYTES_PER_GROUP)
COVER = b"image"
TRACK = Track("1a", "/a.flac", "Title", cover=compute_digest(COVER))
FIRST_KEY = b"\0\0\0\1"


def store_track(library):
    with library.begin_write() as transaction:
        track_key = transaction.add_peaks(PEAKS)
        transaction.put_metadata(track_key, TRACK, identity=FileIdentity("1:2", "a", "b", 3), attachments=[COVER])
        transaction.put_cache_entry(track_key, CacheEntry("shard", 9, "c", 10, 1.0, 2.0))
    return track_key


def read_raw_databases(directory):
    """Return the items of every database by its stored name, without the product's schema."""
    with lmdb.open(str(directory), max_dbs=16, lib_version=0) as environment:
        with environment.begin() as transaction:
            names = list(transaction.cursor().iternext(values=False))
        databases = {name: environment.open_db(name, create=False) for name in names}
        with environment.begin() as transaction:
            return {name: dict(transaction.cursor(database)) for name, database in databases.items()}


def compute_crc(value):
    return zlib.crc32(value).to_bytes(4, "big")


def test_stored_track_has_database_names_and_keys_of_format_1(tmp_path):
    with Library(tmp_path) as library:
        store_track(library)

    assert read_raw_databases(tmp_path) == {
        b"meta": {
            b"format": b"1",
            b"last": FIRST_KEY,
            b"unhashed": b"",
            b"track" + FIRST_KEY: compute_crc(encode_track(TRACK)),
            b"peaks" + FIRST_KEY: compute_crc(PEAKS),
        },
        b"tracks": {FIRST_KEY: encode_track(TRACK)},
        b"peaks": {FIRST_KEY: PEAKS},
        b"origins": {FIRST_KEY: b'["1:2", "a", "b", 3]'},
        b"attachments": {TRACK.cover.encode(): COVER},
        b"segments": {},
        b"hashes": {},
        b"loans": {FIRST_KEY: b'["shard", 9, "c", 10, 1.0, 2.0]'},
    }


def test_stored_segment_has_members_and_checksum_of_format_1(tmp_path):
    with Library(tmp_path) as library:
        store_track(library)
        with library.begin_write() as transaction:
            transaction.update_segments()

    databases = read_raw_databases(tmp_path)
    members = np.array([1, 16], np.uint32).tobytes()
    expected_checksum = compute_crc(members) + compute_crc(databases[b"hashes"][FIRST_KEY])
    assert databases[b"segments"] == {FIRST_KEY: members}
    assert databases[b"meta"][b"segment" + FIRST_KEY] == expected_checksum


def test_remove_track_leaves_only_a_tombstone(tmp_path):
    with Library(tmp_path) as library:
        track_key = store_track(library)
        with library.begin_write() as transaction:
            transaction.update_segments()
            transaction.remove_track(track_key)
            transaction.update_segments()

    non_empty_databases = {name: items for name, items in read_raw_databases(tmp_path).items() if items}
    tombstone = {b"tombstone" + FIRST_KEY: b'["1a","7479e5d635fef823","1:2","a","b"]'}
    assert non_empty_databases == {b"meta": {b"format": b"1", b"last": FIRST_KEY, **tombstone}}


def test_put_metadata_deletes_replaced_attachment(empty_library):
    track_key = store_track(empty_library)
    with empty_library.begin_write() as transaction:
        transaction.put_metadata(track_key, Track("1a", "/a.flac", "No cover"))

    assert empty_library.cover(TRACK) is None


def test_replace_peaks_rejects_other_length(empty_library):
    track_key = store_track(empty_library)
    with empty_library.begin_write() as transaction, pytest.raises(ValueError, match="must have the 164"):
        transaction.replace_peaks(track_key, PEAKS * 2)

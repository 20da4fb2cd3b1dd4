"""The byte strings here are library format 1. If one must change, so must `FORMAT_VERSION`."""

from dataclasses import replace

import pytest

from earmark.index.media.lyrics import Lyrics
from earmark.index.storage import records
from earmark.index.storage.records import CacheEntry, FileIdentity
from earmark.index.track import Track

TRACK = Track("1a", "/music/caf\udce9.flac", "Jóga", "Björk", None, 6.5, "music", 2, 7, "c0", 8.2, "1f")
TRACK_RECORD = (
    rb'{"id":"1a","path":"/music/caf\udce9.flac","title":"J\u00f3ga","artist":"Bj\u00f6rk","album":null,'
    rb'"duration":6.5,"kind":"music","disc":2,"number":7,"cover":"c0","start":8.2,"lyrics":"1f"}'
)


@pytest.mark.parametrize(
    ("value", "record", "encode_value", "decode_record"),
    [
        (TRACK, TRACK_RECORD, records.encode_track, records.decode_track),
        (
            FileIdentity(stat_signature="9:1 3:4", partial_hash="ab", audio_hash="cd", filesystem_id=2**64 - 1),
            b'["9:1 3:4", "ab", "cd", 18446744073709551615]',
            records.encode_file_identity,
            records.decode_file_identity,
        ),
        (
            CacheEntry(shard="küche", track_key=3, version="ab", size_bytes=90, used_at=1.5, validated_at=2),
            rb'["k\u00fcche", 3, "ab", 90, 1.5, 2]',
            records.encode_cache_entry,
            records.decode_cache_entry,
        ),
        (
            Lyrics(("één", ""), (2.0, 3.5)),
            rb'[["\u00e9\u00e9n",""],[2.0,3.5]]',
            records.encode_lyrics,
            records.decode_lyrics,
        ),
    ],
    ids=["track", "file identity", "cache entry", "lyrics"],
)
def test_record_matches_format_1(value, record, encode_value, decode_record):
    assert encode_value(value) == record
    assert decode_record(memoryview(record)) == value


@pytest.mark.parametrize("changes", [{"duration": 6}, {"duration": 6.0}, {"number": 10**30}, {"start": 1e-7}])
def test_track_record_survives_round_trip_byte_for_byte(changes):
    record = records.encode_track(replace(TRACK, **changes))
    assert records.encode_track(records.decode_track(record)) == record


def test_track_id_and_version_match_format_1():
    assert records.compute_track_id(3, "0123456789abcdef") == "71e11e32ee78ec27"
    assert records.compute_track_version(TRACK) == "3711d942d3ce302c"


@pytest.mark.parametrize(
    "record",
    [b"", b"\xff", b"[]", TRACK_RECORD.replace(b"album", b"albun"), TRACK_RECORD.replace(b"6.5", b'"6"')],
    ids=["empty", "binary", "array", "unknown key", "wrong type"],
)
def test_decode_track_raises_value_error_for_corrupt_record(record):
    with pytest.raises(ValueError, match=r"schema|Expecting|decode"):
        records.decode_track(record)


def test_encode_lyrics_returns_none_without_text():
    assert records.encode_lyrics(Lyrics(("", ""), (1.0, 2.0))) is None

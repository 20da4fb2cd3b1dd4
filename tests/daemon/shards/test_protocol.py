"""Every message is either rejected by the decoder or safe to process."""

import json

import msgspec
import numpy as np
import pytest

from earmark.daemon.shards.protocol import (
    DECODE_ERRORS,
    MAX_CACHED_TRACK_COUNT,
    MAX_REQUEST_BYTES,
    OFFLINE_STATUS_PAYLOAD,
    QUERY_BYTES_PER_BLOCK,
    CandidateExcerpt,
    FetchRequest,
    Invalidation,
    Response,
    SearchRequest,
    SearchResponse,
    ShardStatus,
    TrackPayload,
    ValidationRequest,
    decode_request,
    decode_response,
    decode_status,
    encode_message,
    encode_query_peaks,
    encode_status,
)
from earmark.dsp.constants import QUERY_PEAKS_PER_BLOCK
from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP
from earmark.index.digest import compute_digest
from earmark.index.storage.records import encode_track
from earmark.index.track import Track

QUERY_BLOCK = bytes(QUERY_BYTES_PER_BLOCK)
PEAK_GROUP = bytes(PEAK_BYTES_PER_GROUP)
VERSION = "0123456789abcdef"
TRACK_RECORD = encode_track(Track("1", "/music/a.flac", "A"))

SEARCH_FIELDS = {
    "type": "search",
    "peaks": QUERY_BLOCK,
    "speed": 1.01,
    "pitch": 0.99,
    "sequence": 7,
    "limit": 2,
    "can_wait": True,
}
EXCERPT_FIELDS = {
    "track_key": 3,
    "version": VERSION,
    "start_group": 5,
    "peaks": PEAK_GROUP,
    "offset": 2.5,
    "speed": 1.01,
    "pitch": 0.99,
}
TRACK_FIELDS = {"type": "track", "record": TRACK_RECORD, "peaks": PEAK_GROUP, "cover": b"", "lyrics": b""}


def decode_body(fields):
    return decode_response(msgspec.msgpack.encode({"shard": "east", "body": fields})).body


def build_record(**changes):
    return json.dumps(json.loads(TRACK_RECORD) | changes).encode()


def build_lyrics_fields(lyrics_record):
    return {"record": build_record(lyrics=compute_digest(lyrics_record)), "lyrics": lyrics_record}


@pytest.mark.parametrize(
    ("request_message", "expected_fields"),
    [
        (
            SearchRequest(QUERY_BLOCK, 1.01, 0.99, sequence_number=7, max_candidate_count=2, can_wait=True),
            SEARCH_FIELDS,
        ),
        (FetchRequest(3, VERSION), {"type": "fetch", "track_key": 3, "version": VERSION}),
        (ValidationRequest({VERSION: 3}), {"type": "validate", "tracks": {VERSION: 3}}),
    ],
)
def test_request_has_fixed_tag_and_keys(request_message, expected_fields):
    payload = encode_message(request_message)

    assert msgspec.msgpack.decode(payload) == expected_fields
    assert decode_request(payload) == request_message


@pytest.mark.parametrize(
    ("body", "expected_fields"),
    [
        (
            SearchResponse([CandidateExcerpt(3, VERSION, 5, PEAK_GROUP, 2.5, 1.01, 0.99)]),
            {"type": "candidates", "excerpts": [EXCERPT_FIELDS]},
        ),
        (TrackPayload(TRACK_RECORD, PEAK_GROUP), TRACK_FIELDS),
        (Invalidation([VERSION]), {"type": "invalidation", "versions": [VERSION]}),
    ],
)
def test_response_has_fixed_tag_and_keys(body, expected_fields):
    payload = encode_message(Response("east", body))

    assert msgspec.msgpack.decode(payload) == {"shard": "east", "body": expected_fields}
    assert decode_response(payload).body == body


def test_status_has_documented_keys():
    status = ShardStatus(is_online=True, track_count=2, frame_count=900, revision=5)

    assert encode_status(status) == b'{"online":true,"dialect":"2.1","tracks":2,"frames":900,"revision":5}'
    assert decode_status(OFFLINE_STATUS_PAYLOAD) == ShardStatus(is_online=False)


def test_query_peaks_survive_encoding():
    query_peaks = np.arange(3 * QUERY_PEAKS_PER_BLOCK, dtype=np.int32).reshape(3, -1) * 28

    np.testing.assert_array_equal(SearchRequest(encode_query_peaks(query_peaks)).query_peaks, query_peaks, strict=True)


@pytest.mark.parametrize(
    "changes",
    [
        {"peaks": b""},
        {"peaks": QUERY_BLOCK + b"\0"},
        {"peaks": QUERY_BLOCK * 17},
        {"peaks": b"\xff" * QUERY_BYTES_PER_BLOCK},
        {"speed": 0.0},
        {"pitch": float("nan")},
        {"sequence": -1},
        {"limit": 0},
        {"type": "candidates"},
    ],
)
def test_decoder_rejects_search_request_beyond_limits(changes):
    with pytest.raises(DECODE_ERRORS):
        decode_request(msgspec.msgpack.encode(SEARCH_FIELDS | changes))


@pytest.mark.parametrize(
    "changes",
    [{"peaks": PEAK_GROUP[1:]}, {"peaks": PEAK_GROUP * 33}, {"offset": float("nan")}, {"offset": 1e30}, {"speed": 9}],
)
def test_decoder_rejects_excerpt_beyond_limits(changes):
    with pytest.raises(DECODE_ERRORS):
        decode_body({"type": "candidates", "excerpts": [EXCERPT_FIELDS | changes]})


@pytest.mark.parametrize(
    "changes",
    [
        {"peaks": b""},
        {"record": b"[" * 5000},
        {"record": build_record(title=None)},
        {"record": build_record(title="\ud800")},
        {"record": build_record(duration=float("inf"))},
        {"record": build_record(duration=10**400)},
        {"record": build_record(start=-1)},
        {"record": build_record(path="music/a.flac")},
        {"record": build_record(kind="film")},
        {"cover": b"the cover of another track"},
        build_lyrics_fields(b"[[], [1]]"),
        build_lyrics_fields(b'[["la"], [NaN]]'),
        build_lyrics_fields(b'[["\\ud800"], []]'),
    ],
)
def test_decoder_rejects_track_that_outputs_cannot_publish(changes):
    with pytest.raises(DECODE_ERRORS):
        decode_body(TRACK_FIELDS | changes)


def test_decoder_accepts_track_with_timed_lyrics():
    lyrics_record = b'[["la","di"],[-0.5,2]]'

    assert decode_body(TRACK_FIELDS | build_lyrics_fields(lyrics_record)).attachments == [lyrics_record]


def test_decoder_preserves_non_latin_tags_and_non_utf8_paths():
    track = Track("1", "/music/\udcff.flac", "夜に駆ける", "Мумий Тролль")

    assert decode_body(TRACK_FIELDS | {"record": encode_track(track)}).track == track


def test_validation_of_full_cache_fits_request_limit():
    request = ValidationRequest({f"{index:016x}": (1 << 32) - 1 for index in range(MAX_CACHED_TRACK_COUNT)})
    mqtt_header_allowance_bytes = 2000

    assert len(encode_message(request)) < MAX_REQUEST_BYTES - mqtt_header_allowance_bytes

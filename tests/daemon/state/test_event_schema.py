import json
from datetime import UTC, datetime

import numpy as np
import pytest

from earmark.daemon.state.event_schema import (
    build_event_payload,
    build_health_payload,
    build_identification_payload,
    build_now_playing_payload,
    encode_json,
    get_event_name,
)
from earmark.daemon.state.health import Health
from earmark.engine.events import Match, Moved, Started, Stopped, Stream, Streams
from earmark.engine.identification import Identification
from earmark.engine.passages import Passage
from earmark.index.json_schema import build_track_payload
from earmark.index.track import Track

TRACK = Track("a", "/a.flac", "Straße", "Tester", "Fixtures", 200.0)
TRACK_JSON = json.loads(encode_json(build_track_payload(TRACK)))
TIME = datetime(2026, 1, 2, 3, 4, 5, 678900, UTC)
HEADER_JSON = {"room": "Küche", "time": "2026-01-02T03:04:05.678Z", "at": 1.235}
MATCH = Match(TRACK, position=5.67891, speed=1.000051, pitch=0.987654, confidence=0.99999912)
MATCH_JSON = {"track": TRACK_JSON, "position": 5.679, "speed": 1.0001, "pitch": 0.9877, "confidence": 0.999999}
STREAMS = (Stream("music-1", "music", -20.04, 90.2, TRACK), Stream("speech-1", "speech", -30.0))
STREAMS_JSON = [
    {"id": "music-1", "kind": "music", "level_db": -20.0, "direction_deg": 90, "track": TRACK_JSON},
    {"id": "speech-1", "kind": "speech", "level_db": -30.0, "direction_deg": None, "track": None},
]


@pytest.mark.parametrize(
    ("event", "expected_name", "expected_fields"),
    [
        (Started(1.23456, **vars(MATCH)), "started", MATCH_JSON | {"stream": "microphone", "undecided": []}),
        (
            Moved(1.23456, **vars(MATCH), stream="music-1", undecided=("version",)),
            "moved",
            MATCH_JSON | {"stream": "music-1", "undecided": ["version"]},
        ),
        (
            Stopped(1.23456, TRACK, position=13.0004, heard=8.0006, ago=0.12345),
            "stopped",
            {
                "track": TRACK_JSON,
                "position": 13.0,
                "heard": 8.001,
                "ago": 0.123,
                "stream": "microphone",
                "superseded": False,
            },
        ),
        (Streams(1.23456, STREAMS), "streams", {"streams": STREAMS_JSON}),
    ],
)
def test_event_payload_has_documented_keys_order_and_rounding(event, expected_name, expected_fields):
    payload = build_event_payload(event, "Küche", TIME)

    expected_json = json.dumps({"event": expected_name} | HEADER_JSON | expected_fields | {"id": payload.event_id})
    assert encode_json(payload) == expected_json
    assert get_event_name(event) == expected_name


def test_event_id_is_equal_only_for_the_same_event():
    started = Started(1.0, **vars(MATCH))
    occurrences = [
        (started, "kitchen", TIME),
        (started, "hall", TIME),
        (started, "kitchen", TIME.replace(year=2030)),
        (Moved(1.0, **vars(MATCH)), "kitchen", TIME),
    ]

    event_ids = [build_event_payload(*occurrence).event_id for occurrence in occurrences * 2]

    assert event_ids[:4] == event_ids[4:]
    assert len(set(event_ids)) == 4


def test_now_playing_payload_omits_event_key():
    payload = build_now_playing_payload(Moved(1.23456, **vars(MATCH)), "Küche", TIME)

    assert encode_json(payload) == json.dumps(HEADER_JSON | MATCH_JSON | {"stream": "microphone", "undecided": []})


def test_event_payload_accepts_numpy_scalars():
    event = Stopped(np.float64(1.5), TRACK, position=np.float32(0.25), heard=np.float64(2))

    assert json.loads(encode_json(build_event_payload(event, "kitchen", TIME)))["position"] == 0.25


@pytest.mark.parametrize(
    ("identification", "expected_fields"),
    [
        (Identification(None), {"match": None}),
        (Identification(MATCH), {"match": MATCH_JSON}),
        (Identification(None, ()), {"match": None, "plays": []}),
        (
            Identification(MATCH, (Passage(MATCH, 1.0004, 9.0006),)),
            {"match": MATCH_JSON, "plays": [MATCH_JSON | {"from": 1.0, "to": 9.001}]},
        ),
    ],
)
def test_identification_payload_lists_plays_only_for_long_recording(identification, expected_fields):
    payload = build_identification_payload(identification, "clip.wav")

    assert encode_json(payload) == json.dumps({"file": "clip.wav"} | expected_fields)


def test_health_payload_includes_dropped_events_only_on_request():
    health = Health(overrun_count=1, shed_work=("sweep",), track_count=2, clock_jump_count=3, shard_count=4)
    expected = {
        "microphone": "starting",
        "problem": None,
        "overruns": 1,
        "shed": ["sweep"],
        "tracks": 2,
        "indexing": False,
        "clock_jumps": 3,
        "shards": 4,
        "lost_shards": [],
        "warnings": [],
    }

    assert encode_json(build_health_payload(health)) == json.dumps(expected)
    assert encode_json(build_health_payload(health, 0)) == json.dumps(expected | {"dropped_events": 0})

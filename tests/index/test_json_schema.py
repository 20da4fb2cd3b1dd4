import json

import msgspec

from earmark.index.ingest.outcome import Outcome
from earmark.index.json_schema import build_outcome_payload
from earmark.index.track import Track


def encode_outcome(outcome):
    return json.dumps(msgspec.to_builtins(build_outcome_payload(outcome)))


def test_outcome_payload_has_documented_keys_and_valid_unicode_paths():
    path = "/music/caf\udce9.flac"
    track = Track("1a", path, "Title", "Artist", "Album", 6.5, "music", 2, 7, "cover key", 8.2, "lyrics key")

    assert encode_outcome(Outcome(path, "added", track)) == (
        r'{"file": "/music/caf\ufffd.flac", "result": "added", "track": {"id": "1a", "path": "/music/caf\ufffd.flac", '
        r'"title": "Title", "artist": "Artist", "album": "Album", "duration": 6.5, "kind": "music", "disc": 2, '
        r'"number": 7, "start": 8.2}, "problem": null}'
    )


def test_failed_outcome_payload_has_null_track():
    expected = '{"file": "a.mp3", "result": "failed", "track": null, "problem": "cause"}'
    assert encode_outcome(Outcome("a.mp3", "failed", problem="cause")) == expected

"""Today's `--json`, CSV, MQTT and HTTP output against that of release 0.1.0.

Keys may be added. The release's keys, their order and all types must be equal. So must the values, except
for those that the constants below list.
"""

import json
import re
from pathlib import Path

import pytest

from tests.golden import inputs, scenarios

EXPECTED_DIRECTORY = Path(__file__).with_name("expected")

TIME_TOLERANCE_S = 0.6  # a decision may come two frame blocks earlier or later
ALIGNMENT_TOLERANCE_S = 0.05  # of a position, after allowing for the time of its event
MEASUREMENT_TOLERANCES = {
    **dict.fromkeys(["at", "position", "heard", "ago", "from", "to"], TIME_TOLERANCE_S),
    "speed": 0.002,
    "pitch": 0.002,
    "confidence": 0.01,
    "level_db": 1.0,
    "direction_deg": 5.0,
}
FREE_TEXT_KEYS = {"problem", "error", "text", "fix"}  # must be empty or not, as before
VARIABLE_KEYS = {"version", "sw_version", "uptime"}  # only their type is compared
EVENT_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")  # the history's times are compared exactly


def load_expected(name):
    return json.loads((EXPECTED_DIRECTORY / f"{name}.json").read_text(encoding="utf-8"))


def find_differences(actual, expected, tolerances=MEASUREMENT_TOLERANCES, path="", key=None):
    """Return a description of each difference between two JSON values. `key` is the one under which they stand."""
    mismatch = [f"{path}: {actual!r} instead of {expected!r}"]
    if type(actual) is not type(expected):
        return mismatch
    if not isinstance(expected, dict | list):
        return [] if is_equivalent(actual, expected, key, tolerances) else mismatch
    if isinstance(expected, list) and len(actual) != len(expected):
        return mismatch
    if isinstance(expected, dict) and [name for name in actual if name in expected] != list(expected):
        return [f"{path}: keys {list(actual)} instead of {list(expected)}"]

    differences = []
    for child_key in expected if isinstance(expected, dict) else range(len(expected)):
        child_path = f"{path}/{child_key}"
        differences += find_differences(actual[child_key], expected[child_key], tolerances, child_path, child_key)
    if isinstance(expected, dict) and not differences and not has_same_alignment(actual, expected):
        return mismatch
    return differences


def is_equivalent(actual, expected, key, tolerances):
    if key in tolerances and expected is not None:
        return abs(actual - expected) <= tolerances[key]
    if key in FREE_TEXT_KEYS:
        return bool(actual) == bool(expected)
    if key == "time" and EVENT_TIME_PATTERN.fullmatch(expected):
        return bool(EVENT_TIME_PATTERN.fullmatch(actual))
    return key in VARIABLE_KEYS or actual == expected


def has_same_alignment(actual, expected):
    """Compare the positions of two matches or events at one time. Return True for any other pair of objects."""
    if not {"position", "speed", "confidence"} <= expected.keys():
        return True
    delay_s = sum(actual[key] - expected[key] for key in ("at", "from") if key in expected)
    return abs(actual["position"] - expected["position"] - expected["speed"] * delay_s) <= ALIGNMENT_TOLERANCE_S


def assert_matches_release(actual, expected, tolerances=MEASUREMENT_TOLERANCES):
    differences = find_differences(actual, expected, tolerances)
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize(
    ("actual", "expected", "is_match"),
    [
        ({"at": 1.2, "error": "new words"}, {"at": 1.0, "error": "old words"}, True),
        ({"at": 2.0}, {"at": 1.0}, False),
        ({"at": 1}, {"at": 1.0}, False),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, False),
        ({"a": 1, "b": 2}, {"a": 1}, True),
        ({"a": 1}, {"a": 1, "b": 2}, False),
        ({"a": [True]}, {"a": [1]}, False),
        ({"title": "A"}, {"title": "B"}, False),
        ({"time": "2027-01-01 00:00"}, {"time": "2027-01-01T00:00:00.000Z"}, False),
        ({"position": 1.2, "speed": 1, "confidence": 1}, {"position": 1.0, "speed": 1, "confidence": 1}, False),
    ],
)
def test_find_differences_allows_only_the_stated_deviations(actual, expected, is_match):
    assert (not find_differences(actual, expected)) == is_match


def test_queries_match_release_exactly(earmark, workspace):
    assert_matches_release(scenarios.capture_queries(earmark, workspace), load_expected("queries"), tolerances={})


def test_identify_finds_each_stored_track_like_release(earmark, workspace):
    assert_matches_release(scenarios.capture_identify(earmark, workspace), load_expected("identify"))


def test_add_learn_and_remove_match_release(earmark, workspace):
    expected = load_expected("library_changes")
    expected["learn"]["objects"][0]["duration"] = 4.0  # `learn` now trims the silence around a sound

    actual = scenarios.capture_library_changes(earmark, workspace)

    assert_matches_release(actual.pop("learn"), expected.pop("learn"), tolerances={"duration": 0.25})
    assert_matches_release(actual, expected)


def test_separate_matches_release(earmark, workspace):
    assert_matches_release(scenarios.capture_separate(earmark, workspace), load_expected("separate"))


@pytest.mark.parametrize("name", inputs.REPLAY_WRITERS)
def test_replay_events_match_release(earmark, workspace, name):
    assert_matches_release(scenarios.capture_replay(earmark, workspace, name), load_expected(f"replay_{name}"))


def test_demo_matches_release(earmark, workspace):
    assert_matches_release(scenarios.capture_demo(earmark, workspace), load_expected("demo"))


def test_doctor_matches_release(earmark, workspace, pulseaudio):
    pulseaudio.start()

    assert_matches_release(scenarios.capture_doctor(earmark, workspace), load_expected("doctor"))


async def test_mqtt_and_http_match_release(workspace, mosquitto):
    mosquitto.start()
    expected = load_expected("daemon")

    actual = await scenarios.capture_daemon(workspace, mosquitto)

    # The feed extrapolates the position by the wall clock, so only its type is reproducible.
    for outputs in (actual, expected):
        playing = outputs["feed_state"]["state"]["playing"]
        playing["position"] = type(playing["position"])()
    del actual["mqtt_stopped_event_keys"][len(expected["mqtt_stopped_event_keys"]) :]  # added fields
    # The intended differences: the switch's file is named after the input, and a track without a cover has no image.
    expected["state_files"] = ["history.db", "pipe.off"]
    for messages in expected["mqtt_while_playing"], expected["mqtt_after_exit"]:
        (discovery,) = (message for topic, message in messages.items() if topic.startswith("homeassistant/"))
        discovery["payload"]["components"]["cover"]["availability"][1] = {
            "topic": "earmark/kitchen/cover_type",
            "value_template": "{{ 'online' if value else 'offline' }}",
        }
    assert_matches_release(actual, expected)

"""Each of Earmark's own parsers, on mutations of valid text. The slow run tries many more examples."""

import json
import math
import os
import re
from contextlib import suppress
from importlib.resources import files

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from earmark.config.loader import SETTING_TYPES, SettingsError, load_settings
from earmark.daemon.application.checks import check_settings
from earmark.daemon.outputs.mqtt.home_assistant import build_discovery_message
from earmark.index.errors import MetadataError
from earmark.index.media.cue_sheet import parse_cue_sheet
from earmark.index.media.lyrics import MAX_LINE_COUNT, MAX_LINE_LENGTH, parse_lyrics
from earmark.index.media.sidecar_files import read_text_file
from earmark.index.storage.records import decode_lyrics, encode_lyrics

CUE_SHEET = (
    'TITLE "A"\nFILE "a.wav" WAVE\nTRACK 01 AUDIO\nPERFORMER B\nINDEX 01 00:00:00\nTRACK 02 AUDIO\nINDEX 01 03:25:74'
)
LYRICS = "[ar:A]\n[offset:+500]\n[00:01.50][01:02]One <00:02.00>two\n[00:03:25]Three\nplain"
EDGE_CASE_FRAGMENTS = [
    *"\0\n\r\t \"'[]<>:./\\%@#~-+=,",
    "\\u0000",
    "\ufeff",  # byte order mark
    "\u2028",  # a line break for str.splitlines only
    "²",  # a digit that int() rejects
    "٣",  # a non-ASCII digit that int() accepts
    "İ",  # grows when it is lowercased
    "9" * 30,
    "9" * 5000,  # beyond the length limit of int()
    "[" * 2000,  # beyond the recursion limit
]


def load_example_values():
    """Return a valid TOML value for each setting, from the commented lines of the settings template."""
    template = files("earmark.config").joinpath("earmark.toml").read_text()
    values = dict(re.findall(r"^#(\w+) = (.*)$", template, re.MULTILINE))
    assert values.keys() == SETTING_TYPES.keys()
    return values | {"broker": '"mqtts://me:pass%40word@[::1]:8883"'}


@strategies.composite
def mutate_text(draw, text):
    """Replace up to three characters at each of one to four offsets."""
    for _ in range(draw(strategies.integers(1, 4))):
        offset = draw(strategies.integers(0, len(text)))
        fragments = strategies.sampled_from(["", text[: offset // 2], *EDGE_CASE_FRAGMENTS])
        insertion = draw(fragments | strategies.text(max_size=3))
        deleted_count = draw(strategies.integers(0, 3))
        text = text[:offset] + insertion + text[offset + deleted_count :]
    return text


@strategies.composite
def mutate_setting(draw, example_values):
    """Return one line of a settings file with a mutated value."""
    name = draw(strategies.sampled_from(sorted(example_values)))
    return f"{name} = {draw(mutate_text(example_values[name]))}"


@pytest.fixture(params=[50, pytest.param(3000, marks=pytest.mark.slow)])
def run_fuzzer(request):
    """Return a function that calls `check_example` with examples of `strategy`."""
    apply_settings = settings(max_examples=request.param, suppress_health_check=list(HealthCheck))

    def run_examples(strategy, check_example):
        apply_settings(given(strategy)(check_example))()

    return run_examples


def test_cue_sheet_has_ascending_starts_or_is_rejected(run_fuzzer):
    def check_cue_sheet(text):
        with suppress(MetadataError):
            tracks = parse_cue_sheet(text).find_tracks("a.flac", belongs_to_file=True)
            start_times_s = [track.start_s for track in tracks]
            assert start_times_s == sorted(set(start_times_s))
            assert all(0 <= start_s < math.inf for start_s in start_times_s)

    run_fuzzer(mutate_text(CUE_SHEET), check_cue_sheet)


def test_lyrics_are_bounded_ordered_and_survive_encoding(run_fuzzer):
    def check_lyrics(text):
        lyrics = parse_lyrics(text)
        assert list(lyrics.start_times_s) == sorted(set(lyrics.start_times_s))
        assert len(lyrics.lines) <= MAX_LINE_COUNT
        line, _ = lyrics.get_line_at(2.0)
        assert len(line) <= MAX_LINE_LENGTH
        if record := encode_lyrics(lyrics):
            assert decode_lyrics(record) == lyrics

    run_fuzzer(mutate_text(LYRICS), check_lyrics)


def test_sidecar_file_decodes_to_valid_unicode_or_is_rejected(run_fuzzer, tmp_path):
    path = tmp_path / "a.lrc"

    def check_content(content):
        path.write_bytes(content)
        with suppress(MetadataError):
            text, _ = read_text_file(str(path))
            text.encode()  # raises for a lone surrogate
            assert len(text) <= len(content)

    encodings = strategies.sampled_from(["utf-8-sig", "utf-16", "cp1251", "cp932"])
    encoded_lyrics = strategies.builds(str.encode, mutate_text(LYRICS), encodings, strategies.just("replace"))
    run_fuzzer(strategies.binary() | encoded_lyrics, check_content)


def test_settings_are_usable_or_rejected(run_fuzzer, tmp_path):
    config_path = tmp_path / "earmark.toml"

    def check_line(line):
        config_path.write_text(line)
        with suppress(SettingsError):
            loaded = load_settings(config_path, {}, {})
            check_settings(loaded)
            for path in (loaded.library, loaded.state, *loaded.music):
                assert os.path.realpath(path)  # raises for a NUL byte
            _, payload = build_discovery_message(loaded.room, loaded.discovery)
            assert json.loads(payload)

    run_fuzzer(mutate_setting(load_example_values()), check_line)


@pytest.mark.parametrize(
    "line",
    ["room = " + "9" * 5000, "music = " + "[" * 2000, 'library = "a\\u0000"'],
    ids=["huge integer", "deep nesting", "NUL in path"],
)
def test_settings_that_fuzzing_found_are_rejected(tmp_path, line):
    config_path = tmp_path / "earmark.toml"
    config_path.write_text(line)

    with pytest.raises(SettingsError):
        load_settings(config_path, {}, {})

"""Versions of one track within the pipeline and in clips. They diverge at `DIVERGENCE_S`."""

import numpy as np
import pytest

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.engine.events import Started, Stopped
from earmark.engine.identification import identify_recording
from tests.support.recognition import collect_events, run_pipeline, store_track, summarize_plays

DIVERGENCE_S = 8
DIVERGENCE_SAMPLE = DIVERGENCE_S * SAMPLE_RATE_HZ
LEADING_SILENCE_LENGTH = 4700  # not a whole number of frames

ALBUM = generate_music(7, 24)
VERSIONS = {
    "Album": ALBUM[: 16 * SAMPLE_RATE_HZ],
    "Overdub": ALBUM[: 16 * SAMPLE_RATE_HZ] + np.pad(generate_music(8, 8), (DIVERGENCE_SAMPLE, 0)),
    "Edit": np.concatenate([ALBUM[:DIVERGENCE_SAMPLE], ALBUM[16 * SAMPLE_RATE_HZ :]]),
    "Copy": add_noise(ALBUM[: 16 * SAMPLE_RATE_HZ], snr_db=40),
}
PAIRS = [("Album", "Overdub"), ("Overdub", "Album"), ("Album", "Edit"), ("Edit", "Album")]


def store_pair(library, first_title, second_title):
    store_track(library, first_title, VERSIONS[first_title])
    store_track(library, second_title, np.pad(VERSIONS[second_title], (LEADING_SILENCE_LENGTH, 0)))


def record_version(title, start_s=0, end_s=16):
    return add_noise(VERSIONS[title][start_s * SAMPLE_RATE_HZ : end_s * SAMPLE_RATE_HZ], snr_db=5)[:, None]


@pytest.mark.parametrize(("first_added", "played"), PAIRS)
def test_wrong_version_is_superseded_soon_after_the_versions_diverge(empty_library, first_added, played):
    store_pair(empty_library, first_added, played)

    events = collect_events(run_pipeline(empty_library, record_version(played)))

    assert (
        summarize_plays(events) == f"Started {first_added}, Stopped {first_added}, Started {played}, Stopped {played}"
    )
    guess, correction = (event for event in events if isinstance(event, Started))
    superseded, final = (event for event in events if isinstance(event, Stopped))
    assert "version" in guess.undecided
    assert DIVERGENCE_S < correction.at < DIVERGENCE_S + 5
    assert correction.position == pytest.approx(correction.at + LEADING_SILENCE_LENGTH / SAMPLE_RATE_HZ, abs=0.1)
    assert (superseded.superseded, final.superseded) == (True, False)
    assert final.heard == pytest.approx(16, abs=1)


@pytest.mark.parametrize(("played", "other"), PAIRS)
def test_right_version_continues_and_becomes_decided(empty_library, played, other):
    store_pair(empty_library, played, other)
    events = collect_events(run_pipeline(empty_library, record_version(played)))
    assert summarize_plays(events) == f"Started {played}, Stopped {played}"
    assert "version" in events[0].undecided
    assert "version" not in events[-2].undecided


def test_copies_of_one_recording_are_not_versions(empty_library):
    store_pair(empty_library, "Album", "Copy")
    events = collect_events(run_pipeline(empty_library, record_version("Copy")))
    assert summarize_plays(events) == "Started Album, Stopped Album"
    assert "version" not in events[0].undecided


@pytest.mark.parametrize(("first_added", "played"), PAIRS)
def test_clip_across_the_divergence_names_the_right_version(empty_library, first_added, played):
    store_pair(empty_library, first_added, played)
    with empty_library.open_snapshot() as index:
        match = identify_recording(index, [record_version(played, 3, 13)], SAMPLE_RATE_HZ).match
    assert match.track.title == played


def test_long_recording_lists_one_play_of_the_right_version(empty_library):
    store_pair(empty_library, "Album", "Overdub")
    recording = np.pad(record_version("Overdub"), ((0, 2 * SAMPLE_RATE_HZ), (0, 0)))
    with empty_library.open_snapshot() as index:
        (play,) = identify_recording(index, [recording], SAMPLE_RATE_HZ).plays
    assert play.match.track.title == "Overdub"
    assert (play.begins, play.ends) == pytest.approx((0, 16), abs=1)

"""The pipeline with one microphone, on generated music in noise."""

from itertools import pairwise

import numpy as np
import pytest
import soxr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.engine.pipeline import Controls, Pipeline
from earmark.engine.timeline import PlaybackPosition
from tests.support.audio_files import generate_silence, get_excerpt
from tests.support.recognition import collect_events, run_pipeline, store_track, summarize_plays

TWO_PLAYS_OF_FIRST = "Started First, Stopped First, Started First, Stopped First"


def create_input(*parts):
    return add_noise(np.concatenate(parts), snr_db=10)[:, None]


def recognize_parts(library, *parts, **options):
    return collect_events(run_pipeline(library, create_input(*parts), **options))


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 16 * SAMPLE_RATE_HZ), max_size=30).map(sorted))
def test_block_size_does_not_change_the_events(library, split_indices):
    parts = get_excerpt("First", 3, 8), generate_silence(4), get_excerpt("Third", 9, 4)
    assert recognize_parts(library, *parts, split_indices=split_indices) == recognize_parts(library, *parts)


def test_reporting_matched_peaks_does_not_change_the_events(library):
    samples = create_input(generate_silence(4), get_excerpt("First", 3, 20), generate_silence(4))
    results = run_pipeline(library, samples, controls={"report_matched_peaks": True})
    plain_results = run_pipeline(library, samples)
    assert collect_events(results) == collect_events(plain_results)
    assert not plain_results[0].matched_peaks
    matched_seconds = {int(peak.time_s) for peak in results[0].matched_peaks}
    assert set(range(6, 24)) <= matched_seconds


def test_play_starts_and_stops_promptly_at_the_right_position(library):
    started, stopped = recognize_parts(library, generate_silence(12), get_excerpt("Second", 5, 20), generate_silence(8))
    assert 12 < started.at < 14
    assert started.position == pytest.approx(started.at - 7, abs=0.04)
    assert 32 < stopped.at < 35.5
    assert (stopped.position, stopped.heard) == pytest.approx((25, 20), abs=1)


def test_noise_burst_does_not_stop_a_play(library):
    music = get_excerpt("First", 0, 24).copy()
    burst = slice(10 * SAMPLE_RATE_HZ, 15 * SAMPLE_RATE_HZ)
    music[burst] = add_noise(music[burst], snr_db=-25, seed=1)
    assert summarize_plays(recognize_parts(library, music)) == "Started First, Stopped First"


def test_quiet_passage_does_not_stop_a_play(empty_library):
    gains = np.repeat(np.float32([1, 0.003, 1]), np.array([10, 8, 8]) * SAMPLE_RATE_HZ)
    music = generate_music(9, 26) * gains
    store_track(empty_library, "Quiet", music)
    assert summarize_plays(recognize_parts(empty_library, music)) == "Started Quiet, Stopped Quiet"


def test_pause_stops_a_play_and_resuming_starts_another(library):
    events = recognize_parts(library, get_excerpt("First", 0, 10), generate_silence(8), get_excerpt("First", 10, 8))
    assert summarize_plays(events) == TWO_PLAYS_OF_FIRST
    assert events[2].position == pytest.approx(events[2].at - 8, abs=0.05)


@pytest.mark.parametrize("target_s", [1, 20])
def test_seek_is_reported_as_moved(library, target_s):
    events = recognize_parts(library, get_excerpt("First", 5, 10), get_excerpt("First", target_s, 8))
    assert summarize_plays(events) == "Started First, Moved First, Stopped First"
    assert events[1].position == pytest.approx(events[1].at - 10 + target_s, abs=0.05)


def test_replay_of_a_track_is_a_second_play(library):
    events = recognize_parts(library, get_excerpt("First", 20, 10), get_excerpt("First", 0, 8))
    assert summarize_plays(events) == TWO_PLAYS_OF_FIRST


def test_gapless_change_of_track_is_found_promptly(library):
    events = recognize_parts(library, get_excerpt("First", 20, 10), get_excerpt("Second", 0, 8))
    assert summarize_plays(events) == "Started First, Stopped First, Started Second, Stopped Second"
    assert 10 < events[2].at < 12.5


def test_crossfade_changes_the_track_once(library):
    fade_in = np.linspace(0, 1, 8 * SAMPLE_RATE_HZ, dtype=np.float32)
    crossfade = (1 - fade_in) * get_excerpt("First", 18, 8) + fade_in * get_excerpt("Third", 0, 8)
    events = recognize_parts(library, get_excerpt("First", 10, 8), crossfade, get_excerpt("Third", 8, 8))
    assert summarize_plays(events) == "Started First, Stopped First, Started Third, Stopped Third"


def test_duplicate_is_taken_from_the_album_that_plays(empty_library):
    for album in ("Single", "Album", "Best of"):
        store_track(empty_library, "Hit", add_noise(generate_music(7, 15), snr_db=40, seed=len(album)), album)
    store_track(empty_library, "Opener", generate_music(8, 8), "Album")
    events = recognize_parts(empty_library, generate_music(8, 8), generate_music(7, 15))
    assert summarize_plays(events) == "Started Opener, Stopped Opener, Started Hit, Stopped Hit"
    assert events[2].track.album == "Album"


@pytest.mark.parametrize("start_s", [1, 19])
def test_chorus_is_distinguished_from_its_repetition_once_they_diverge(empty_library, start_s):
    chorus = generate_music(7, 10)
    song = np.concatenate([chorus, generate_music(8, 8), chorus, generate_music(9, 8)])
    store_track(empty_library, "Song", song)
    events = recognize_parts(empty_library, song[start_s * SAMPLE_RATE_HZ : (start_s + 16) * SAMPLE_RATE_HZ])
    assert summarize_plays(events).replace("Moved Song, ", "") == "Started Song, Stopped Song"
    assert events[-2].position == pytest.approx(events[-2].at + start_s, abs=0.1)


def test_published_position_follows_a_drifting_turntable(empty_library):
    music = generate_music(7, 90)
    store_track(empty_library, "Side", music)
    read_positions = np.cumsum(np.linspace(1.004, 1.016, 85 * SAMPLE_RATE_HZ))
    oversampled = soxr.resample(music, SAMPLE_RATE_HZ, 4 * SAMPLE_RATE_HZ)
    played = np.interp(4 * read_positions, np.arange(len(oversampled)), oversampled).astype(np.float32)

    events = recognize_parts(empty_library, played)

    assert summarize_plays(events) == "Started Side, Stopped Side"
    for event, next_event in pairwise(events):
        predicted_s = PlaybackPosition(event.at, event.position, event.speed).extrapolate(next_event.at)
        expected_s = read_positions[min(int(next_event.at * SAMPLE_RATE_HZ), len(played) - 1)] / SAMPLE_RATE_HZ
        assert predicted_s == pytest.approx(expected_s, abs=0.25)


def test_unknown_music_from_the_same_generator_starts_no_play(library):
    assert recognize_parts(library, *(generate_music(seed, 10) for seed in range(10, 16))) == []


def test_play_continues_through_a_dropout(library):
    samples = create_input(get_excerpt("First", 0, 30))
    with library.open_snapshot() as snapshot:
        pipeline = Pipeline(SAMPLE_RATE_HZ, 1)
        results = [
            pipeline.process_block(block, Controls(snapshot, capture_time_s=1000 + second))
            for second, block in enumerate(np.split(samples, 30))
            if not 10 <= second < 20
        ]
        events = collect_events([*results, pipeline.finish_stream()])
    assert summarize_plays(events) == "Started First, Stopped First"
    assert events[-1].heard == pytest.approx(30, abs=1)


def generate_modulated_noise(duration_s):
    """Return `(samples, 1)` of noise whose level changes too often to count as stationary."""
    gains = np.repeat(np.resize([1, 0.1, 0.1, 0.1], duration_s), SAMPLE_RATE_HZ)
    noise = np.random.default_rng(duration_s).standard_normal(len(gains)) * gains
    return np.float32(noise / noise.std())[:, None]


@pytest.mark.parametrize(("snr_db", "max_delay_s"), [(10, 2), (-15, 9)])
def test_music_is_found_after_high_rate_mode_has_ended(library, snr_db, max_delay_s):
    music = get_excerpt("Second", 5, 12)[:, None]
    noisy_music = generate_modulated_noise(12) + music * np.float32(10 ** (snr_db / 20) / music.std())
    started, *_ = collect_events(run_pipeline(library, np.concatenate([generate_modulated_noise(64), noisy_music])))
    assert started.track.title == "Second"
    assert 64 < started.at < 64 + max_delay_s

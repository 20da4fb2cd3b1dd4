from functools import cache

import numpy as np
import pytest

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.index.ingest.side_splitting import split_side, split_side_at_times
from tests.support.record_sides import TRACK_TIMES_S, generate_side, get_slice

GAPLESS_TIMES_S = ((6, 26), (26, 48.5), (48.5, 72))


@cache
def extract_side_peaks(track_times_s=TRACK_TIMES_S):
    return extract_peaks([generate_side(track_times_s)])


def assert_times(segments, expected_times_s):
    times_s = np.array([(segment.start_s, segment.end_s) for segment in segments])
    assert times_s == pytest.approx(np.array(expected_times_s), abs=1)


def test_split_side_finds_gaps_but_not_quiet_passage():
    assert_times(split_side(extract_side_peaks()), TRACK_TIMES_S)


@pytest.mark.parametrize(
    ("track_count", "expected_times_s"), [(1, [(6, 72)]), (2, [(6, 48.5), (52, 72)]), (5, TRACK_TIMES_S)]
)
def test_split_side_keeps_longest_gaps_and_invents_none(track_count, expected_times_s):
    assert_times(split_side(extract_side_peaks(), track_count), expected_times_s)


def test_split_side_ignores_noise_of_lifted_stylus_and_stray_tone():
    amplifier_noise = 2e-5 * np.random.default_rng(1).standard_normal(40 * SAMPLE_RATE_HZ, np.float32)
    samples = np.concatenate([amplifier_noise, generate_side(), amplifier_noise])
    samples[get_slice(128, 128.5)] += 0.01 * np.sin(0.3 * np.arange(SAMPLE_RATE_HZ // 2))

    assert_times(split_side(extract_peaks([samples])), np.add(TRACK_TIMES_S, 40))


@pytest.mark.parametrize("passage_s", [(0, 5), (7, 8), (7, 25)])
def test_split_side_keeps_recording_without_gaps_whole(passage_s):
    peaks = extract_peaks([generate_side()[get_slice(*passage_s)]])

    assert_times(split_side(peaks), [(0, passage_s[1] - passage_s[0])])


@pytest.mark.parametrize("start_times_s", [(0, 20, 47), (0, 28.5, 52), (600, 622, 646)])
def test_cue_times_move_to_gaps_from_either_origin(start_times_s):
    assert_times(split_side_at_times(extract_side_peaks(), start_times_s), TRACK_TIMES_S)


def test_cue_times_split_side_without_gaps():
    assert_times(split_side_at_times(extract_side_peaks(GAPLESS_TIMES_S), (0, 20, 42.5)), GAPLESS_TIMES_S)


@pytest.mark.parametrize("start_times_s", [(0, 22, 46, 200), (0, 10, 61)])
def test_cue_times_of_another_side_are_refused(start_times_s):
    assert split_side_at_times(extract_side_peaks(), start_times_s) is None

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from earmark.dsp.localization.gcc_phat import TdoaEstimate
from earmark.dsp.localization.source_tracker import (
    EXTRA_SOURCE_INDEX,
    INACTIVITY_TIMEOUT_S,
    UPDATE_INTERVAL_S,
    SourceTracker,
    compute_tdoa_distance,
)

MUSIC_INDEX = 0
SPEECH_INDEX = 1
EAST = np.float32([0, 2, 4, 2])
NORTH = np.float32([0, -2, 0, 2])
WEST = -EAST


def run_updates(tracker, update_count, *, coherence=0.5, **tdoas_by_kind):
    """Repeat estimates whose votes have weight 0.5, and return all changed source indices."""
    estimates = {kind: TdoaEstimate(tdoas, coherence, spectral_coverage=0.25) for kind, tdoas in tdoas_by_kind.items()}
    return [index for _ in range(update_count) for index in tracker.update_sources(estimates)]


def alternate_talkers(tracker, turn_count):
    return [
        index for _ in range(turn_count) for tdoas in (NORTH, WEST) for index in run_updates(tracker, 1, speech=tdoas)
    ]


def test_tdoa_distance_is_the_rms_over_channel_pairs():
    other = np.float32([1, 0.5, 3, -2])
    differences = [first - second for first, second in itertools.combinations(EAST - other, 2)]

    assert compute_tdoa_distance(EAST, other) == pytest.approx(np.sqrt(np.mean(np.square(differences))))


def test_each_kind_is_assigned_to_its_own_source_index():
    tracker = SourceTracker()

    assert run_updates(tracker, 5, music=EAST, speech=NORTH) == []

    assert tracker.kinds == ("music", "speech", "other")
    music, speech, other = tracker.assignments
    assert_allclose([music.tdoas, speech.tdoas], [EAST, NORTH])
    assert other is None


def test_incoherent_estimates_are_ignored():
    tracker = SourceTracker()

    run_updates(tracker, 50, coherence=0.15, music=EAST)

    assert tracker.assignments == (None, None, None)


def test_one_vote_does_not_confirm_a_source():
    tracker = SourceTracker()

    run_updates(tracker, 1, music=EAST)
    assert not tracker.assignments[MUSIC_INDEX].is_confirmed
    run_updates(tracker, 1, music=EAST)
    assert tracker.assignments[MUSIC_INDEX].is_confirmed


def test_centroid_follows_a_small_movement():
    tracker = SourceTracker()
    shifted = EAST + np.float32([0, 0.25, 0, 0])
    run_updates(tracker, 10, music=EAST)

    assert run_updates(tracker, 40, music=shifted) == []
    assert_allclose(tracker.assignments[MUSIC_INDEX].tdoas, shifted, atol=0.01)


def test_relocated_talker_keeps_the_source_index():
    tracker = SourceTracker()
    run_updates(tracker, 20, speech=NORTH)

    assert run_updates(tracker, 5, speech=WEST) == [SPEECH_INDEX]
    assert len(tracker.kinds) == 3
    assert_allclose(tracker.assignments[SPEECH_INDEX].tdoas, WEST)


def test_alternating_talkers_get_two_source_indices():
    tracker = SourceTracker()

    assert alternate_talkers(tracker, 10) == [SPEECH_INDEX, EXTRA_SOURCE_INDEX]

    assert tracker.kinds == ("music", "speech", "other", "speech")
    assert_allclose(tracker.assignments[SPEECH_INDEX].tdoas, NORTH)
    assert_allclose(tracker.assignments[EXTRA_SOURCE_INDEX].tdoas, WEST)


def test_established_extra_source_is_released_after_the_inactivity_timeout():
    tracker = SourceTracker()
    alternate_talkers(tracker, 40)
    timeout_updates = int(INACTIVITY_TIMEOUT_S / UPDATE_INTERVAL_S)

    run_updates(tracker, timeout_updates, speech=NORTH)
    assert len(tracker.kinds) == 4
    run_updates(tracker, 1, speech=NORTH)
    assert len(tracker.kinds) == 3
    assert_allclose(tracker.assignments[SPEECH_INDEX].tdoas, NORTH)


def test_spurious_extra_source_is_released_before_the_inactivity_timeout():
    tracker = SourceTracker()
    alternate_talkers(tracker, 4)
    assert len(tracker.kinds) == 4

    run_updates(tracker, 100, speech=NORTH)

    assert len(tracker.kinds) == 3


def test_extra_source_moves_down_when_the_first_of_its_kind_is_released():
    tracker = SourceTracker()
    alternate_talkers(tracker, 10)

    assert run_updates(tracker, 15, music=NORTH) == [SPEECH_INDEX]

    assert tracker.kinds == ("music", "speech", "other")
    assert_allclose([cluster.tdoas for cluster in tracker.assignments[:2]], [NORTH, WEST])


@pytest.mark.parametrize("tdoas", [EAST, 0.6 * EAST], ids=["singer", "floor-reflection"])
def test_speech_from_the_direction_of_the_music_is_not_a_source(tdoas):
    tracker = SourceTracker()
    run_updates(tracker, 20, music=EAST)

    run_updates(tracker, 10, music=EAST, speech=tdoas)

    assert tracker.assignments[MUSIC_INDEX].kind == "music"
    assert tracker.assignments[SPEECH_INDEX] is None

import logging

import pytest

from earmark.engine.decision import DecisionPolicy
from earmark.engine.parameters import DecisionParameters

FRAMES_PER_TRACK = 3750  # 4 min


def create_policy(track_count=100):
    return DecisionPolicy(track_count * FRAMES_PER_TRACK, DecisionParameters())


@pytest.mark.parametrize(("track_count", "clip_threshold", "live_threshold"), [(100, 6.7, 11.0), (10_000, 8.0, 11.7)])
def test_thresholds_equal_the_documented_values(track_count, clip_threshold, live_threshold):
    policy = create_policy(track_count)
    assert policy.decide_clip(0, None, is_featureless=False).threshold == pytest.approx(clip_threshold, abs=0.05)
    assert policy.decide_live(0, follows_unknown_music=False).threshold == pytest.approx(live_threshold, abs=0.05)


@pytest.mark.parametrize(
    ("score", "runner_up_score", "is_featureless", "expected_score", "expected_accepted"),
    [
        (7.0, None, False, 7.0, True),
        (6.5, None, False, 6.5, False),
        (7.0, 1.5, False, 7.0, True),  # a typical runner-up changes nothing
        (10.0, 6.0, False, 6.0, False),
        (12.0, 6.0, False, 8.0, True),
        (40.0, 39.0, False, 24.0, True),  # the runner-up shares a passage
        (10.0, None, True, 6.0, False),
    ],
)
def test_clip_is_decided_by_its_margin(score, runner_up_score, is_featureless, expected_score, expected_accepted):
    decision = create_policy().decide_clip(score, runner_up_score, is_featureless=is_featureless)
    assert (decision.score, decision.accepted) == (expected_score, expected_accepted)


@pytest.mark.parametrize(("score", "expected"), [(7.0, False), (13.0, False), (13.5, True)])
def test_only_a_clip_far_above_the_threshold_is_conclusive(score, expected):
    policy = create_policy()
    assert policy.is_conclusive(policy.decide_clip(score, None, is_featureless=False)) == expected


@pytest.mark.parametrize(
    ("score", "follows_unknown_music", "expected"),
    [(10.9, False, False), (11.1, False, True), (11.1, True, False), (24.9, True, False), (25.1, True, True)],
)
def test_live_match_needs_more_within_unknown_music(score, follows_unknown_music, expected):
    assert create_policy().decide_live(score, follows_unknown_music=follows_unknown_music).accepted == expected


@pytest.mark.parametrize("track_count", [1, 1_000_000])
def test_tests_of_the_tracked_track_ignore_the_index_size(track_count):
    policy = create_policy(track_count)
    assert [policy.decide_continuation(score).accepted for score in (10.9, 11.1)] == [False, True]
    assert [policy.decide_realignment(score).accepted for score in (6.6, 6.8)] == [False, True]


@pytest.mark.parametrize(
    ("score", "best_score", "expected"), [(2.9, 2.9, False), (3.2, 3.2, True), (7.9, 10, False), (8.1, 10, True)]
)
def test_fetch_needs_a_lower_score_that_is_close_to_the_best(score, best_score, expected):
    assert create_policy().decide_fetch(score, best_score).accepted == expected


def test_confidence_rises_with_the_score():
    confidences = [create_policy().compute_live_confidence(score) for score in (0, 6, 11, 30)]
    assert confidences == pytest.approx([0.018, 0.60, 0.984, 1], abs=0.005)


def test_decision_is_logged_at_debug_level(caplog):
    with caplog.at_level(logging.DEBUG, "earmark.engine.decision"):
        create_policy().decide_live(12.0, follows_unknown_music=True)
    assert "accepted=False, score=12.0" in caplog.text
    assert "unknown music" in caplog.text

import pytest

from earmark.engine.parameters import TrackerParameters
from earmark.engine.tracking.cusum import PlaybackCusum


def count_frames_to_alarm(frame_score, relative_level, max_frame_count=2000):
    cusum = PlaybackCusum(mean_frame_score=2, mean_relative_level=0, parameters=TrackerParameters())
    for frame_count in range(1, max_frame_count):
        cusum.update_statistic(frame_score, relative_level, frame_count=1)
        if cusum.statistic >= 1:
            return frame_count
    return None


@pytest.mark.parametrize(
    ("frame_score", "relative_level", "expected_frame_count"),
    [
        (2, 0, None),  # the track continues
        (0.5, 0, None),  # weaker, but above the drift
        (0, 0, 92),  # silence
        (0, -5, 610),  # a masker delays the alarm, but not indefinitely
        (-50, 0, 24),  # other music, limited by the maximum increment
    ],
)
def test_cusum_alarm_delay_depends_on_the_evidence(frame_score, relative_level, expected_frame_count):
    assert count_frames_to_alarm(frame_score, relative_level) == pytest.approx(expected_frame_count, abs=1)


def test_cusum_returns_to_zero_when_the_track_reappears():
    cusum = PlaybackCusum(mean_frame_score=2, mean_relative_level=0, parameters=TrackerParameters())
    cusum.update_statistic(frame_score=0, relative_level=0, frame_count=40)
    assert cusum.statistic == pytest.approx(0.4375)
    cusum.update_statistic(frame_score=2, relative_level=0, frame_count=12)
    assert cusum.statistic == 0

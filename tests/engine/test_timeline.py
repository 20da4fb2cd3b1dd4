import pytest

from earmark.engine.parameters import DropoutParameters
from earmark.engine.timeline import PlaybackPosition, Timeline


def test_position_is_extrapolated_at_its_speed():
    assert PlaybackPosition(time_s=10, position_s=3, speed=1.5).extrapolate(14) == 9


def test_step_in_the_clock_offset_is_a_dropout():
    timeline = Timeline(DropoutParameters())
    timeline.record_clock_offset(0, 1000)
    timeline.record_clock_offset(20, 1060)
    assert [timeline.sum_dropouts(*span) for span in ((0, 19), (0, 20), (20, 30))] == [0, 60, 0]
    assert [timeline.is_recovering(time_s) for time_s in (21, 32, 33)] == [True, True, False]


def test_clock_drift_is_summed_but_starts_no_recovery():
    timeline = Timeline(DropoutParameters())
    for time_s in range(10_000):
        timeline.record_clock_offset(time_s, time_s * 1e-4)
        assert not timeline.is_recovering(time_s)
    assert timeline.sum_dropouts(0, 10_000) == pytest.approx(1, abs=0.26)

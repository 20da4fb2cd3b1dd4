import pytest

from earmark.daemon.runtime.clock import WallClock


@pytest.mark.parametrize(
    ("unix_time_s", "descheduled_s", "expected_jump_s"),
    [(1010.0, 0.0, 0.0), (1010.5, 0.0, 0.0), (1070.0, 0.0, 60.0), (950.0, 0.0, -60.0), (1070.0, 60.0, 0.0)],
)
def test_synchronize_reports_only_real_jumps(unix_time_s, descheduled_s, expected_jump_s):
    unix_times_s = iter([1000.0, unix_time_s])
    monotonic_times_s = iter([0.0, 10.0, 10.0 + descheduled_s])
    clock = WallClock(unix_times_s.__next__, monotonic_times_s.__next__)

    assert clock.update_offset() == expected_jump_s
    assert clock.convert_to_unix_time(10.0) == 1010.0 + expected_jump_s

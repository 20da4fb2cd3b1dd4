import pytest

from earmark.daemon.inputs.pacing import MAX_BURST_DURATION_S, MAX_SPEED, Pacer


@pytest.mark.parametrize(
    ("arrival_interval_s", "expected_delay_s"), [(0.0, 100 / MAX_SPEED - MAX_BURST_DURATION_S), (0.99, 0.0)]
)
def test_pacer_delays_a_burst_but_not_a_fast_clock(arrival_interval_s, expected_delay_s):
    intervals_s = []
    delays_s = []
    pacer = Pacer(get_time=lambda: sum(intervals_s) + sum(delays_s), sleep=delays_s.append)

    for _ in range(100):
        intervals_s.append(arrival_interval_s)
        pacer.wait_for_block(1.0)

    assert sum(delays_s) == pytest.approx(expected_delay_s)

from earmark.daemon.runtime.backoff import ExponentialBackoff


def test_backoff_doubles_up_to_the_maximum_and_resets():
    backoff = ExponentialBackoff(initial_delay_s=0.5, max_delay_s=3.0)

    assert [backoff.get_next_delay_s() for _ in range(5)] == [0.5, 1.0, 2.0, 3.0, 3.0]
    backoff.reset()
    assert backoff.get_next_delay_s() == 0.5

from itertools import groupby

from earmark.engine.load_shedding import LoadShedder

STAGE_COSTS = {"sweep": 0.5, "separation": 0.3, "warps": 0.1, "hashes": 0.1}  # shares of the full load


def simulate_machine(shedder, full_load, duration_s):
    """Return the sequence of distinct `shed` values, and the largest lag behind real time in seconds."""
    shed_values = []
    lag_s = 0
    max_lag_s = 0
    for _ in range(duration_s):
        load = full_load * sum(cost for stage, cost in STAGE_COSTS.items() if stage not in shedder.load_level.shed)
        shedder.record_block(audio_duration_s=1, processing_time_s=load)
        lag_s = max(0, lag_s + load - 1)
        max_lag_s = max(max_lag_s, lag_s)
        shed_values.append(shedder.load_level.shed)
    return [shed for shed, _ in groupby(shed_values)], max_lag_s


def test_shedder_ignores_a_single_stall():
    shedder = LoadShedder()
    shedder.record_block(audio_duration_s=0.1, processing_time_s=60)
    assert simulate_machine(shedder, full_load=0.6, duration_s=600)[0] == [()]


def test_shedder_drops_correlation_and_then_separation_before_the_lag_grows():
    shed_values, max_lag_s = simulate_machine(LoadShedder(), full_load=2, duration_s=600)
    assert shed_values == [(), ("sweep",), ("sweep", "separation")]
    assert max_lag_s < 3


def test_shedder_with_audio_output_drops_separation_last():
    shedder = LoadShedder(has_audio_output=True)
    levels = []
    for _ in range(60):
        shedder.record_block(audio_duration_s=1, processing_time_s=2)
        levels.append(shedder.load_level)

    search_stages = ("sweep", "warps", "hashes")
    shed_values = [shed for shed, _ in groupby(level.shed for level in levels) if shed]
    assert shed_values == [search_stages[:1], search_stages[:2], search_stages, (*search_stages, "separation")]
    assert all(level.separation_enabled == ("separation" not in level.shed) for level in levels)


def test_shedder_restores_work_when_the_load_falls():
    shedder = LoadShedder()
    simulate_machine(shedder, full_load=2, duration_s=60)
    assert simulate_machine(shedder, full_load=0.1, duration_s=300)[0][-1] == ()


def test_shedder_backs_off_after_failed_probes():
    shedder = LoadShedder()
    probe_count = 0
    for _ in range(6 * 3600):
        was_shedding = bool(shedder.load_level.shed)
        shedder.record_block(audio_duration_s=1, processing_time_s=0.1 if was_shedding else 2)
        probe_count += was_shedding and not shedder.load_level.shed
    assert 3 < probe_count < 12

from itertools import islice

from hypothesis import given
from hypothesis import strategies as st

from earmark.engine.retrieval.candidate import Warp
from earmark.engine.retrieval.warp_grid import (
    SMALL_RESAMPLING_WARPS,
    WIDE_WARPS,
    generate_live_warps,
    select_remote_warps,
)

ALL_WARPS = {*SMALL_RESAMPLING_WARPS, *WIDE_WARPS}


@given(st.floats(0.9, 1.1))
def test_grid_covers_every_resampling_tempo_and_pitch_change(factor):
    for speed, pitch in ((factor, factor), (factor, 1), (1, factor)):
        assert any(
            abs(warp.speed - speed) < 0.01251 and abs(warp.pitch - pitch) < 0.00201 for warp in [Warp(), *ALL_WARPS]
        )


def test_live_search_reaches_every_warp_in_four_cycles():
    assert set(islice(generate_live_warps(wide_warps_per_cycle=25), 4 * 35)) == ALL_WARPS


def test_remote_queries_reach_every_warp_even_if_each_tries_only_one():
    assert {select_remote_warps(number)[0] for number in range(2 * len(WIDE_WARPS))} == ALL_WARPS

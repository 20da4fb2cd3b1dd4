import math

import pytest
import soxr

from earmark.dsp.constants import HOP_S, SAMPLE_RATE_HZ
from earmark.engine.retrieval.candidate import Warp, get_warp
from earmark.engine.retrieval.hash_search import MIN_QUERY_WORK, HashSearch
from tests.support.audio_files import get_excerpt
from tests.support.recognition import compute_likelihood


@pytest.mark.parametrize("speed", [1.0, 1.06])
def test_hash_search_finds_track_offset_and_warp(library, speed):
    query = soxr.resample(get_excerpt("Third", 11, 4), SAMPLE_RATE_HZ * speed, SAMPLE_RATE_HZ)
    with library.open_snapshot() as snapshot:
        search = HashSearch(snapshot, compute_likelihood(query), start_frame=0)
        best = search.search_warps([Warp(), Warp(1.06, 1.06)], math.inf, depth=12, offsets_per_segment=4).candidates[0]
        assert snapshot.get_track(best.track_key).title == "Third"
    assert get_warp(best.alignment) == Warp(speed, speed)
    assert best.alignment.offset_frames == pytest.approx(11 / HOP_S, abs=1.5)


def test_hash_search_of_an_empty_index_still_spends_its_budget(empty_library):
    warps = iter([Warp()] * 10)
    with empty_library.open_snapshot() as snapshot:
        search = HashSearch(snapshot, compute_likelihood(get_excerpt("First", 0, 2)), start_frame=0)
        assert search.search_warps(warps, 3 * MIN_QUERY_WORK, 12, 4) == ([], 3 * MIN_QUERY_WORK)
    assert len(list(warps)) == 7

import pytest

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.matching.alignment import Alignment
from earmark.engine.retrieval.candidate import Candidate
from earmark.engine.retrieval.correlation_search import CorrelationSearch
from tests.support.recognition import UnhashedIndex, compute_likelihood

WORK_FOR_ONE_TRACK = 500


@pytest.fixture(scope="module")
def index():
    index = UnhashedIndex()
    for seed in (1, 2, 3):
        index.add_track(str(seed), generate_music(seed, 10))
    return index


@pytest.fixture(scope="module")
def likelihood():
    return compute_likelihood(add_noise(generate_music(2, 10)[64 * HOP_LENGTH : 128 * HOP_LENGTH], snr_db=-10))


def test_correlation_finds_faint_music_without_hashes(index, likelihood):
    result = CorrelationSearch(index).search_index(likelihood, 0, work_limit=1e6)
    assert result.candidates[0] == Candidate(2, Alignment(64))


def test_small_budget_covers_likely_tracks_first_and_the_rest_in_turn(index, likelihood):
    search = CorrelationSearch(index)
    results = [search.search_index(likelihood, 0, WORK_FOR_ONE_TRACK, likely) for likely in ([], [1], [], [])]
    assert [[candidate.track_key for candidate in result.candidates] for result in results] == [[2], [1], [3], [1]]

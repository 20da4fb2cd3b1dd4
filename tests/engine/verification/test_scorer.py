import pytest

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.matching.alignment import Alignment
from earmark.engine.parameters import DEFAULT_PARAMETERS
from earmark.engine.retrieval.candidate import Candidate
from earmark.engine.verification.scorer import CandidateScorer, QueryWindow
from tests.support.recognition import UnhashedIndex, compute_likelihood

OFFSET_FRAMES = 50


@pytest.fixture(scope="module")
def index():
    """Tracks 1 and 3 are identical."""
    index = UnhashedIndex()
    for seed in (0, 1, 0):
        index.add_track(str(seed), generate_music(seed, 10))
    return index


def create_scorer(index, explained_scores=0.0):
    query = add_noise(generate_music(0, 10)[OFFSET_FRAMES * HOP_LENGTH :][: 48 * HOP_LENGTH], snr_db=0)
    window = QueryWindow(compute_likelihood(query), 0, "whole", explained_scores)
    return CandidateScorer(index.get_peaks, window, DEFAULT_PARAMETERS)


def test_ranking_corrects_the_offset_and_lists_each_track_once(index):
    candidates = [Candidate(key, Alignment(OFFSET_FRAMES + error)) for key in (3, 2, 1) for error in (-1, 30)]
    ranked = create_scorer(index).rank_candidates(candidates)
    assert [candidate.track_key for candidate in ranked] == [1, 3, 2]
    assert ranked[0].alignment == pytest.approx(Alignment(OFFSET_FRAMES), abs=1)
    assert ranked[0].score == ranked[1].score > 20
    assert ranked[2].score < 2


def test_explained_frames_give_no_evidence(index):
    assert create_scorer(index, explained_scores=100.0).score_candidate(1, Alignment(OFFSET_FRAMES)).score < 0

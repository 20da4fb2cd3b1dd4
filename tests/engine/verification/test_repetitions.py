import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.matching.alignment import Alignment
from earmark.engine.parameters import DEFAULT_PARAMETERS
from earmark.engine.verification.repetitions import RepetitionSearch
from tests.support.recognition import compute_likelihood

SECTION_FRAMES = 80


@pytest.mark.parametrize(("is_new_play", "expected_offset_frames"), [(True, 0), (False, 2 * SECTION_FRAMES)])
def test_new_play_takes_the_first_chorus_and_a_continuing_one_its_context(is_new_play, expected_offset_frames):
    first_verse, chorus, second_verse = (generate_music(seed, 6)[: SECTION_FRAMES * HOP_LENGTH] for seed in range(3))
    peaks = extract_peaks([first_verse, chorus, second_verse, chorus])
    likelihood = compute_likelihood(np.concatenate([second_verse, chorus]))
    search = RepetitionSearch(likelihood, SECTION_FRAMES, peaks, Alignment(2 * SECTION_FRAMES), DEFAULT_PARAMETERS)
    assert search.list_repetitions(score_ratio=0.8) == [Alignment(0)]
    assert search.select_alignment(is_new_play=is_new_play) == Alignment(expected_offset_frames)

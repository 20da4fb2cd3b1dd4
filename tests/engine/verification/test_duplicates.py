import numpy as np
import pytest

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.matching.alignment import Alignment
from earmark.engine.parameters import VerificationParameters
from earmark.engine.verification.duplicates import DuplicateDetector
from earmark.engine.verification.scorer import ScoredCandidate
from earmark.index.track import Track
from tests.support.recognition import UnhashedIndex

LEADING_FRAMES = 21
SINGLE = ScoredCandidate(29.0, 1, Alignment(0), 0)
ALBUM_COPY = ScoredCandidate(30.0, 2, Alignment(LEADING_FRAMES), 0)
OTHER_RECORDING = ScoredCandidate(28.0, 3, Alignment(0), 0)


@pytest.fixture(scope="module")
def detector():
    index = UnhashedIndex()
    music = generate_music(0, 10)
    index.add_track("Hit", music, "Single")
    index.add_track("Hit", np.pad(add_noise(music, snr_db=40), (LEADING_FRAMES * HOP_LENGTH, 0)), "Album")
    index.add_track("Other", generate_music(1, 10), "Compilation")
    return DuplicateDetector(index, query_frame=80, parameters=VerificationParameters())


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (ALBUM_COPY, True),
        (ALBUM_COPY._replace(alignment=Alignment(60)), False),
        (ALBUM_COPY._replace(alignment=Alignment(-500)), False),
        (OTHER_RECORDING, False),
    ],
)
def test_duplicates_are_the_same_passage_of_one_recording(detector, other, expected):
    assert detector.are_duplicates(SINGLE, other) == expected


@pytest.mark.parametrize(("previous_album", "expected_key"), [(None, 1), ("Album", 2), ("Compilation", 1)])
def test_selection_prefers_the_previous_album_and_then_the_oldest_copy(detector, previous_album, expected_key):
    previous_track = previous_album and Track("id", None, "Previous", album=previous_album)
    selected = detector.select_duplicate([ALBUM_COPY, SINGLE, OTHER_RECORDING], previous_track)
    assert (selected.track_key, selected.score) == (expected_key, ALBUM_COPY.score)

import numpy as np
import pytest

from earmark.dsp.constants import FRAMES_PER_BLOCK, FRAMES_PER_GROUP, PEAKS_PER_GROUP
from earmark.dsp.fingerprint.comparison import convert_to_query_peaks, select_exclusive_peaks
from earmark.dsp.fingerprint.peaks import BAND_SHIFT, count_peaks


def create_peaks(*frames_and_bands):
    """Return a fingerprint of three groups, whose peaks rank in the given order."""
    peaks = np.zeros((3, PEAKS_PER_GROUP + 1), np.uint16)
    for frame, band in frames_and_bands:
        group = peaks[frame // FRAMES_PER_GROUP]
        group[np.count_nonzero(group)] = band << BAND_SHIFT | frame % FRAMES_PER_GROUP
    return peaks


def test_query_peaks_keep_their_order_within_each_block():
    query_peaks = convert_to_query_peaks(create_peaks((5, 100), (2, 200), (4, 300), (9, 400)))
    decoded = [[divmod(code, FRAMES_PER_BLOCK) for code in block if code] for block in query_peaks.tolist()]
    assert decoded == [[(200, 2)], [(100, 1), (300, 0)], [(400, 1)], [], [], []]


@pytest.mark.parametrize(
    ("other_frame", "other_band", "expected_count"),
    [(15, 100, 0), (17, 101, 0), (13, 99, 0), (18, 100, 1), (15, 102, 1)],
)
def test_peak_is_exclusive_unless_the_other_has_one_nearby(other_frame, other_band, expected_count):
    other_peaks = create_peaks((other_frame, other_band))
    exclusive = select_exclusive_peaks(create_peaks((10, 100)), other_peaks, 5, rank_count=1, tolerance_frames=2)
    assert count_peaks(exclusive) == expected_count


def test_weak_peaks_are_never_exclusive():
    exclusive = select_exclusive_peaks(
        create_peaks((0, 50), (1, 90)), create_peaks(), 0, rank_count=1, tolerance_frames=2
    )
    assert np.array_equal(exclusive, create_peaks((0, 50)))

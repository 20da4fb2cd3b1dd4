import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from earmark.dsp.constants import PEAKS_PER_GROUP
from earmark.dsp.fingerprint.peaks import count_peaks, decode_peaks, get_group_levels, is_featureless, unpack_peaks

# Literal bit patterns, because libraries on disk hold this format.
PEAKS = np.zeros((3, PEAKS_PER_GROUP + 1), np.uint16)
PEAKS[0, 0] = 0b110_0001100100_011  # class 6, band 100, frame 3
PEAKS[2, 0] = 0b001_1111111111_111  # class 1 (prominent), band 1023, frame 7
PEAKS[2, 1] = 0b000_0000010000_000
PEAKS[:, -1] = [0, 900, 1050]


def test_unpack_peaks_returns_every_field_of_non_empty_entries():
    unpacked = unpack_peaks(PEAKS)
    assert unpacked.frames.tolist() == [3, 23, 16]
    assert unpacked.bands.tolist() == [100, 1023, 16]
    assert unpacked.classes.tolist() == [6, 1, 0]
    assert unpacked.ranks.tolist() == [0, 0, 1]


@pytest.mark.parametrize(("start_group", "end_group", "frames"), [(-4, 1, [3]), (1, 99, [23, 16]), (-5, -1, [])])
def test_unpack_peaks_clips_the_group_range(start_group, end_group, frames):
    assert unpack_peaks(PEAKS, start_group, end_group).frames.tolist() == frames


def test_count_peaks_excludes_the_level_column():
    assert count_peaks(PEAKS) == 3


def test_group_levels_are_decoded_to_nepers():
    assert_allclose(get_group_levels(PEAKS), [-9, 0, 1.5])


def test_decode_peaks_inverts_tobytes():
    assert_array_equal(decode_peaks(PEAKS.tobytes()), PEAKS)


@pytest.mark.parametrize(("start_frame", "end_frame", "expected"), [(-20, 15.9, True), (0, 16, False), (24, 99, True)])
def test_passage_is_featureless_without_a_prominent_peak(start_frame, end_frame, expected):
    assert is_featureless(PEAKS, start_frame, end_frame) is expected

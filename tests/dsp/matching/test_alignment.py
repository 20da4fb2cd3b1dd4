import numpy as np
import pytest
from numpy.testing import assert_array_equal

from earmark.dsp.fingerprint.peaks import get_peak_band, unpack_peaks
from earmark.dsp.matching.alignment import Alignment, list_visible_peaks


def test_alignment_maps_query_frames_linearly():
    assert Alignment(10, 1.5).get_reference_frame(4) == 16
    assert Alignment(10, 1.5, 0.9).shift_offset(-2) == Alignment(8, 1.5, 0.9)


def test_change_warp_keeps_the_pivot_frame():
    assert Alignment(10).change_warp(1.5, 0.9, pivot_frame=4) == Alignment(8, 1.5, 0.9)


@pytest.mark.parametrize("speed", [0.9, 1.0, 1.1])
@pytest.mark.parametrize("reference_start", [-100.0, -5.3, 16.4, 110.0, 1000.0])
def test_visible_peaks_land_on_the_nearest_query_frame(clip, reference_start, speed):
    unpacked = unpack_peaks(clip.peaks)
    expected_frames = np.rint((unpacked.frames - reference_start) / speed)
    is_visible = (expected_frames >= 0) & (expected_frames < 30)

    frames, values = list_visible_peaks(clip.peaks, reference_start, speed, 30)

    assert_array_equal(frames, expected_frames[is_visible])
    assert_array_equal(get_peak_band(values), unpacked.bands[is_visible])

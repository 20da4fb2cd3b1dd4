import numpy as np
import pytest
from numpy.testing import assert_allclose

from earmark.dsp.constants import HOP_S
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.frame_scores import align_reference, compute_frame_scores, project_peaks, sum_peak_llrs


@pytest.mark.parametrize("offset_frames", [-5, 43, 110])
@pytest.mark.parametrize("start_frame", [0, 9])
def test_frame_score_is_weighted_llr_sum_minus_bias(clip, offset_frames, start_frame):
    expected = clip.sum_llrs(offset_frames) - clip.likelihood.get_frame_biases(0)
    frame_scores = compute_frame_scores(clip.likelihood, start_frame, clip.peaks, Alignment(offset_frames))
    assert_allclose(frame_scores, expected[start_frame:], atol=1e-4)


def test_missing_peaks_are_penalized(clip):
    reference = align_reference(0, clip.peaks, Alignment(70))

    sums = sum_peak_llrs(clip.likelihood.get_llrs(0), reference, 0.0, 2.0, -0.3)

    assert_allclose(sums, clip.sum_llrs(70, 2.0, -0.3), atol=1e-4)
    assert sums.sum() < clip.sum_llrs(70).sum() - 2


def test_projected_peak_is_matched_where_its_llr_is_positive(clip):
    frames, llrs, _ = clip.gather_llrs(clip.offset_frames)

    projected_peaks = project_peaks(clip.likelihood, 9, clip.peaks, Alignment(clip.offset_frames))

    assert [peak.time_s for peak in projected_peaks] == pytest.approx(frames[frames >= 9] * HOP_S)
    assert [peak.is_matched for peak in projected_peaks] == (llrs[frames >= 9] > 0).tolist()


def test_projected_frequencies_follow_the_pitch(clip):
    nominal_hz, shifted_hz = (
        np.array([peak.frequency_hz for peak in project_peaks(clip.likelihood, 0, clip.peaks, Alignment(0, 1, pitch))])
        for pitch in (1.0, 0.95)
    )
    assert_allclose(shifted_hz, 0.95 * nominal_hz, atol=8)  # half of the widest band

import numpy as np
import pytest
import soxr

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import BAND_COUNT, HOP_LENGTH, PEAK_CLASS_COUNT, PEAKS_PER_GROUP
from earmark.dsp.matching.cross_correlation import QueryTemplateBuilder, correlate_peaks, find_maximum
from earmark.dsp.spectral.filterbank import get_shifted_bands


def correlate_query(llrs, peaks, speed=1.0, pitch=1.0):
    template = QueryTemplateBuilder(llrs, PEAKS_PER_GROUP).build_template(speed, pitch)
    return correlate_peaks(template, peaks, PEAKS_PER_GROUP)


def test_correlation_matches_llr_sum_at_every_offset(clip):
    newest_frame = clip.likelihood.end_frame - 1

    scores = correlate_query(clip.likelihood.get_llrs(0), clip.peaks)

    expected = [clip.gather_llrs(frame - newest_frame)[1].sum() for frame in range(len(scores))]
    assert np.corrcoef(scores, expected)[0, 1] > 0.995  # the LLRs are quantized to 8 bits
    assert find_maximum(scores) == (scores.max(), scores.argmax())
    assert scores.argmax() == pytest.approx(clip.offset_frames + newest_frame, abs=1)


def test_warped_template_locates_a_resampled_query(clip, compute_likelihood):
    likelihood = compute_likelihood(soxr.resample(generate_music(0, 8)[20 * HOP_LENGTH : 80 * HOP_LENGTH], 1.08, 1))
    scores = correlate_query(likelihood.get_llrs(0), clip.peaks, speed=1.08, pitch=1.08)
    assert scores.argmax() == pytest.approx(20 + 1.08 * (likelihood.end_frame - 1), abs=1)


def test_correlation_does_not_overflow_when_every_peak_matches(clip):
    llrs = np.ones((100, PEAK_CLASS_COUNT * BAND_COUNT), np.float32)
    scores = correlate_query(llrs, clip.peaks, speed=1.105)
    assert scores.min() >= 0
    assert scores.max() > 20_000


def test_pitch_tolerance_widens_each_llr_over_nearby_bands():
    llrs = np.zeros((1, PEAK_CLASS_COUNT * BAND_COUNT), np.float32)
    llrs[0, 400] = 1

    template = QueryTemplateBuilder(llrs, PEAKS_PER_GROUP, pitch_tolerance=0.01).build_template(1.0, 1.0)

    expected = (get_shifted_bands(0.99) <= 400) & (get_shifted_bands(1.01) >= 400)
    assert np.flatnonzero(template.any(axis=1)).tolist() == np.flatnonzero(expected).tolist()

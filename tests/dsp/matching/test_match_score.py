import numpy as np
import pytest

from earmark.demo.signal_generators import add_noise
from earmark.dsp.constants import HOP_LENGTH, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.frame_scores import compute_frame_scores
from earmark.dsp.matching.match_score import NO_SPAN_SCORE, find_best_span, score_latest_span, score_whole_span
from earmark.dsp.parameters import DEFAULT_SCORE_PARAMETERS, ScoreParameters
from earmark.engine.parameters import DEFAULT_PARAMETERS


def compute_block_scores(clip, offset_frames, explained_scores, parameters, span):
    """Return the corrected block scores, newest first, in plain NumPy."""
    lag_frames = parameters.stationary_lag_frames
    penalties = parameters.bias_scale * clip.likelihood.get_frame_biases(0).clip(0) + parameters.frame_penalty
    aligned = clip.sum_llrs(offset_frames, span.missing_peak_penalty, parameters.missing_peak_llr)
    stationary = (clip.sum_llrs(offset_frames - lag_frames) + clip.sum_llrs(offset_frames + lag_frames)) / 2
    block_starts = np.arange(0, len(aligned), 4)
    scores = np.add.reduceat((aligned - penalties - explained_scores)[::-1], block_starts)
    scores -= np.add.reduceat(stationary[::-1], block_starts).clip(0)
    compressed = span.compression_knee * np.arcsinh(scores / span.compression_knee)
    return np.float32(np.where(scores > 0, compressed, parameters.negative_score_weight * scores))


@pytest.mark.parametrize("offset_frames", [43, 70])
@pytest.mark.parametrize("parameters", [DEFAULT_SCORE_PARAMETERS, ScoreParameters(bias_scale=1.0, frame_penalty=0.5)])
def test_whole_span_score_matches_numpy(clip, offset_frames, parameters):
    explained = np.linspace(0, 1, clip.likelihood.end_frame, dtype=np.float32)
    expected = compute_block_scores(clip, offset_frames, explained, parameters, parameters.whole_span).sum()

    result = score_whole_span(clip.likelihood, 0, clip.peaks, Alignment(offset_frames), explained, parameters)

    assert result == (pytest.approx(expected, abs=1e-3), 0)


@pytest.mark.parametrize("explained_frames", [0, 19])
def test_latest_span_score_matches_numpy(clip, explained_frames):
    parameters = DEFAULT_SCORE_PARAMETERS
    explained = np.float32(100 * (np.arange(clip.likelihood.end_frame) < explained_frames))
    block_scores = compute_block_scores(clip, clip.offset_frames, explained, parameters, parameters.latest_span)

    result = score_latest_span(clip.likelihood, 0, clip.peaks, Alignment(clip.offset_frames), explained)

    expected_score, block_count = find_best_span(block_scores, parameters)
    assert result == (pytest.approx(expected_score, abs=1e-3), clip.likelihood.end_frame - 4 * block_count)
    assert result.start_frame >= explained_frames


def test_best_span_extends_to_the_start_of_the_evidence():
    expected_score = 4 * 3 - 5 * DEFAULT_SCORE_PARAMETERS.block_penalty
    block_scores = np.repeat(np.float32([3, -1]), 5)
    assert find_best_span(block_scores, DEFAULT_SCORE_PARAMETERS) == (pytest.approx(expected_score), 5)


def test_best_span_ignores_a_single_shared_chord():
    score, _ = find_best_span(np.float32([0, 30, 0, 0]), DEFAULT_SCORE_PARAMETERS)
    assert score < 0


def test_best_span_requires_the_minimum_length():
    assert find_best_span(np.float32([30, 30]), DEFAULT_SCORE_PARAMETERS) == (NO_SPAN_SCORE, 0)


def test_latest_span_score_discounts_a_drone(compute_likelihood):
    times_s = np.arange(8 * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
    drone = sum(np.sin(2 * np.pi * frequency_hz * times_s) for frequency_hz in range(220, 4000, 110)).astype(np.float32)
    likelihood = compute_likelihood(add_noise(drone, 10)[: 48 * HOP_LENGTH])
    peaks = extract_peaks([add_noise(drone, 40, seed=1)])

    result = score_latest_span(likelihood, 0, peaks, Alignment(20), np.zeros(likelihood.end_frame, np.float32))

    assert compute_frame_scores(likelihood, 0, peaks, Alignment(20)).sum() > 50
    assert result.score < DEFAULT_PARAMETERS.decision.live_model.compute_threshold(0) / 2

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from earmark.dsp.constants import BIN_COUNT, FRAMES_PER_BLOCK, HOP_LENGTH, SAMPLE_RATE_HZ, WINDOW_LENGTH
from earmark.dsp.spectral.analyzer import SpectralAnalyzer

NOISE = np.random.default_rng(0).standard_normal((40 * HOP_LENGTH, 2), np.float32)


def analyze_blocks(blocks, sample_rate_hz=SAMPLE_RATE_HZ, frames_per_block=FRAMES_PER_BLOCK):
    analyzer = SpectralAnalyzer(sample_rate_hz, blocks[0].shape[1], frames_per_block)
    outputs = [frames for block in blocks for frames in analyzer.push(block)]
    return [frames.get_spectra() for frames in [*outputs, analyzer.finish()]]


@given(st.lists(st.integers(0, len(NOISE)), max_size=6).map(sorted), st.sampled_from([16_000, 44_100]))
def test_analyzer_is_independent_of_block_boundaries(split_indices, sample_rate_hz):
    outputs = analyze_blocks(np.split(NOISE, split_indices), sample_rate_hz)
    for spectra, expected in zip(outputs, analyze_blocks([NOISE], sample_rate_hz), strict=True):
        assert_array_equal(spectra, expected)


@pytest.mark.parametrize("frames_per_block", [FRAMES_PER_BLOCK, 0.25])
def test_analyzer_returns_one_frame_per_hop(frames_per_block):
    outputs = analyze_blocks([NOISE], frames_per_block=frames_per_block)
    assert np.concatenate(outputs, axis=1).shape == (2, 40, BIN_COUNT)


def test_analyzer_resamples_to_the_internal_rate():
    tone = np.sin(2 * np.pi * 1000 * np.arange(48_000) / 48_000).astype(np.float32)
    spectra = np.concatenate(analyze_blocks([tone[:, None]], 48_000), axis=1)
    assert np.abs(spectra[0, 8]).argmax() == 1000 * WINDOW_LENGTH / SAMPLE_RATE_HZ


def test_analyzer_treats_invalid_samples_as_zero():
    corrupt = NOISE.copy()
    zeroed = NOISE.copy()
    corrupt[5000:5003, 0] = [np.nan, np.inf, 1e30]
    zeroed[5000:5003, 0] = 0
    assert_array_equal(np.hstack(analyze_blocks([corrupt])), np.hstack(analyze_blocks([zeroed])))


def test_consumed_time_advances_with_each_yielded_block():
    analyzer = SpectralAnalyzer(SAMPLE_RATE_HZ, 2)
    assert [analyzer.consumed_s for _ in analyzer.push(NOISE[:10_000])] == [0.256, 0.512]
    analyzer.finish()
    assert analyzer.consumed_s == 10_000 / SAMPLE_RATE_HZ

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import BIN_COUNT, FRAMES_PER_BLOCK, SAMPLE_RATE_HZ
from earmark.dsp.likelihood.buffer import (
    CLEAR_MUSICNESS,
    DEFERRED_BLOCK_COUNT,
    HISTORY_FRAMES,
    LazyLikelihoodBuffer,
    LikelihoodBuffer,
)
from earmark.dsp.likelihood.network import LOOKAHEAD_FRAMES
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.dsp.spectral.stft import Stft

SPECTRA = Stft().push(add_noise(generate_music(0, 2), 0))
BLOCKS = np.resize(SPECTRA, (DEFERRED_BLOCK_COUNT + 1, FRAMES_PER_BLOCK, BIN_COUNT))


def fill_buffer(*chunks):
    buffer = LikelihoodBuffer()
    for index, spectra in enumerate(chunks):
        buffer.push(spectra, is_last=index == len(chunks) - 1)
    return buffer


@settings(max_examples=20)
@given(st.lists(st.integers(0, len(SPECTRA)), max_size=5).map(sorted))
def test_likelihood_is_independent_of_block_boundaries(split_indices):
    buffer = fill_buffer(*np.split(SPECTRA, split_indices))
    expected = fill_buffer(SPECTRA)
    assert_allclose(buffer.get_llrs(0), expected.get_llrs(0), atol=1e-4)
    assert_allclose(buffer.get_frame_biases(0), expected.get_frame_biases(0), atol=1e-3)


@pytest.mark.parametrize("gain", [1e-3, 30])
def test_likelihood_is_independent_of_gain(gain):
    llrs = fill_buffer(SPECTRA * np.float32(gain)).get_llrs(0)
    assert np.abs(llrs - fill_buffer(SPECTRA).get_llrs(0)).mean() < 0.01


def test_buffer_retains_only_the_history():
    buffer = fill_buffer(*[SPECTRA] * 30)

    assert buffer.end_frame == 30 * len(SPECTRA)
    for get_values in (buffer.get_llrs, buffer.get_frame_biases, buffer.get_mean_levels):
        assert len(get_values(buffer.start_frame)) == HISTORY_FRAMES
    repetitions = buffer.get_llrs(buffer.end_frame - 3 * len(SPECTRA)).reshape(3, -1)
    assert_allclose(repetitions[0], repetitions[1], atol=1e-3)


def test_musicness_separates_clean_music_from_noise():
    noise = np.random.default_rng(0).standard_normal(3 * SAMPLE_RATE_HZ, np.float32)
    assert fill_buffer(Stft().push(noise)).musicness < CLEAR_MUSICNESS
    assert fill_buffer(Stft().push(generate_music(0, 3))).musicness > CLEAR_MUSICNESS


def test_lazy_buffer_catches_up_on_retained_blocks():
    lazy_buffer = LazyLikelihoodBuffer(start_frame=100)
    lazy_buffer.append_frames(LazySpectra.from_spectra(BLOCKS[0]))
    likelihood = lazy_buffer.update_likelihood()
    for block in BLOCKS[1:]:
        lazy_buffer.append_frames(LazySpectra.from_spectra(block))
    assert likelihood.end_frame == 100 + FRAMES_PER_BLOCK - LOOKAHEAD_FRAMES

    assert lazy_buffer.update_likelihood(is_last=True) is likelihood

    assert likelihood.end_frame == lazy_buffer.end_frame == 100 + len(BLOCKS) * FRAMES_PER_BLOCK
    assert_allclose(likelihood.get_llrs(100), fill_buffer(*BLOCKS).get_llrs(0), atol=1e-4)


def test_lazy_buffer_restarts_after_dropping_blocks():
    lazy_buffer = LazyLikelihoodBuffer()
    for block in BLOCKS:
        lazy_buffer.append_frames(LazySpectra.from_spectra(block))

    likelihood = lazy_buffer.update_likelihood(is_last=True)

    assert likelihood.start_frame == FRAMES_PER_BLOCK
    assert_allclose(likelihood.get_llrs(FRAMES_PER_BLOCK), fill_buffer(*BLOCKS[1:]).get_llrs(0), atol=1e-4)

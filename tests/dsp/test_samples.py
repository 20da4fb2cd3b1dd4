import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from earmark.dsp.samples import (
    MAX_AMPLITUDE,
    BlockSplitter,
    downmix_to_mono,
    resample_to_mono,
    sanitize_samples,
    split_into_blocks,
)

STEREO = np.random.default_rng(0).standard_normal((100, 2), np.float32)


@pytest.mark.parametrize("channel_count", [1, 2])
def test_downmix_averages_channels(channel_count):
    block = STEREO[:, :channel_count]
    assert_allclose(downmix_to_mono(block), block.mean(axis=1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, 3e38, -1.001 * MAX_AMPLITUDE])
def test_sanitize_zeroes_invalid_samples_in_a_copy(invalid_value):
    samples = np.float32([[0.5, invalid_value], [MAX_AMPLITUDE, -2]])
    assert_array_equal(sanitize_samples(samples), [[0.5, 0], [MAX_AMPLITUDE, -2]])
    assert samples[0, 1] != 0


@pytest.mark.parametrize("samples", [STEREO, STEREO[:0], STEREO[::3, 1], np.full(50, MAX_AMPLITUDE, np.float32)])
def test_sanitize_preserves_valid_samples(samples):
    assert_array_equal(sanitize_samples(samples), samples)


def test_resample_to_mono_preserves_duration_and_frequency():
    tone = np.sin(2 * np.pi * 440 * np.arange(48_000) / 48_000).astype(np.float32)
    blocks = np.array_split(np.stack([2 * tone, 0 * tone], axis=1), 7)

    resampled = np.concatenate(list(resample_to_mono(blocks, 48_000)))

    assert len(resampled) == 16_000
    assert_allclose(resampled[200:-200], tone[::3][200:-200], atol=1e-3)


def test_resample_to_mono_zeroes_only_non_finite_samples():
    block = np.float32([[30_000], [np.nan], [-np.inf], [1e30]])
    assert_array_equal(next(resample_to_mono([block], 16_000)), np.float32([30_000, 0, 0, 1e30]))


@given(st.lists(st.integers(0, len(STEREO)), max_size=6).map(sorted), st.integers(1, 120))
def test_splitter_output_is_independent_of_input_blocks(split_indices, block_length):
    splitter = BlockSplitter(block_length)

    blocks = [block for chunk in np.split(STEREO, split_indices) for block in splitter.push(chunk)]
    remainder = splitter.take_remainder()

    assert [len(block) for block in blocks] == [block_length] * (len(STEREO) // block_length)
    assert_array_equal(np.concatenate(blocks if remainder is None else [*blocks, remainder]), STEREO)
    assert splitter.take_remainder() is None


def test_splitter_remainder_survives_reuse_of_the_input_buffer():
    splitter = BlockSplitter(4)
    buffer = np.float32([1, 2])
    splitter.push(buffer)
    buffer += 2
    assert_array_equal(splitter.push(buffer), [[1, 2, 3, 4]])


def test_splitter_rejects_empty_blocks():
    with pytest.raises(ValueError, match="block_length=0"):
        BlockSplitter(0)


@pytest.mark.parametrize(("sample_count", "expected"), [(0, []), (2, [[1, 1]]), (3, [[1, 1], [1, 0]])])
def test_split_into_blocks_pads_only_an_incomplete_block(sample_count, expected):
    blocks = split_into_blocks([np.ones(sample_count, np.float32)], 2)
    assert [block.tolist() for block in blocks] == expected

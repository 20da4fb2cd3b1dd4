import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.polarity import ChannelCovariance, correct_polarity, downmix_recording

MUSIC = generate_music(0, 4)
SAMPLE_TIMES_S = np.arange(len(MUSIC)) / SAMPLE_RATE_HZ


def correct_in_blocks(samples, block_length=1000):
    blocks = np.split(samples, range(block_length, len(samples), block_length))
    return np.concatenate(list(correct_polarity(blocks, SAMPLE_RATE_HZ)))


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.5, 1), (0, 1, -1)])
def test_corrector_restores_inverted_channel_within_one_second(gains):
    samples = np.outer(MUSIC, np.float32(gains))

    corrected = correct_in_blocks(samples)

    np.testing.assert_array_equal(corrected[SAMPLE_RATE_HZ:], np.outer(MUSIC, np.abs(gains))[SAMPLE_RATE_HZ:])
    np.testing.assert_array_equal(samples, np.outer(MUSIC, gains))


@pytest.mark.parametrize("block_length", [37, 2048, 100_000])
def test_corrector_follows_rewiring_independently_of_block_length(block_length):
    samples = np.stack([MUSIC, np.where(SAMPLE_TIMES_S < 2, -MUSIC, MUSIC)], axis=1)

    corrected = correct_in_blocks(samples, block_length)

    np.testing.assert_array_equal(corrected, correct_in_blocks(samples))
    np.testing.assert_array_equal(corrected[-SAMPLE_RATE_HZ:], samples[-SAMPLE_RATE_HZ:])


@pytest.mark.parametrize("delay_samples", [3, 5, 8, 12, 20, 40, 80])
def test_corrector_leaves_spaced_microphones_unchanged(delay_samples):
    # Each delay puts this loud tone in antiphase.
    tone = np.sin(np.pi * np.arange(len(MUSIC)) / delay_samples).astype(np.float32)
    for source in (MUSIC, 0.1 * MUSIC + tone):
        samples = np.stack([source, np.roll(source, delay_samples)], axis=1)
        np.testing.assert_array_equal(correct_in_blocks(samples), samples)


def test_downmix_recording_corrects_first_samples():
    blocks = np.array_split(np.stack([MUSIC, -MUSIC], axis=1), 9)
    np.testing.assert_array_equal(np.concatenate(list(downmix_recording(blocks, SAMPLE_RATE_HZ)))[:, 0], MUSIC)


@pytest.mark.parametrize(("antiphase_s", "expected_channels"), [(0, []), (1, []), (4, [1])])
def test_covariance_finds_only_channels_that_are_inverted_overall(antiphase_s, expected_channels):
    covariance = ChannelCovariance(2)
    covariance.push(np.stack([MUSIC, np.where(antiphase_s > SAMPLE_TIMES_S, -MUSIC, MUSIC)], axis=1) + 0.5)
    assert covariance.find_inverted_channels() == expected_channels

import numpy as np
import pytest

from earmark.demo.room_simulation import mix_sources
from earmark.dsp.constants import BIN_COUNT, SAMPLE_RATE_HZ
from earmark.dsp.separation.channel_selection import MAX_CHANNEL_COUNT, ChannelSelector
from earmark.dsp.spectral.stft import Stft
from tests.support.mixtures import simulate_music, simulate_talker
from tests.support.planar import generate_complex_noise


def test_dead_and_copied_channels_are_excluded():
    mixture = mix_sources(simulate_music(), simulate_talker())
    samples = mixture[:SAMPLE_RATE_HZ, [0, 1, 1, 2, 3]] * np.float32([0, 1, -0.5, 1e-3, 1])
    selector = ChannelSelector(5)

    selector.update_selection(Stft(5).push(samples.T))

    assert selector.channel_indices == (1, 4)


def test_selection_is_limited_to_the_maximum_channel_count():
    selector = ChannelSelector(16)

    selector.update_selection(generate_complex_noise(16, 4, BIN_COUNT))

    assert selector.channel_indices == tuple(range(MAX_CHANNEL_COUNT))


def test_digital_silence_keeps_the_selection():
    selector = ChannelSelector(2)
    selector.update_selection(generate_complex_noise(2, 4, BIN_COUNT))

    selector.update_selection(np.zeros((2, 400, BIN_COUNT), np.complex64))

    assert selector.channel_indices == (0, 1)


@pytest.mark.parametrize(("initial_gain", "expected_indices"), [(0, (0,)), (1, (0, 1))])
def test_channel_between_the_thresholds_keeps_its_state(initial_gain, expected_indices):
    selector = ChannelSelector(2)
    spectra = generate_complex_noise(2, 200, BIN_COUNT)
    selector.update_selection(spectra[:, :1] * np.float32([1, initial_gain])[:, None, None])

    selector.update_selection(spectra * np.float32([1, 0.016])[:, None, None])

    assert selector.channel_indices == expected_indices

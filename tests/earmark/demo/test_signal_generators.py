import numpy as np
import pytest

from earmark.demo.signal_generators import add_noise, generate_music, generate_speech
from earmark.dsp.constants import SAMPLE_RATE_HZ


@pytest.mark.parametrize("generate_signal", [generate_music, generate_speech])
def test_generator_output_depends_only_on_seed(generate_signal):
    signal = generate_signal(1, 2.5)

    assert (signal.shape, signal.dtype) == ((int(2.5 * SAMPLE_RATE_HZ),), np.float32)
    np.testing.assert_array_equal(signal, generate_signal(1, 2.5))
    assert abs(np.corrcoef(signal, generate_signal(2, 2.5))[0, 1]) < 0.2


def test_longer_music_begins_with_shorter_music():
    np.testing.assert_array_equal(generate_music(0, 4)[:SAMPLE_RATE_HZ], generate_music(0, 1))


def test_add_noise_measures_snr_without_silence():
    music = generate_music(0, 2)
    padded_music = np.concatenate([np.zeros_like(music), music])

    noise = add_noise(padded_music, snr_db=6) - padded_music

    assert 20 * np.log10(music.std() / noise.std()) == pytest.approx(6, abs=0.05)

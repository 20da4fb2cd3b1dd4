import numpy as np
import pytest
from numpy.testing import assert_allclose

from earmark.dsp.spectral.display_spectrogram import DISPLAY_BAND_COUNT, DisplaySpectrogram, compute_display_heights


def generate_tone(sample_rate_hz, duration_s):
    times_s = np.arange(round(duration_s * sample_rate_hz)) / sample_rate_hz
    return 0.1 * np.sin(2 * np.pi * 1000 * times_s).astype(np.float32)[:, None]


@pytest.mark.parametrize("sample_rate_hz", [8000, 16_000, 44_100])
def test_column_shows_tone_at_its_height_and_level(sample_rate_hz):
    levels_db = DisplaySpectrogram(sample_rate_hz).push(generate_tone(sample_rate_hz, 0.5))

    assert len(levels_db) == DISPLAY_BAND_COUNT
    assert np.argmax(levels_db) == int(compute_display_heights(1000) * DISPLAY_BAND_COUNT)
    assert max(levels_db) == round(-20 + 10 * np.log10(1.5))  # the Hann window's noise bandwidth is 1.5 bins


def test_spectrogram_returns_one_column_per_half_second():
    spectrogram = DisplaySpectrogram(16_000)
    has_column = [spectrogram.push(generate_tone(16_000, 0.2)) is not None for _ in range(5)]
    assert has_column == [False, False, True, False, True]


def test_spectrogram_returns_only_the_newest_column_of_a_backlog():
    block = np.concatenate([generate_tone(16_000, 1), np.full((8000, 1), np.nan, np.float32)])
    assert DisplaySpectrogram(16_000).push(block) == [-160] * DISPLAY_BAND_COUNT


def test_display_heights_are_logarithmic():
    assert_allclose(compute_display_heights([100, (100 * 8000) ** 0.5, 8000]), [0, 0.5, 1])

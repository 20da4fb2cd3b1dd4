import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import BIN_COUNT, FRAMES_PER_BLOCK, SAMPLE_RATE_HZ
from earmark.dsp.parameters import ChangeParameters
from earmark.dsp.spectral.change_detector import SpectralChangeDetector
from earmark.dsp.spectral.stft import Stft

MUSIC = generate_music(0, 20)
HISS = np.random.default_rng(0).standard_normal(len(MUSIC), np.float32)
HUM = 9 * np.sin(2 * np.pi * 150 / SAMPLE_RATE_HZ * np.arange(len(MUSIC))).astype(np.float32)


def count_stationary_frames(*signals):
    """Return the detector's result after each block of the concatenated signals."""
    detector = SpectralChangeDetector()
    spectra = Stft().push(np.concatenate(signals))
    return [detector.push(block) for block in np.split(spectra, range(0, len(spectra), FRAMES_PER_BLOCK)[1:])]


@pytest.mark.parametrize("signal", [0 * HISS, 1e-5 * HISS, HISS + HUM], ids=["silence", "faint hiss", "hum"])
def test_detector_reports_steady_signal_as_stationary(signal):
    assert count_stationary_frames(signal)[-1] > 250


def test_detector_finds_music_at_minus_10_db_snr():
    assert max(count_stationary_frames(HISS, HISS + MUSIC / MUSIC.std() / 10**0.5)[-70:]) < 16


def test_detector_finds_faint_music_soon_after_loud_music():
    pause = 1e-5 * HISS[: 8 * SAMPLE_RATE_HZ]
    assert max(count_stationary_frames(MUSIC, pause, 1e-3 * MUSIC[: 5 * SAMPLE_RATE_HZ])[-15:]) < 16


@pytest.mark.parametrize(("threshold_factor", "is_change"), [(0.99, True), (1.01, False)])
def test_detector_compares_summed_excess_rise_with_threshold(threshold_factor, is_change):
    short_term_power = 1 + (100 - 1) / 2
    long_term_power = 1 + (100 - 1) / 32
    excess_rise = 3 * (short_term_power / long_term_power - 4)
    detector = SpectralChangeDetector(ChangeParameters(change_threshold=threshold_factor * excess_rise))
    spectra = np.ones((FRAMES_PER_BLOCK, BIN_COUNT), np.complex64)
    for _ in range(40):
        detector.push(spectra)

    spectra[:, 100:103] = 10

    assert detector.push(spectra) == (0 if is_change else 41 * FRAMES_PER_BLOCK)

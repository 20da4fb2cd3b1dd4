import numpy as np
import pytest

from earmark.demo.room_simulation import mix_sources, simulate_source
from earmark.demo.signal_generators import generate_speech
from earmark.dsp.separation.stereo_mix import StereoMixDetector
from earmark.dsp.spectral.stft import compute_spectra
from tests.support.mixtures import generate_stereo_mix


def detect_stereo_mix(samples):
    detector = StereoMixDetector()
    detector.push(compute_spectra(samples.T))
    return detector.is_stereo_mix


def test_detector_accepts_mix_after_long_hiss():
    hiss = 1e-4 * np.random.default_rng(0).standard_normal((160_000, 2), np.float32)

    assert detect_stereo_mix(np.concatenate([hiss, generate_stereo_mix()[:32_000]]))
    assert not detect_stereo_mix(hiss)
    assert not detect_stereo_mix(0 * hiss)


def test_detector_accepts_broadband_mono_signal_with_surface_noise():
    mono = np.random.default_rng(1).standard_normal((32_000, 1), np.float32)
    noise = 0.1 * np.random.default_rng(0).standard_normal((len(mono), 2), np.float32)

    assert detect_stereo_mix(mono + noise)


@pytest.mark.parametrize("spacing_m", [0.04, 0.07, 0.15])
@pytest.mark.parametrize("azimuth_deg", [0, 80, 90])
def test_detector_rejects_microphone_pair(spacing_m, azimuth_deg):
    geometry = ((-spacing_m / 2, 0, 0), (spacing_m / 2, 0, 0))

    assert not detect_stereo_mix(mix_sources(simulate_source(generate_speech(0, 4), azimuth_deg, geometry)))

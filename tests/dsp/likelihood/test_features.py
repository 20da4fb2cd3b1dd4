import numpy as np
from numpy.testing import assert_allclose

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import BAND_COUNT, BIN_COUNT, POWER_FLOOR
from earmark.dsp.likelihood.features import PHASE_STABILITY, SMOOTHING_FRAMES, FeatureExtractor
from earmark.dsp.spectral.filterbank import BAND_EDGE_BINS, compute_band_levels, compute_local_means
from earmark.dsp.spectral.stft import Stft

SPECTRA = Stft().push(add_noise(generate_music(0, 3), 10))
LEVELS = compute_band_levels(SPECTRA)
RATES = 1 / np.minimum(np.arange(len(SPECTRA)) + 1, SMOOTHING_FRAMES)


def compute_running_means(values):
    means = values.copy()
    for frame in range(1, len(values)):
        means[frame] = means[frame - 1] + RATES[frame] * (values[frame] - means[frame - 1])
    return means


def test_level_features_match_numpy():
    envelope = compute_local_means(LEVELS)
    contrast = np.clip(LEVELS - envelope, -4, 4)
    expected = np.broadcast_arrays(
        contrast,
        compute_running_means(contrast),
        np.clip(envelope - compute_running_means(envelope), -3, 3),
        np.clip(envelope - envelope[:, :512].mean(axis=1, keepdims=True), -6, 6) / 2,
        np.sqrt(np.arange(BAND_COUNT) / 256) - 1,
        np.sqrt(RATES)[:, None],
    )

    features = FeatureExtractor().push(SPECTRA, LEVELS)

    assert_allclose(features[:, :PHASE_STABILITY], np.stack(expected, axis=1), atol=1e-4)


def test_phase_features_match_numpy():
    padded = np.pad(SPECTRA, ((4, 0), (0, 0)))
    advances = padded[2:] * padded[:-2].conj()
    advances /= np.abs(advances.real) + np.abs(advances.imag) + POWER_FLOOR
    stability = 2 * (advances[2:] * advances[:-2].conj()).real
    centering = advances[2:].real * (-1) ** np.arange(BIN_COUNT)
    by_bin = np.stack([stability, centering], axis=1)[..., :-1]
    expected = np.add.reduceat(by_bin, BAND_EDGE_BINS[:-1], axis=2) / np.diff(BAND_EDGE_BINS)

    assert_allclose(FeatureExtractor().push(SPECTRA, LEVELS)[:, PHASE_STABILITY:], expected, atol=1e-4)

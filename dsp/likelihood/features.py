"""The input features of the likelihood network. All are invariant to the gain of the query."""

import numpy as np

from earmark.dsp.constants import BAND_COUNT, BIN_COUNT, POWER_FLOOR
from earmark.dsp.kernels.fast_math import clip_symmetric
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.spectral.filterbank import NARROW_BAND_COUNT, compute_local_means, pool_bins
from earmark.dsp.types import BandLevels, FloatArray, Spectra

FeatureMaps = FloatArray
"""`(frames, channels, BAND_COUNT)`."""

# The feature channels.
CONTRAST = 0  # level minus local mean
MEAN_CONTRAST = 1  # its running mean: high for hum or a drone
ENVELOPE_CHANGE = 2  # local mean minus its running mean: high in a burst, low in a pause
SPECTRAL_TILT = 3  # local mean minus its average below 2 kHz
BAND_POSITION = 4
ADAPTATION_RATE = 5  # high while the running means have seen few frames
PHASE_STABILITY = 6
BIN_CENTERING = 7
FEATURE_COUNT = 8

SMOOTHING_FRAMES = 32  # time constant of the running means, 2 s: longer than a note or a syllable
# Between the phases that are compared. Closer frames overlap so much that noise looks stable too.
PHASE_LAG_FRAMES = 2

# The ranges that the network was trained with. The limits are in nepers.
_MAX_CONTRAST = 4
_MAX_ENVELOPE_CHANGE = 3
_MAX_SPECTRAL_TILT = 6
_SPECTRAL_TILT_SCALE = 0.5
_PHASE_STABILITY_SCALE = 2
_CENTER_BAND = 256  # where BAND_POSITION, which runs from -1 to 1, is 0


class FeatureExtractor:
    """Computes the features of one stream."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._mean_contrasts = np.zeros(BAND_COUNT, np.float32)
        self._mean_envelope = np.zeros(BAND_COUNT, np.float32)
        self._previous_spectra = np.zeros((2 * PHASE_LAG_FRAMES, BIN_COUNT), np.complex64)

    def push(self, spectra: Spectra, levels: BandLevels) -> FeatureMaps:
        """Return `(frames, FEATURE_COUNT, BAND_COUNT)` for `(frames, BIN_COUNT)` spectra and their band levels."""
        features = np.empty((len(spectra), FEATURE_COUNT, BAND_COUNT), np.float32)
        envelope = compute_local_means(levels)
        _write_level_features(levels, envelope, self._mean_contrasts, self._mean_envelope, self._frame_count, features)
        extended_spectra = np.concatenate([self._previous_spectra, spectra])
        _write_phase_features(extended_spectra, features)
        self._previous_spectra = extended_spectra[len(spectra) :]
        self._frame_count += len(spectra)
        return features


@compile_kernel
def _write_level_features(
    levels: BandLevels,
    envelope: BandLevels,
    mean_contrasts: FloatArray,
    mean_envelope: FloatArray,
    previous_frame_count: int,
    features: FeatureMaps,
) -> None:
    """Write the channels up to `ADAPTATION_RATE`, and update both running means in place."""
    for frame in range(len(levels)):
        rate = np.float32(1 / min(previous_frame_count + frame + 1, SMOOTHING_FRAMES))
        broadband_level = envelope[frame, :NARROW_BAND_COUNT].sum() / np.float32(NARROW_BAND_COUNT)
        for band in range(BAND_COUNT):
            local_mean = envelope[frame, band]
            contrast = clip_symmetric(levels[frame, band] - local_mean, _MAX_CONTRAST)
            mean_contrasts[band] += rate * (contrast - mean_contrasts[band])
            mean_envelope[band] += rate * (local_mean - mean_envelope[band])
            envelope_change = clip_symmetric(local_mean - mean_envelope[band], _MAX_ENVELOPE_CHANGE)
            spectral_tilt = clip_symmetric(local_mean - broadband_level, _MAX_SPECTRAL_TILT)
            features[frame, CONTRAST, band] = contrast
            features[frame, MEAN_CONTRAST, band] = mean_contrasts[band]
            features[frame, ENVELOPE_CHANGE, band] = envelope_change
            features[frame, SPECTRAL_TILT, band] = spectral_tilt * np.float32(_SPECTRAL_TILT_SCALE)
            features[frame, BAND_POSITION, band] = np.sqrt(np.float32(band / _CENTER_BAND)) - np.float32(1)
            features[frame, ADAPTATION_RATE, band] = np.sqrt(rate)


@compile_kernel
def _write_phase_features(spectra: Spectra, features: FeatureMaps) -> None:
    """Write the two phase channels, given `spectra` that begin `2 * PHASE_LAG_FRAMES` frames before `features`.

    The phase of a sustained note advances at a constant rate, and that of speech or noise does not. The rate also shows
    whether the note lies at the center of its bin.
    """
    phase_advances = np.empty((len(spectra) - PHASE_LAG_FRAMES, BIN_COUNT), np.complex64)
    for frame in range(len(phase_advances)):
        for bin_index in range(BIN_COUNT):
            product = spectra[frame + PHASE_LAG_FRAMES, bin_index] * spectra[frame, bin_index].conjugate()
            norm = abs(product.real) + abs(product.imag) + np.float32(POWER_FLOOR)  # L1, to avoid a square root
            phase_advances[frame, bin_index] = product * (np.float32(1) / norm)

    stability = np.empty(BIN_COUNT, np.float32)
    centering = np.empty(BIN_COUNT, np.float32)
    for frame in range(len(features)):
        for bin_index in range(BIN_COUNT):
            advance = phase_advances[frame + PHASE_LAG_FRAMES, bin_index]
            previous_advance = phase_advances[frame, bin_index]
            agreement = advance.real * previous_advance.real + advance.imag * previous_advance.imag
            stability[bin_index] = np.float32(_PHASE_STABILITY_SCALE) * agreement
            # Two hops advance the center frequency of bin k by k * pi.
            centering[bin_index] = advance.real * np.float32(1 - 2 * (bin_index & 1))
        pool_bins(stability, features[frame, PHASE_STABILITY])
        pool_bins(centering, features[frame, BIN_CENTERING])

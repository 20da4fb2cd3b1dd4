"""Telling a stereo mix on a line input from two microphones.

Sound reaches two nearby microphones almost identically at low frequencies, and ever more differently above. The two
channels of a mix differ about equally at all frequencies, and what is panned to the center has no delay.
"""

import numpy as np

from earmark.dsp.constants import EPSILON
from earmark.dsp.types import Spectra

LOW_BINS = slice(32, 96)  # 125 to 375 Hz
HIGH_BINS = slice(768, 1792, 16)  # 3 to 7 kHz; as many bins as `LOW_BINS`
FORGETTING_FACTOR = 0.99  # per frame: a time constant of 6 s

# A band's *difference* is 1 minus the correlation of the channels at zero delay. The ratio of the low band's to the
# high band's was at least 0.43 in 12 mixes, and at most 0.33 for simulated microphones up to 20 cm apart.
MIN_DIFFERENCE_RATIO = 0.4
# Microphones' own noise, and a source that is not straight ahead, make the high band's difference about 1.
MAX_HIGH_DIFFERENCE = 0.7
# The channels of a mono record differ only by surface noise: by up to 0.08 with noise at -46 dB. Simulated microphones
# differ by at least 0.14, even for a source 40 cm straight ahead.
MAX_MONO_DIFFERENCE = 0.1


class StereoMixDetector:
    """Detects a mix with a centered part, such as a singer, from the recent covariance of two channels."""

    def __init__(self) -> None:
        self._covariances = np.zeros((2, 2, 2))  # band, channel, channel

    @property
    def is_stereo_mix(self) -> bool:
        covariances = self._covariances
        correlations = covariances[:, 0, 1] / np.sqrt(covariances[:, 0, 0] * covariances[:, 1, 1] + EPSILON)
        low_difference, high_difference = 1 - correlations
        is_stereo = high_difference < MAX_HIGH_DIFFERENCE and low_difference > MIN_DIFFERENCE_RATIO * high_difference
        return bool(is_stereo or high_difference < MAX_MONO_DIFFERENCE)

    def push(self, spectra: Spectra) -> None:
        """Add `spectra` of shape `(2, frames, BIN_COUNT)`."""
        bands = np.stack([spectra[..., LOW_BINS], spectra[..., HIGH_BINS]])
        norms = np.sqrt((bands.real**2 + bands.imag**2).sum(axis=1, keepdims=True) + np.float32(EPSILON))
        # The bins of a frame count equally. A frame counts by its level, so that music outweighs the noise before it.
        frame_weights = norms.mean(axis=(0, 1, 3))
        weighted = (bands / norms * np.sqrt(frame_weights)[:, None]).reshape(2, 2, -1)
        self._covariances *= FORGETTING_FACTOR ** spectra.shape[1]
        self._covariances += (weighted @ weighted.conj().transpose(0, 2, 1)).real

"""The streaming inverse STFT, by weighted overlap-add."""

import numpy as np

from earmark.dsp.constants import HOP_LENGTH, WINDOW_LENGTH
from earmark.dsp.spectral.stft import HANN_WINDOW
from earmark.dsp.types import FloatArray, Samples, Spectra

# Only the central half of each frame is synthesized, which cuts the latency by one hop (64 ms).
_CENTRAL_HALF = slice(HOP_LENGTH, WINDOW_LENGTH - HOP_LENGTH)


def _design_synthesis_window() -> FloatArray:
    """Return a tapered window of two hops that reconstructs perfectly together with the analysis window."""
    analysis_window = HANN_WINDOW[_CENTRAL_HALF]
    tapered_window = analysis_window * np.sqrt(HANN_WINDOW[::2])
    overlap_gain = (tapered_window * analysis_window).reshape(2, HOP_LENGTH).sum(axis=0)
    return np.asarray(tapered_window / np.tile(overlap_gain, 2), np.float32)


_SYNTHESIS_WINDOW = _design_synthesis_window()


class InverseStft:
    """The inverse of `Stft`. The first output sample corresponds to the first sample that went into the `Stft`."""

    def __init__(self) -> None:
        self._overlap: Samples = np.zeros(HOP_LENGTH, np.float32)
        self._is_first_frame = True

    def push(self, spectra: Spectra) -> Samples:
        """Return the samples that `(..., frames, BIN_COUNT)` completes, as `(..., samples)`."""
        channel_shape = spectra.shape[:-2]
        if not spectra.shape[-2]:
            return np.empty((*channel_shape, 0), np.float32)
        full_frames = np.asarray(np.fft.irfft(spectra, WINDOW_LENGTH), np.float32)
        frames = full_frames[..., _CENTRAL_HALF] * _SYNTHESIS_WINDOW
        frames[..., 0, :HOP_LENGTH] += self._overlap
        frames[..., 1:, :HOP_LENGTH] += frames[..., :-1, HOP_LENGTH:]
        self._overlap = frames[..., -1, HOP_LENGTH:]
        samples = np.asarray(frames[..., :HOP_LENGTH].reshape(*channel_shape, -1), np.float32)
        if self._is_first_frame:
            self._is_first_frame = False
            return samples[..., HOP_LENGTH:]  # the first hop precedes the signal
        return samples

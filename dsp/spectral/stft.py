"""The streaming short-time Fourier transform (STFT) that every later stage reads.

While a track is being followed, the STFT is the largest cost, and each NumPy call in it is measurable.

The FFT is OpenCV's, which takes about half the time of NumPy's or SciPy's for these frames.
"""

import cv2
import numpy as np

from earmark.dsp.constants import BIN_COUNT, HOP_LENGTH, WINDOW_LENGTH
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.dsp.types import FloatArray, Samples, Spectra

HANN_WINDOW = np.hanning(WINDOW_LENGTH + 1)[:-1].astype(np.float32)  # periodic

# OpenCV would divide a long batch among threads, and `add` must be able to fork its workers from a single thread.
cv2.setNumThreads(0)


class Stft:
    """A streaming STFT. Frame `n` is centered on sample `n * HOP_LENGTH`, with zeros before the first sample."""

    def __init__(self, *channel_shape: int) -> None:
        self._pending_samples = np.zeros((*channel_shape, WINDOW_LENGTH // 2), np.float32)

    def push(self, samples: Samples) -> Spectra:
        """Return the frames that `(*channel_shape, samples)` completes, as `(*channel_shape, frames, BIN_COUNT)`."""
        return self.push_lazily(samples).get_spectra()

    def push_lazily(self, samples: Samples) -> LazySpectra:
        """Advance like `push`, but defer the transform."""
        signal = np.concatenate((self._pending_samples, samples), axis=-1)
        frame_count = count_frames(signal.shape[-1])
        self._pending_samples = signal[..., frame_count * HOP_LENGTH :]
        return LazySpectra(frame_count, lambda: compute_spectra(signal))


def count_frames(sample_count: int) -> int:
    """Return the number of whole frames in `sample_count` samples, without padding."""
    return max(0, (sample_count - WINDOW_LENGTH) // HOP_LENGTH + 1)


def compute_spectra(samples: Samples) -> Spectra:
    """Transform each whole frame of `(..., samples)` into `(..., frames, BIN_COUNT)`, without padding."""
    frame_count = count_frames(samples.shape[-1])
    spectra = np.empty((*samples.shape[:-1], frame_count, BIN_COUNT), np.complex64)
    if spectra.size:
        # OpenCV omits the imaginary parts of the first and the last bin, which are 0. In a row without its outer two
        # floats, it therefore writes every value to its final index, except the real part of the first bin.
        rows = spectra.view(np.float32).reshape(-1, 2 * BIN_COUNT)
        _write_windowed_frames(np.ascontiguousarray(samples, np.float32).reshape(-1, samples.shape[-1]), rows)
        frames = rows[:, 1:-1]
        cv2.dft(frames, frames, cv2.DFT_ROWS)
        _unpack_real_bins(rows)
    return spectra


@compile_kernel
def _write_windowed_frames(channels: Samples, rows: FloatArray) -> None:
    """Write the frames of `(channels, samples)` to `(channels * frames, 2 * BIN_COUNT)`, from column 1 on."""
    frame_count = len(rows) // len(channels)
    for channel, frame in np.ndindex(len(channels), frame_count):
        source = channels[channel, frame * HOP_LENGTH :]
        target = rows[channel * frame_count + frame, 1:]
        for index in range(WINDOW_LENGTH):
            target[index] = source[index] * HANN_WINDOW[index]


@compile_kernel
def _unpack_real_bins(rows: FloatArray) -> None:
    """Make the first and the last bin of each transformed row complex."""
    for row in rows:
        row[0] = row[1]
        row[1] = 0
        row[-1] = 0

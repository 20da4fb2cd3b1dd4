import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from earmark.dsp.constants import BIN_COUNT, HOP_LENGTH, WINDOW_LENGTH
from earmark.dsp.spectral.stft import Stft, compute_spectra

LONG_NOISE = np.random.default_rng(0).standard_normal(264 * HOP_LENGTH, np.float32)
NOISE = LONG_NOISE[: 12 * HOP_LENGTH]


@pytest.mark.parametrize("samples", [NOISE, LONG_NOISE], ids=["short", "long"])
def test_stft_matches_scipy(samples):
    spectra = Stft().push(samples)

    transform = signal.ShortTimeFFT(signal.get_window("hann", WINDOW_LENGTH), HOP_LENGTH, 1, phase_shift=None)
    assert spectra.dtype == np.complex64
    assert_allclose(spectra, transform.stft(samples, 0, len(samples) // HOP_LENGTH - 1).T, atol=1e-3)


@given(st.lists(st.integers(0, len(NOISE)), max_size=6).map(sorted))
def test_stft_is_independent_of_block_boundaries(split_indices):
    stft = Stft()
    spectra = np.concatenate([stft.push(block) for block in np.split(NOISE, split_indices)])
    assert_array_equal(spectra, Stft().push(NOISE))


def test_lazy_frames_are_unaffected_by_later_input():
    stft = Stft()
    samples = NOISE.copy()
    blocks = [stft.push_lazily(block) for block in np.split(samples, 3)]
    samples[:] = 0

    assert [frames.frame_count for frames in blocks] == [3, 4, 4]
    assert_array_equal(np.concatenate([frames.get_spectra() for frames in blocks]), Stft().push(NOISE))
    assert blocks[0].get_spectra() is blocks[0].get_spectra()


def test_stft_transforms_channels_independently():
    assert_array_equal(Stft(2).push(np.stack([NOISE, -NOISE]))[1], Stft().push(-NOISE))


@pytest.mark.parametrize(
    ("sample_count", "frame_count"),
    [(0, 0), (WINDOW_LENGTH - 1, 0), (WINDOW_LENGTH, 1), (WINDOW_LENGTH + HOP_LENGTH, 2)],
)
def test_compute_spectra_returns_only_whole_frames(sample_count, frame_count):
    assert compute_spectra(np.ones((3, sample_count), np.float32)).shape == (3, frame_count, BIN_COUNT)


def test_compute_spectra_starts_no_thread():
    script = """
import os
import numpy as np
from earmark.dsp.spectral.stft import compute_spectra
samples = np.ones(1 << 20, np.float32)
compute_spectra(samples[:4096])
thread_ids = os.listdir("/proc/self/task")
compute_spectra(samples)
assert os.listdir("/proc/self/task") == thread_ids
"""
    subprocess.run([sys.executable, "-c", script], check=True)

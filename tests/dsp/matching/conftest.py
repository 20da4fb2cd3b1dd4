from typing import NamedTuple

import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import BAND_COUNT, HOP_LENGTH
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.fingerprint.peaks import unpack_peaks
from earmark.dsp.likelihood.buffer import LikelihoodBuffer
from earmark.dsp.likelihood.network import load_network_weights
from earmark.dsp.spectral.stft import Stft
from earmark.dsp.types import Peaks


class ClipMatch(NamedTuple):
    """A track, the likelihood of a clip from it, and plain NumPy scoring as the reference for the kernels."""

    peaks: Peaks
    likelihood: LikelihoodBuffer
    offset_frames: int

    def gather_llrs(self, offset_frames):
        """Return the query frame, the LLR and the rank weight of each peak in the clip, at nominal speed and pitch."""
        frames, bands, classes, ranks = unpack_peaks(self.peaks)
        frames = frames - offset_frames
        is_visible = (frames >= 0) & (frames < self.likelihood.end_frame)
        llrs = self.likelihood.get_llrs(0)[frames[is_visible], (classes * BAND_COUNT + bands)[is_visible]]
        return frames[is_visible], llrs, load_network_weights()["rank_weights"][ranks[is_visible]]

    def sum_llrs(self, offset_frames, missing_peak_penalty=0.0, missing_peak_llr=0.0):
        frames, llrs, weights = self.gather_llrs(offset_frames)
        penalized_llrs = llrs + missing_peak_penalty * np.minimum(0, llrs - missing_peak_llr)
        return np.bincount(frames, weights * penalized_llrs, self.likelihood.end_frame)


@pytest.fixture(scope="session")
def compute_likelihood():
    def compute_clip_likelihood(samples):
        likelihood = LikelihoodBuffer()
        likelihood.push(Stft().push(samples), is_last=True)
        return likelihood

    return compute_clip_likelihood


@pytest.fixture(scope="session")
def clip(compute_likelihood):
    music = generate_music(0, 8)
    offset_frames = 43
    likelihood = compute_likelihood(music[offset_frames * HOP_LENGTH : (offset_frames + 48) * HOP_LENGTH])
    return ClipMatch(extract_peaks([music]), likelihood, offset_frames)

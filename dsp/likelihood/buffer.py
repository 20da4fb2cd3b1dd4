"""The recent network output for one stream, which is what reference tracks are compared with."""

from collections import deque
from typing import Protocol

import numpy as np

from earmark.dsp.constants import BAND_COUNT, PEAK_CLASS_COUNT
from earmark.dsp.fingerprint.pair_hashes import select_query_peaks
from earmark.dsp.likelihood.features import FeatureExtractor
from earmark.dsp.likelihood.network import LOOKAHEAD_FRAMES, LikelihoodNetwork
from earmark.dsp.spectral.filterbank import compute_band_levels, compute_mean_levels
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.dsp.types import FloatArray, Llrs, QueryPeaks, Spectra

HISTORY_FRAMES = 256  # 16 s
MUSICNESS_FRAMES = 16  # 1 s
CLEAR_MUSICNESS = 0.3  # above it, the peaks of music stand out clearly; noise has about 0.1
DEFERRED_BLOCK_COUNT = 8  # 2 s: about the time that the presence and change detectors take to respond

_INFERENCE_BATCH_FRAMES = 4  # their activations stay in the cache
_LLR_COLUMN_COUNT = PEAK_CLASS_COUNT * BAND_COUNT


class LikelihoodMap(Protocol):
    """The evidence in a query's frames from `start_frame` up to `end_frame`.

    Each method takes a frame in that range and covers the frames from there to `end_frame`.
    """

    @property
    def start_frame(self) -> int:
        """The oldest available frame."""

    @property
    def end_frame(self) -> int:
        """One past the newest available frame."""

    @property
    def musicness(self) -> float:
        """The mean frame bias of the last second, which grows with the number of clear spectral peaks."""

    def get_llrs(self, start_frame: int) -> Llrs:
        """Return the LLR of every possible reference peak."""

    def get_frame_biases(self, start_frame: int) -> FloatArray:
        """Return what is subtracted from every track's sum of LLRs in each frame, as `(frames,)`."""

    def get_query_peaks(self, start_frame: int) -> QueryPeaks:
        """Return the most likely peaks of each whole frame block."""


class LikelihoodBuffer:
    """A `LikelihoodMap` that runs the network on a stream and keeps at least the last `HISTORY_FRAMES`.

    The arrays that it returns are views, and valid until the next `push`.

    Args:
        start_frame: The number of the first frame that will be pushed.
    """

    def __init__(self, start_frame: int = 0) -> None:
        self._feature_extractor = FeatureExtractor()
        self._network = LikelihoodNetwork()
        self._llrs: Llrs = np.empty((0, _LLR_COLUMN_COUNT), np.float32)  # with spare rows at the end
        self._frame_biases: FloatArray = np.empty(0, np.float32)
        self._mean_levels: FloatArray = np.empty(0, np.float32)  # without the network's lag, so longer
        self._base_frame = start_frame  # at index 0 of these arrays
        self.end_frame = start_frame

    @property
    def start_frame(self) -> int:
        return max(self._base_frame, self.end_frame - HISTORY_FRAMES)

    @property
    def musicness(self) -> float:
        return float(self._frame_biases[-MUSICNESS_FRAMES:].sum()) / MUSICNESS_FRAMES

    def push(self, spectra: Spectra, is_last: bool = False) -> None:
        """Process `(frames, BIN_COUNT)`. `end_frame` lags by `LOOKAHEAD_FRAMES` until `is_last` flushes them."""
        self._reserve_frames(len(spectra) + LOOKAHEAD_FRAMES)
        for start in range(0, max(1, len(spectra)), _INFERENCE_BATCH_FRAMES):
            end = start + _INFERENCE_BATCH_FRAMES
            self._process_batch(spectra[start:end], is_last and end >= len(spectra))

    def get_llrs(self, start_frame: int) -> Llrs:
        return self._llrs[start_frame - self._base_frame : self.end_frame - self._base_frame]

    def get_frame_biases(self, start_frame: int) -> FloatArray:
        return self._frame_biases[start_frame - self._base_frame :]

    def get_query_peaks(self, start_frame: int) -> QueryPeaks:
        return select_query_peaks(self.get_llrs(start_frame))

    def get_mean_levels(self, start_frame: int) -> FloatArray:
        """Return each frame's mean level in nepers, which is comparable with `peaks.get_group_levels`."""
        return self._mean_levels[start_frame - self._base_frame : self.end_frame - self._base_frame]

    def _process_batch(self, spectra: Spectra, is_last: bool) -> None:
        levels = compute_band_levels(spectra)
        outputs = self._network.push(self._feature_extractor.push(spectra, levels), is_last)
        llrs = outputs[:, :PEAK_CLASS_COUNT].reshape(len(outputs), _LLR_COLUMN_COUNT)
        row = self.end_frame - self._base_frame
        self._llrs[row : row + len(llrs)] = llrs
        self._frame_biases = np.concatenate([self._frame_biases, outputs[:, PEAK_CLASS_COUNT].sum(axis=1)])
        self._mean_levels = np.concatenate([self._mean_levels, compute_mean_levels(levels)])
        self.end_frame += len(llrs)

    def _reserve_frames(self, frame_count: int) -> None:
        """Make room for `frame_count` more frames, by dropping those before `start_frame` and growing if needed."""
        if self.end_frame + frame_count - self._base_frame <= len(self._llrs):
            return
        start_frame = self.start_frame
        retained_llrs = self.get_llrs(start_frame)
        retained_count = len(retained_llrs)
        # With less spare room than half the history, it would be moved too often.
        if len(self._llrs) < retained_count + frame_count + retained_count // 2:
            self._llrs = np.empty((2 * retained_count + frame_count, _LLR_COLUMN_COUNT), np.float32)
        self._llrs[:retained_count] = retained_llrs
        self._frame_biases = self._frame_biases[start_frame - self._base_frame :]
        self._mean_levels = self._mean_levels[start_frame - self._base_frame :]
        self._base_frame = start_frame


class LazyLikelihoodBuffer:
    """Runs the network only on request. Until then it retains the last `DEFERRED_BLOCK_COUNT` blocks of spectra.

    Attributes:
        likelihood: The result of the last `update_likelihood`.
        end_frame: One past the last frame that was appended.
    """

    def __init__(self, start_frame: int = 0) -> None:
        self.likelihood = LikelihoodBuffer(start_frame)
        self.end_frame = start_frame
        self._deferred_blocks: deque[LazySpectra] = deque(maxlen=DEFERRED_BLOCK_COUNT)
        self._processed_end_frame = start_frame

    def append_frames(self, frames: LazySpectra) -> None:
        """Retain one block of `(frames, BIN_COUNT)`, without reading it."""
        self._deferred_blocks.append(frames)
        self.end_frame += frames.frame_count

    def update_likelihood(self, is_last: bool = False) -> LikelihoodBuffer:
        """Run the network on the retained blocks. If blocks were dropped, `likelihood` becomes a new buffer."""
        if not self._deferred_blocks:
            return self.likelihood
        spectra = np.concatenate([frames.get_spectra() for frames in self._deferred_blocks])
        start_frame = self.end_frame - len(spectra)
        if start_frame > self._processed_end_frame:
            self.likelihood = LikelihoodBuffer(start_frame)
        self.likelihood.push(spectra, is_last)
        self._deferred_blocks.clear()
        self._processed_end_frame = self.end_frame
        return self.likelihood

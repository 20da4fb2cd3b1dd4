"""Detection of audible music, whether or not it is in the library, from one microphone's likelihood map.

Two cues tell music from talk and noise: its musicness, and that the onsets of its partials lie on one semitone grid.
A logistic model turns them into a log-likelihood ratio (LLR) for each frame block, and a CUSUM test (Page 1954) for
the opposite state provides the hysteresis and the time of each change.
"""

from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import BAND_COUNT, FRAMES_PER_BLOCK, HOP_S
from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.spectral.filterbank import BAND_CENTERS_HZ
from earmark.dsp.types import Llrs
from earmark.engine.parameters import MusicParameters

SEMITONES_PER_OCTAVE = 12


class MusicChange(NamedTuple):
    """Music became audible or inaudible."""

    is_audible: bool
    since_s: float  # input time of the change, which precedes its detection by several seconds


class TuningEstimator:
    """Measures how consistently new spectral peaks lie on an equal-tempered scale, whatever its reference pitch."""

    def __init__(self, parameters: MusicParameters) -> None:
        self._parameters = parameters
        self._bands = slice(*np.searchsorted(BAND_CENTERS_HZ, parameters.frequency_range_hz))
        self._phasors = np.exp(2j * np.pi * SEMITONES_PER_OCTAVE * np.log2(BAND_CENTERS_HZ[self._bands]))
        self._mean_saliences = np.zeros(len(self._phasors), np.float32)
        self._mean_phasor = 0j

    def update_consistency(self, block_llrs: Llrs) -> float:
        """Add one frame block, and return the mean resultant length of the peaks' tuning, from 0 to 1."""
        params = self._parameters
        band_llrs = block_llrs.reshape(-1, BAND_COUNT)[:, self._bands].max(axis=0)
        saliences = np.maximum(band_llrs - params.min_peak_llr, 0) ** 2
        onsets = np.maximum(saliences - params.stationary_factor * self._mean_saliences, 0)
        self._mean_saliences += (saliences - self._mean_saliences) / params.stationary_blocks
        phasor = complex((onsets * self._phasors).sum()) / (float(onsets.sum()) + params.prior_salience)
        self._mean_phasor += (phasor - self._mean_phasor) / params.tuning_blocks
        return abs(self._mean_phasor)


class MusicDetector:
    """Decides whether music is audible. It reads only the frames that a search has already run the network on."""

    def __init__(self, parameters: MusicParameters) -> None:
        self._parameters = parameters
        self._tuning = TuningEstimator(parameters)
        self._is_audible = False
        self._cusum = 0.0  # evidence for the opposite of `_is_audible`
        self._change_frame = 0  # the last at which `_cusum` was 0
        self._end_frame = 0

    def process_frames(self, likelihood: LikelihoodMap, end_frame: int) -> list[MusicChange]:
        """Advance to `end_frame`. Frames that `likelihood` has skipped were stationary, and so are not music."""
        params = self._parameters
        changes: list[MusicChange] = []
        while True:
            start_frame = self._end_frame
            if likelihood.start_frame <= start_frame <= likelihood.end_frame - FRAMES_PER_BLOCK:
                musicness = float(likelihood.get_frame_biases(start_frame)[:FRAMES_PER_BLOCK].mean())
                consistency = self._tuning.update_consistency(likelihood.get_llrs(start_frame)[:FRAMES_PER_BLOCK])
                llr = params.musicness_weight * musicness + params.tuning_weight * consistency + params.intercept
            elif start_frame <= end_frame - 2 * FRAMES_PER_BLOCK:  # the network lags by less than one block
                llr = -params.max_block_llr
            else:
                return changes
            self._end_frame += FRAMES_PER_BLOCK
            changes += self._update_cusum(min(params.max_block_llr, max(-params.max_block_llr, llr)))

    def set_state(self, is_audible: bool, end_frame: int) -> list[MusicChange]:
        """Advance to `end_frame`, at which the state is certain: a known track plays, or the input has ended."""
        changes: list[MusicChange] = []
        if is_audible != self._is_audible:
            changes.append(MusicChange(is_audible, (self._change_frame if self._cusum else end_frame) * HOP_S))
        self._is_audible = is_audible
        self._cusum = 0.0
        self._change_frame = end_frame
        self._end_frame = end_frame
        return changes

    def _update_cusum(self, llr: float) -> list[MusicChange]:
        self._cusum = max(0.0, self._cusum + (-llr if self._is_audible else llr))
        if self._cusum == 0:
            self._change_frame = self._end_frame
        threshold = self._parameters.stop_threshold if self._is_audible else self._parameters.start_threshold
        return self.set_state(not self._is_audible, self._end_frame) if self._cusum > threshold else []

"""Streaming search for the segments of learned sounds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import BAND_COUNT
from earmark.dsp.sounds.envelopes import create_envelope_model
from earmark.dsp.sounds.features import compute_features
from earmark.dsp.sounds.levels import SILENCE_LEVEL, Spectrogram, create_spectrogram
from earmark.dsp.sounds.matched_filter import MatchedFilterBank
from earmark.dsp.sounds.template import LEADING_FRAMES, MAX_SEGMENT_FRAMES, TRAILING_FRAMES, SoundSegment
from earmark.dsp.sounds.verifier import compute_scores
from earmark.dsp.spectral.filterbank import compute_band_levels
from earmark.dsp.types import BandLevels, FloatArray, IndexArray, Spectra


class SegmentMatch(NamedTuple):
    end_frame: int
    score: float  # log-odds
    segment_index: int


class SegmentCandidates(NamedTuple):
    """The alignments of one segment that passed the matched filter."""

    segment_index: int
    end_frames: IndexArray  # (alignments,)
    features: FloatArray  # (alignments, partials, FEATURE_COUNT)


class SegmentSearch:
    """Finds candidates for `segments` in any spectrogram."""

    def __init__(self, segments: Sequence[SoundSegment]) -> None:
        self._models = [create_envelope_model(segment) for segment in segments]
        self._filters = MatchedFilterBank(self._models)

    def find_candidates(self, spectrogram: Spectrogram, first_end_frame: int = 1) -> Iterator[SegmentCandidates]:
        """Yield the candidates that end at `first_end_frame` or later, and before the last frame."""
        peaks = self._filters.find_peaks(spectrogram.dilated_levels, first_end_frame)
        for index in sorted(set(peaks.segment_indices.tolist())):
            is_own = peaks.segment_indices == index
            end_frames = peaks.end_frames[is_own]
            features = compute_features(self._models[index], spectrogram, end_frames, peaks.correlations[is_own])
            yield SegmentCandidates(index, end_frames, features)


class SoundMatcher:
    """Scores the alignments of segments with a stream, which is taken to lie between two silences.

    Args:
        start_frame: The number of the stream's first frame.
    """

    def __init__(self, segments: Sequence[SoundSegment], start_frame: int = 0) -> None:
        self._search = SegmentSearch(segments)
        self._history = create_spectrogram(_create_silence(LEADING_FRAMES + 1))
        self._end_frame = start_frame

    def set_segments(self, segments: Sequence[SoundSegment]) -> None:
        """Search for `segments` from now on, including the alignments that began earlier."""
        self._search = SegmentSearch(segments)

    def push(self, spectra: Spectra, *, is_last: bool = False) -> list[SegmentMatch]:
        """Return the matches that `(frames, BIN_COUNT)` completes, in the order of their ends."""
        levels = compute_band_levels(spectra)
        if is_last:
            levels = np.concatenate([levels, _create_silence(2 * TRAILING_FRAMES)])
        self._history = Spectrogram._make(
            np.concatenate([old[..., -MAX_SEGMENT_FRAMES - 1 :], new], axis=-1)
            for old, new in zip(self._history, create_spectrogram(levels), strict=True)
        )
        self._end_frame += len(levels)
        history_length = len(self._history.total_levels)
        return sorted(
            SegmentMatch(self._end_frame - history_length + end_frame, score, index)
            for index, end_frames, features in self._search.find_candidates(self._history, history_length - len(levels))
            for end_frame, score in zip(end_frames.tolist(), compute_scores(features).tolist(), strict=True)
        )


def _create_silence(frame_count: int) -> BandLevels:
    return np.full((frame_count, BAND_COUNT), SILENCE_LEVEL, np.float32)

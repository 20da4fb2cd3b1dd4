"""Duplicates: the same recording stored as several tracks, such as on an album and a compilation."""

import os
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import FRAMES_PER_GROUP
from earmark.dsp.fingerprint.peaks import unpack_peaks
from earmark.dsp.matching.alignment import Alignment
from earmark.engine.parameters import VerificationParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.verification.scorer import ScoredCandidate
from earmark.index.track import Track


class AlignedTrack(Protocol):
    @property
    def track_key(self) -> int: ...

    @property
    def alignment(self) -> Alignment: ...


class DuplicateDetector:
    """Compares the reference peaks that two tracks align with the frames around `query_frame`."""

    def __init__(self, index: FingerprintIndex, query_frame: int, parameters: VerificationParameters) -> None:
        self._index = index
        self._query_frame = query_frame
        self._parameters = parameters

    def are_duplicates(self, first: AlignedTrack, second: AlignedTrack) -> bool:
        """Return whether enough peaks of `first` lie in the same band of `second`, within one frame."""
        first_codes = self._encode_peaks(first)
        second_codes = self._encode_peaks(second)
        if not len(first_codes):
            return False
        is_shared = np.isin(first_codes, np.concatenate([second_codes - 1, second_codes, second_codes + 1]))
        return float(is_shared.mean()) > self._parameters.duplicate_peak_ratio

    def select_duplicate(self, ranked: list[ScoredCandidate], previous_track: Track | None = None) -> ScoredCandidate:
        """Return the copy to report of the best candidate's recording, with the best candidate's score.

        That is the copy on the album of `previous_track`, or else the one that was added first.
        """
        best = ranked[0]
        min_score = best.score * self._parameters.duplicate_score_ratio
        copies = [
            best,
            *(other for other in ranked[1:] if other.score > min_score and self.are_duplicates(best, other)),
        ]
        on_same_album = [copy for copy in copies if self._is_on_album(copy.track_key, previous_track)]
        selected = min(on_same_album or copies, key=lambda copy: copy.track_key)
        return selected._replace(score=best.score)

    def _is_on_album(self, track_key: int, other_track: Track | None) -> bool:
        track = self._index.get_track(track_key)
        return bool(track and other_track and _get_album_key(track) == _get_album_key(other_track))

    def _encode_peaks(self, track: AlignedTrack) -> NDArray[np.int64]:
        """Encode each nearby peak as an integer, such that consecutive frames of one band differ by 1."""
        window_frames = self._parameters.duplicate_window_frames
        center_frame = round(track.alignment.get_reference_frame(self._query_frame))
        start_group = max(0, (center_frame - window_frames // 2) // FRAMES_PER_GROUP)
        end_group = max(0, (center_frame + window_frames // 2) // FRAMES_PER_GROUP)
        peaks = unpack_peaks(self._index.get_peaks(track.track_key), start_group, end_group)
        return peaks.bands * 2 * window_frames + peaks.frames - center_frame


def _get_album_key(track: Track) -> str:
    return track.album or os.path.dirname(track.path or "")

"""The live search of one stream: retrieval, verification and decision, repeated as frames arrive."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from earmark.engine.decision import DecisionPolicy
from earmark.engine.parameters import EngineParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.budget import SearchBudget
from earmark.engine.retrieval.candidate import Candidate, Warp, get_warp
from earmark.engine.retrieval.cascade import LiveCascade
from earmark.engine.retrieval.correlation_search import correlate_tracks
from earmark.engine.retrieval.scheduler import SearchScheduler
from earmark.engine.tracking.estimate import TrackEstimate
from earmark.engine.verification.duplicates import DuplicateDetector
from earmark.engine.verification.scorer import CandidateScorer, QueryWindow, ScoredCandidate
from earmark.index.track import Track


class SearchConditions(NamedTuple):
    """What the searches of all streams share for one frame block."""

    policy: DecisionPolicy
    budget: SearchBudget  # for each stream
    high_rate: bool


class LiveSearcher:
    """Finds a match in one stream. Recent matches guide the search, since albums play in order and at one speed.

    Args:
        music_threshold: The musicness above which this stream probably contains music.
        start_frame: The first frame of the stream.

    Attributes:
        expected_warp: The warp of the last match.
    """

    def __init__(
        self, index: FingerprintIndex, music_threshold: float, start_frame: int, parameters: EngineParameters
    ) -> None:
        self.expected_warp = Warp()
        self._index = index
        self._music_threshold = music_threshold
        self._parameters = parameters
        self._cascade = LiveCascade(index, parameters.retrieval)
        self._scheduler = SearchScheduler(parameters.scheduler.window_frames, music_threshold, start_frame)
        self._shortlist: list[ScoredCandidate] = []
        self._external_candidates: list[Candidate] = []
        self._recent_keys: deque[int] = deque(maxlen=parameters.recognizer.recent_play_count)  # newest first
        self._previous_track: Track | None = None

    def set_index(self, index: FingerprintIndex) -> None:
        self._index = index
        self._cascade.set_index(index)
        self._shortlist = []

    def add_candidates(self, candidates: Iterable[Candidate]) -> None:
        """Include `candidates` in the next search, which they make due at once."""
        self._external_candidates += candidates

    def record_match(self, estimate: TrackEstimate) -> None:
        self.expected_warp = get_warp(estimate.alignment)
        self._previous_track = estimate.track
        if not self._recent_keys or self._recent_keys[0] != estimate.track_key:
            self._recent_keys.appendleft(estimate.track_key)

    def search_window(self, window: QueryWindow, conditions: SearchConditions) -> ScoredCandidate | None:
        """Search `window` if a search is due, and return the match if one is accepted."""
        params = self._parameters
        likelihood = window.likelihood
        high_rate = (
            conditions.high_rate or bool(self._external_candidates) or _is_promising(self._shortlist, conditions)
        )
        mode = self._scheduler.select_search_mode(likelihood.end_frame, likelihood.musicness, high_rate=high_rate)
        if mode is None or not self._index.track_keys:
            return None

        scorer = CandidateScorer(self._index.get_peaks, window, params)
        ranked = scorer.rank_candidates([*self._shortlist, *self._external_candidates])
        self._external_candidates = []
        likely_keys = [likely_key for track_key in self._recent_keys for likely_key in (track_key + 1, track_key)]
        cascade = self._cascade.run_stages(
            likelihood,
            max(window.start_frame, likelihood.end_frame - params.scheduler.window_frames),
            conditions.budget,
            expected_warp=self.expected_warp,
            likely_keys=likely_keys,
            include_warps=mode == "full",
        )
        for candidates in cascade:
            ranked = scorer.rank_candidates([*ranked, *candidates])
            if _is_promising(ranked, conditions):
                break
        self._shortlist = ranked[: params.recognizer.shortlist_size]
        if not _is_promising(ranked, conditions):
            return None

        best = ranked[0]
        follows_music = self._measure_preceding_musicness(window, best.start_frame) > self._music_threshold
        if not conditions.policy.decide_live(best.score, follows_unknown_music=follows_music).accepted:
            return None
        self._shortlist = []
        # The next track of the current album may be a duplicate that the cascade did not reach.
        likely_candidates = correlate_tracks(self._index, likelihood, best.start_frame, likely_keys)
        ranked = scorer.rank_candidates([*ranked, *likely_candidates])
        detector = DuplicateDetector(self._index, likelihood.end_frame, params.verification)
        return detector.select_duplicate(ranked, self._previous_track)

    def _measure_preceding_musicness(self, window: QueryWindow, match_start_frame: int) -> float:
        """Return the musicness of the frames before a match. Frames that an earlier play explains count as 0."""
        context_frames = self._parameters.recognizer.context_frames
        start_frame = max(window.start_frame, match_start_frame - context_frames)
        frame_biases = window.likelihood.get_frame_biases(start_frame)[: match_start_frame - start_frame]
        return float(frame_biases.sum()) / context_frames


def _is_promising(ranked: list[ScoredCandidate], conditions: SearchConditions) -> bool:
    return bool(ranked) and conditions.policy.is_promising(ranked[0].score)

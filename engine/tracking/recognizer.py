"""Recognition of one stream: it searches while no track is detected, and only tracks while one is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from earmark.dsp.likelihood.buffer import LazyLikelihoodBuffer, LikelihoodBuffer
from earmark.dsp.matching.presence_detector import find_matched_peaks
from earmark.dsp.types import FrameScores, MatchedPeak, Spectra
from earmark.engine.decision import DecisionPolicy
from earmark.engine.events import MICROPHONE_STREAM
from earmark.engine.parameters import EngineParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.candidate import Candidate, Warp
from earmark.engine.stream_input import StreamInput
from earmark.engine.tracking.alignment_tracker import AlignmentTracker
from earmark.engine.tracking.alternatives import AlternativeTracker
from earmark.engine.tracking.estimate import TrackEstimate
from earmark.engine.tracking.searcher import LiveSearcher, SearchConditions
from earmark.engine.verification.duplicates import DuplicateDetector
from earmark.engine.verification.repetitions import RepetitionSearch
from earmark.engine.verification.scorer import CandidateScorer, QueryWindow, ScoredCandidate
from earmark.engine.verification.versions import Alternative, apply_alternative, compare_alternatives
from earmark.index.track import Track


class OpenSearch(NamedTuple):
    """A search that has no match yet, for shards to join. It is valid until the stream's next frame block."""

    stream_id: str
    window: QueryWindow
    expected_warp: Warp


class RecognizerResult(NamedTuple):
    estimate: TrackEstimate | None = None  # a lost track is reported once
    open_search: OpenSearch | None = None


class StreamRecognizer:
    """Estimates which track one stream contains. Whether that is a new play is not its concern.

    Args:
        start_frame: The pipeline's frame with which this stream begins.
    """

    def __init__(self, stream_id: str, index: FingerprintIndex, start_frame: int, parameters: EngineParameters) -> None:
        self._stream_id = stream_id
        self._index = index
        self._parameters = parameters
        self._buffer = LazyLikelihoodBuffer(start_frame)
        is_separated = stream_id != MICROPHONE_STREAM
        scheduling = parameters.scheduler
        music_threshold = scheduling.separated_music_threshold if is_separated else scheduling.music_threshold
        self._searcher = LiveSearcher(index, music_threshold, start_frame, parameters)
        self._tracker: AlignmentTracker | None = None
        self._explained_frame = 0  # the frames before it belong to a track that has ended
        self._reset_frame = (
            start_frame  # of the last change of track or index, after which even steady audio is searched
        )
        self._reviewed_frame = 0

    @property
    def likelihood(self) -> LikelihoodBuffer:
        """The frames that the network last ran on."""
        return self._buffer.likelihood

    def set_index(self, index: FingerprintIndex) -> None:
        self._index = index
        self._searcher.set_index(index)
        self._reset_frame = self._buffer.end_frame

    def discard_estimate(self) -> None:
        """Stop tracking, and search again."""
        if self._tracker:
            self._explained_frame = self._tracker.estimate.last_detected_frame
        self._tracker = None
        self._reset_frame = self._buffer.end_frame

    def finish_stream(self) -> TrackEstimate | None:
        """Return the final estimate of a stream that is no longer recognized."""
        if not self._tracker:
            return None
        estimate = self._tracker.estimate._replace(cusum=1.0)
        return estimate._replace(last_detected_frame=self._buffer.end_frame) if self._tracker.is_locked else estimate

    def process_frames(
        self,
        stream: StreamInput,
        conditions: SearchConditions,
        external_candidates: Sequence[Candidate],
        is_last: bool,
    ) -> RecognizerResult:
        """Consume one frame block. The network runs only if the cheap detectors leave something to find out."""
        start_frame = self._buffer.end_frame
        self._buffer.append_frames(stream.frames)
        self._searcher.add_candidates(external_candidates)
        tracker = self._tracker
        if tracker:
            is_locked = tracker.check_lock(stream.frames, start_frame)
            is_unchanged = is_locked and not tracker.alternatives.is_testable(tracker.estimate.alignment, start_frame)
        else:
            is_unchanged = self._is_stationary(stream)
        if is_unchanged and not is_last:
            return RecognizerResult(tracker.estimate if tracker else None)

        likelihood = self._buffer.update_likelihood(is_last)
        if tracker:
            tracker.update_estimate(likelihood)
            alternative = tracker.test_alternatives(likelihood, conditions.policy)
            if alternative and self._index.get_track(alternative.track_key):  # it may have been removed since
                return RecognizerResult(self._correct_estimate(tracker.estimate, alternative, likelihood))
        if tracker and tracker.estimate.is_confident:
            open_search = None
            match = self._review_alignment(tracker, likelihood, conditions.policy)
        else:
            open_search = self._open_search(likelihood)
            match = self._find_match(open_search.window, conditions) if open_search else None

        if match and tracker and (version := self._find_continuing_version(tracker, match, likelihood)):
            return RecognizerResult(self._correct_estimate(tracker.estimate, version, likelihood))
        if match:
            return RecognizerResult(self._start_tracking(match, likelihood, conditions.policy))
        if tracker and tracker.estimate.is_lost:
            self.discard_estimate()
        return RecognizerResult(tracker.estimate if tracker else None, open_search)

    def find_matched_peaks(self, spectra: Spectra) -> list[MatchedPeak]:
        """Return the tracked track's peaks that are prominent in `spectra`, the frame block just processed."""
        if not self._tracker:
            return []
        start_frame = self._buffer.end_frame - len(spectra)
        alignment = self._tracker.estimate.alignment
        return find_matched_peaks(spectra, start_frame, self._tracker.peaks, alignment, self._parameters.presence)

    def _is_stationary(self, stream: StreamInput) -> bool:
        frame_count = min(stream.stationary_frame_count, self._buffer.end_frame - self._reset_frame)
        return frame_count > self._parameters.scheduler.stationary_frames

    def _open_search(self, likelihood: LikelihoodBuffer) -> OpenSearch | None:
        """Return a search of the frames since a track was last detected, if there are enough of them."""
        explained_frame = self._tracker.estimate.last_detected_frame if self._tracker else self._explained_frame
        start_frame = max(likelihood.start_frame, explained_frame)
        if likelihood.end_frame - start_frame < self._parameters.score.min_span_frames:
            return None
        explained_scores = self._explain_frames(self._tracker, likelihood, start_frame) if self._tracker else 0.0
        window = QueryWindow(likelihood, start_frame, "latest", explained_scores)
        return OpenSearch(self._stream_id, window, self._searcher.expected_warp)

    def _find_match(self, window: QueryWindow, conditions: SearchConditions) -> ScoredCandidate | None:
        match = self._searcher.search_window(window, conditions)
        if not match:
            return None
        is_new_track = not self._tracker or self._tracker.estimate.track_key != match.track_key
        peaks = self._index.get_peaks(match.track_key)
        repetitions = RepetitionSearch(window.likelihood, match.start_frame, peaks, match.alignment, self._parameters)
        match = match._replace(alignment=repetitions.select_alignment(is_new_play=is_new_track))
        if self._tracker and is_new_track and self._outlasts_match(self._tracker.estimate, match, window, conditions):
            return None
        return match

    def _find_continuing_version(
        self, tracker: AlignmentTracker, match: ScoredCandidate, likelihood: LikelihoodBuffer
    ) -> Alternative | None:
        """Return a version of the tracked track that explains the frames of a new match without a jump."""
        params = self._parameters
        versions = {version.track_key: version for version in tracker.alternatives.versions}
        scorer = CandidateScorer(self._index.get_peaks, QueryWindow(likelihood, match.start_frame, "latest"), params)
        ranked = scorer.rank_candidates(
            Candidate(track_key, tracker.estimate.alignment.shift_offset(version.offset_frames))
            for track_key, version in versions.items()
        )
        is_explained = ranked and ranked[0].score > params.verification.duplicate_score_ratio * match.score
        return versions[ranked[0].track_key] if is_explained else None

    def _outlasts_match(
        self, estimate: TrackEstimate, match: ScoredCandidate, window: QueryWindow, conditions: SearchConditions
    ) -> bool:
        """Return whether `match` is a duplicate of the tracked track, or plays beside it from a second loudspeaker."""
        params = self._parameters
        if self._get_track(match).kind != estimate.track.kind:
            return estimate.track.kind == "music"  # a sound without a template must not displace it
        match_window = QueryWindow(window.likelihood, match.start_frame, "latest")
        scorer = CandidateScorer(self._index.get_peaks, match_window, params)
        own_score = scorer.score_candidate(estimate.track_key, estimate.alignment).score
        if estimate.cusum < params.tracker.fading_cusum and conditions.policy.decide_continuation(own_score).accepted:
            return True
        detector = DuplicateDetector(self._index, window.likelihood.end_frame, params.verification)
        return detector.are_duplicates(estimate, match)

    def _review_alignment(
        self, tracker: AlignmentTracker, likelihood: LikelihoodBuffer, policy: DecisionPolicy
    ) -> ScoredCandidate | None:
        """Return a clearly better alignment in the tracked track, or else lock the tracker.

        A chorus can be mistaken for its repetition, which shows once the two diverge.
        """
        params = self._parameters
        start_frame = likelihood.end_frame - params.recognizer.review_interval_frames
        if start_frame < max(self._reviewed_frame, likelihood.start_frame):
            return None
        self._reviewed_frame = likelihood.end_frame
        repetitions = RepetitionSearch(likelihood, start_frame, tracker.peaks, tracker.estimate.alignment, params)
        explained_scores = params.recognizer.review_score_factor * self._explain_frames(
            tracker, likelihood, start_frame
        )
        window = QueryWindow(likelihood, start_frame, "whole", explained_scores)
        scorer = CandidateScorer(self._index.get_peaks, window, params)
        track_key = tracker.estimate.track_key
        best = max((scorer.score_candidate(track_key, other) for other in repetitions.alternatives), default=None)
        if best and policy.decide_realignment(best.score).accepted:
            return best
        tracker.lock_alignment(repetitions.list_repetitions(params.verification.monitored_repetition_ratio))
        return None

    def _explain_frames(self, tracker: AlignmentTracker, likelihood: LikelihoodBuffer, start_frame: int) -> FrameScores:
        """Return the smoothed, non-negative frame scores of the tracked track, which no other match may claim."""
        length = self._parameters.recognizer.explained_smoothing_frames
        kernel = np.full(length, np.float32(1 / length))
        return np.maximum(0, np.convolve(tracker.compute_scores(likelihood, start_frame), kernel, "same"))

    def _start_tracking(
        self, match: ScoredCandidate, likelihood: LikelihoodBuffer, policy: DecisionPolicy
    ) -> TrackEstimate:
        """Track `match`, or the version of it that its frames already prove."""
        predecessor = self._tracker.estimate if self._tracker else None
        confidence = policy.compute_live_confidence(match.score)
        tracker = self._create_tracker(match, confidence, likelihood)
        if alternative := tracker.test_alternatives(likelihood, policy):
            tracker = self._create_tracker(apply_alternative(match, alternative), confidence, likelihood)
            tracker.test_alternatives(likelihood, policy)
        return tracker.estimate._replace(predecessor=predecessor)

    def _correct_estimate(
        self, estimate: TrackEstimate, alternative: Alternative, likelihood: LikelihoodBuffer
    ) -> TrackEstimate:
        """Track a confirmed alternative in place of `estimate`."""
        window_frames = self._parameters.recognizer.review_interval_frames
        start_frame = max(likelihood.start_frame, likelihood.end_frame - window_frames)
        match = apply_alternative(
            ScoredCandidate(0.0, estimate.track_key, estimate.alignment, start_frame), alternative
        )
        tracker = self._create_tracker(match, estimate.confidence, likelihood)
        return tracker.estimate._replace(predecessor=estimate, is_correction=True)

    def _create_tracker(
        self, match: ScoredCandidate, confidence: float, likelihood: LikelihoodBuffer
    ) -> AlignmentTracker:
        params = self._parameters
        estimate = TrackEstimate(
            stream_id=self._stream_id,
            track=self._get_track(match),
            track_key=match.track_key,
            alignment=match.alignment,
            confidence=confidence,
            start_frame=match.start_frame,
            accepted_frame=likelihood.end_frame,
            last_detected_frame=likelihood.end_frame,
        )
        peaks = self._index.get_peaks(match.track_key)
        comparisons = {}
        if estimate.track.kind == "music":
            search = RepetitionSearch(likelihood, match.start_frame, peaks, match.alignment, params)
            repetitions = search.list_repetitions(params.verification.repetition_score_ratio)
            comparisons = compare_alternatives(self._index, match, likelihood.end_frame, repetitions, params.version)
        alternatives = AlternativeTracker(match.track_key, comparisons, match.start_frame)
        self._tracker = AlignmentTracker(estimate, peaks, alternatives, likelihood, params)
        self._reviewed_frame = match.start_frame
        self._searcher.record_match(estimate)
        return self._tracker

    def _get_track(self, match: ScoredCandidate) -> Track:
        track = self._index.get_track(match.track_key)
        assert track  # its peaks were found in the same index
        return track

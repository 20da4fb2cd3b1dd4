"""One recognizer per selected stream, with a shared frame counter, search budget and play state."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from earmark.dsp.types import MatchedPeak
from earmark.engine.decision import DecisionPolicy
from earmark.engine.events import MICROPHONE_STREAM, PlayEvent
from earmark.engine.music_detector import MusicChange, MusicDetector
from earmark.engine.parameters import EngineParameters
from earmark.engine.protocols import EmptyIndex, FingerprintIndex
from earmark.engine.retrieval.budget import SearchBudget
from earmark.engine.retrieval.candidate import Candidate
from earmark.engine.stream_input import StreamInput
from earmark.engine.timeline import Timeline
from earmark.engine.tracking.estimate import TrackEstimate
from earmark.engine.tracking.play_state import PlayStateMachine
from earmark.engine.tracking.recognizer import OpenSearch, StreamRecognizer
from earmark.engine.tracking.searcher import SearchConditions
from earmark.engine.verification.duplicates import DuplicateDetector
from earmark.index.track import Track


class RecognitionState(NamedTuple):
    """What the pool knows after a frame block."""

    stream_tracks: Mapping[str, Track]  # the announced track of each stream that supports a play
    confident_streams: frozenset[str]
    primary_estimates: Sequence[TrackEstimate]  # one per play, the oldest first


class RecognizerPool:
    """Runs the recognizers, and passes their estimates to the play state machine.

    Attributes:
        state: The result of the last frame block.
        open_searches: The searches that found no match in it.
    """

    def __init__(self, timeline: Timeline, parameters: EngineParameters) -> None:
        self.state = RecognitionState({}, frozenset(), ())
        self.open_searches: Sequence[OpenSearch] = ()
        self._parameters = parameters
        self._plays = PlayStateMachine(timeline, self._are_duplicates, parameters)
        self._music_detector = MusicDetector(parameters.music)
        self._recognizers: dict[str, StreamRecognizer] = {}
        self._estimates: list[TrackEstimate] = []
        self._frame_count = 0
        self._index: FingerprintIndex = EmptyIndex()
        self._policy = DecisionPolicy(0, parameters.decision)
        self._extend_high_rate()

    @property
    def is_high_rate(self) -> bool:
        """Whether music is expected: something played recently, but no stream detects it now."""
        return self._frame_count < self._high_rate_end_frame and not self.state.confident_streams

    def set_index(self, index: FingerprintIndex, remote_frame_count: int) -> None:
        """Search `index` from now on. The previous index is not accessed again.

        Args:
            remote_frame_count: The size of the shards' indexes, which adds to the chance of a false alarm.
        """
        self._policy = DecisionPolicy(index.frame_count + remote_frame_count, self._parameters.decision)
        if index is not self._index:
            self._index = index
            self._extend_high_rate()
            for recognizer in self._recognizers.values():
                recognizer.set_index(index)

    def process_frames(
        self,
        streams: Mapping[str, StreamInput],
        time_s: float,
        budget: SearchBudget,
        external_candidates: Mapping[str, Sequence[Candidate]],
        *,
        is_last: bool,
    ) -> list[PlayEvent]:
        """Process the same frame block of each stream. A stream that is no longer listed loses its recognizer.

        Args:
            streams: By stream id, including `MICROPHONE_STREAM`.
            time_s: The input time at which the block was complete.
            budget: For all streams together.
            is_last: The input ends here, and so does every play.
        """
        estimates = self._select_recognizers(streams)
        conditions = self._get_conditions(budget)
        open_searches = []
        for stream_id, recognizer in self._recognizers.items():
            candidates = external_candidates.get(stream_id, ())
            estimate, open_search = recognizer.process_frames(streams[stream_id], conditions, candidates, is_last)
            if estimate:
                estimates.append(estimate)
            if open_search:
                open_searches.append(open_search)
        self._frame_count += streams[MICROPHONE_STREAM].frames.frame_count
        self.open_searches = open_searches

        if estimates == self._estimates and not is_last and not self._plays.has_pending_stop:
            return []  # the usual case, while a track is locked or nothing plays
        self._estimates = estimates
        return self._update_plays(time_s, is_last)

    def detect_music(self, *, is_last: bool) -> list[MusicChange]:
        """Return how the audibility of music has changed, up to the block just processed."""
        if is_last:
            return self._music_detector.set_state(False, self._frame_count)
        for track in self.state.stream_tracks.values():
            if track.kind == "music":
                return self._music_detector.set_state(True, self._frame_count)
        return self._music_detector.process_frames(self._recognizers[MICROPHONE_STREAM].likelihood, self._frame_count)

    def find_matched_peaks(self, streams: Mapping[str, StreamInput]) -> list[MatchedPeak]:
        """Return the peaks of the oldest play that are prominent in the block just processed. No state changes."""
        if not self.state.primary_estimates:
            return []
        stream_id = self.state.primary_estimates[0].stream_id
        return self._recognizers[stream_id].find_matched_peaks(streams[stream_id].frames.get_spectra())

    def _select_recognizers(self, streams: Mapping[str, StreamInput]) -> list[TrackEstimate]:
        """Keep one recognizer for each of `streams`, and return the final estimates of those that are removed."""
        if streams.keys() == self._recognizers.keys():
            return []
        removed = [recognizer for stream_id, recognizer in self._recognizers.items() if stream_id not in streams]
        self._recognizers = {
            stream_id: self._recognizers.get(stream_id)
            or StreamRecognizer(stream_id, self._index, self._frame_count, self._parameters)
            for stream_id in streams
        }
        return [estimate for recognizer in removed if (estimate := recognizer.finish_stream())]

    def _get_conditions(self, budget: SearchBudget) -> SearchConditions:
        if self.state.stream_tracks:
            self._extend_high_rate()
        searching_count = len(self._recognizers.keys() - self.state.confident_streams)
        stream_budget = budget.divide_rates(searching_count) if searching_count > 1 else budget
        return SearchConditions(self._policy, stream_budget, self.is_high_rate)

    def _update_plays(self, time_s: float, is_last: bool) -> list[PlayEvent]:
        events, released_streams = self._plays.update_plays(time_s, self._estimates)
        for stream_id in released_streams:
            self._recognizers[stream_id].discard_estimate()
        if is_last:
            events += self._plays.stop_plays(time_s)
        confident_streams = frozenset(estimate.stream_id for estimate in self._estimates if estimate.is_confident)
        self.state = RecognitionState(
            stream_tracks=self._plays.get_stream_tracks(),
            confident_streams=confident_streams.difference(released_streams),
            primary_estimates=self._plays.get_primary_estimates(time_s),
        )
        return events

    def _extend_high_rate(self) -> None:
        self._high_rate_end_frame = self._frame_count + self._parameters.scheduler.high_rate_frames

    def _are_duplicates(self, first: TrackEstimate, second: TrackEstimate) -> bool:
        detector = DuplicateDetector(self._index, self._frame_count, self._parameters.verification)
        return detector.are_duplicates(first, second)

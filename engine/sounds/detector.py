"""Detection of learned sounds in the microphone stream, independently of the tracks that play."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.sounds.matcher import SegmentMatch, SoundMatcher
from earmark.dsp.sounds.template import SoundSegment
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.engine.decision import DecisionPolicy
from earmark.engine.events import MICROPHONE_STREAM, PlayEvent
from earmark.engine.parameters import EngineParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.timeline import Timeline
from earmark.engine.tracking.estimate import TrackEstimate
from earmark.engine.tracking.play_state import PlayStateMachine
from earmark.index.track import Track


class _LearnedSegment(NamedTuple):
    track_key: int
    track: Track
    segment: SoundSegment
    timeout_frames: int  # without a match, after which its sound has stopped


@dataclass
class _ActiveSound:
    estimate: TrackEstimate  # keeps the alignment of the first match, so that a repetition is no seek
    plays: PlayStateMachine  # its own, because any number of sounds may share the stream
    match: SegmentMatch  # the latest
    learned: _LearnedSegment  # that `match` found


class SoundDetector:
    """Reports each learned sound that has a template. Without any, it reads no spectra."""

    def __init__(self, timeline: Timeline, parameters: EngineParameters) -> None:
        self._timeline = timeline
        self._parameters = parameters
        self._policy = DecisionPolicy(0, parameters.decision)
        self._segments: list[_LearnedSegment] = []
        self._matcher: SoundMatcher | None = None
        self._active_sounds: dict[int, _ActiveSound] = {}  # by track key
        self._frame_count = 0

    def set_index(self, index: FingerprintIndex) -> None:
        """Detect the sounds of `index` from now on. It is not accessed again."""
        self._segments = []
        for track_key, template in index.sound_templates.items():
            track = index.get_track(track_key)
            assert track  # an index lists only the templates of its tracks
            timeout_frames = self._parameters.sound.max_pause_frames + max(own.frame_count for own in template)
            self._segments += [_LearnedSegment(track_key, track, segment, timeout_frames) for segment in template]
        segments = [learned.segment for learned in self._segments]
        if self._matcher and segments:
            self._matcher.set_segments(segments)
        else:
            self._matcher = SoundMatcher(segments, self._frame_count) if segments else None

    def process_frames(self, frames: LazySpectra, time_s: float, *, is_last: bool) -> list[PlayEvent]:
        """Consume the microphone stream's next frame block, which was complete at input time `time_s`."""
        self._frame_count += frames.frame_count
        if self._matcher:
            self._accept_matches(self._matcher.push(frames.get_spectra(), is_last=is_last))
        events = []
        for track_key, sound in list(self._active_sounds.items()):
            events += sound.plays.update_plays(time_s, [sound.estimate]).events
            if is_last or self._frame_count - sound.match.end_frame > sound.learned.timeout_frames:
                events += sound.plays.stop_plays(time_s)
                del self._active_sounds[track_key]
        return events

    def _accept_matches(self, matches: Iterable[SegmentMatch]) -> None:
        for match in sorted(matches, key=lambda match: -match.score):
            learned = self._segments[match.segment_index]
            sound = self._active_sounds.get(learned.track_key)
            decision = self._policy.decide_sound(match.score, is_active=sound is not None)
            if not decision.accepted or self._is_explained(match, learned):
                continue
            estimate = self._create_estimate(match, learned, decision.confidence)
            if sound is None:
                plays = PlayStateMachine(self._timeline, lambda *_: False, self._parameters)
                self._active_sounds[learned.track_key] = _ActiveSound(estimate, plays, match, learned)
            elif match.end_frame > sound.match.end_frame:
                if self._policy.decide_sound(match.score, is_active=False).accepted:  # else it only defers the stop
                    sound.estimate = sound.estimate._replace(last_detected_frame=estimate.last_detected_frame)
                sound.match = match
                sound.learned = learned

    def _is_explained(self, match: SegmentMatch, learned: _LearnedSegment) -> bool:
        """Return whether another sound fits the strongest partial of `match` better, at the same time."""
        segment = learned.segment
        return any(
            track_key != learned.track_key
            and other.match.score > match.score
            and other.match.end_frame > match.end_frame - segment.frame_count // 2
            and abs(other.learned.segment.bands - segment.bands[0]).min() <= self._parameters.sound.shared_partial_bands
            for track_key, other in self._active_sounds.items()
        )

    def _create_estimate(self, match: SegmentMatch, learned: _LearnedSegment, confidence: float) -> TrackEstimate:
        segment_start_frame = match.end_frame - learned.segment.frame_count
        first_audible_frame, last_audible_frame = learned.segment.find_audible_frames()
        sound_start_frame = segment_start_frame - learned.segment.start_frame
        return TrackEstimate(
            stream_id=MICROPHONE_STREAM,
            track=learned.track,
            track_key=learned.track_key,
            alignment=Alignment(-float(sound_start_frame)),
            confidence=confidence,
            start_frame=max(segment_start_frame + first_audible_frame, 0),
            accepted_frame=self._frame_count,
            last_detected_frame=min(segment_start_frame + last_audible_frame, self._frame_count),
        )

"""The state machine that fuses the streams' estimates into plays. It alone produces play events.

A play starts when the first stream detects a track, and stops when the last one has lost it. A dropout looks like a
seek or a stop to the recognizers, so a play continues if the track is found where it would be in real time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from earmark.dsp.constants import HOP_S
from earmark.engine.events import Ambiguity, Moved, PlayEvent, PositionCorrection, PositionEvent, Started, Stopped
from earmark.engine.parameters import EngineParameters
from earmark.engine.timeline import PlaybackPosition, Timeline
from earmark.engine.tracking.estimate import TrackEstimate
from earmark.index.track import Track

DuplicateTest = Callable[[TrackEstimate, TrackEstimate], bool]


class PlayUpdate(NamedTuple):
    events: list[PlayEvent]
    released_streams: list[str]  # their estimates belong to a play that has stopped, and must be discarded


@dataclass(eq=False)
class ActivePlay:
    track: Track
    start_s: float  # input time of the earliest evidence
    published: PlaybackPosition
    undecided: tuple[Ambiguity, ...]  # as published
    last_detection: TrackEstimate  # the estimate that detected the track most recently
    # By stream id. A play without estimates is waiting for the recovery from a dropout.
    estimates: dict[str, TrackEstimate] = field(default_factory=dict)


class PlayStateMachine:
    """Turns estimates into `Started`, `Moved`, `PositionCorrection` and `Stopped`.

    Args:
        timeline: The dropouts of the input.
        are_duplicates: Tests whether two estimates of different tracks describe the same recording.
    """

    def __init__(self, timeline: Timeline, are_duplicates: DuplicateTest, parameters: EngineParameters) -> None:
        self._timeline = timeline
        self._are_duplicates = are_duplicates
        self._parameters = parameters.play
        self._fading_cusum = parameters.tracker.fading_cusum
        self._plays: list[ActivePlay] = []  # oldest first

    @property
    def has_pending_stop(self) -> bool:
        """Whether the passing of time alone can cause an event."""
        return bool(self._plays) and not all(play.estimates for play in self._plays)

    def get_stream_tracks(self) -> dict[str, Track]:
        """Return the announced track of each stream that supports a play."""
        return {stream_id: play.track for play in self._plays for stream_id in play.estimates}

    def get_primary_estimates(self, time_s: float) -> list[TrackEstimate]:
        """Return the estimate that determines the position of each play, the oldest play first."""
        return [self._select_primary(play, time_s) for play in self._plays if play.estimates]

    def update_plays(self, time_s: float, estimates: Sequence[TrackEstimate]) -> PlayUpdate:
        """Advance to input time `time_s`. A stream without an entry in `estimates` detects nothing."""
        update = PlayUpdate([], [])
        for estimate in estimates:
            if estimate.is_correction:
                self._correct_version(estimate, time_s, update)
        remaining = [estimate for estimate in estimates if estimate.stream_id not in update.released_streams]
        new_estimates = self._assign_estimates(time_s, remaining)
        for play in list(self._plays):
            if play.estimates:
                self._update_position(play, time_s, update)
            elif not self._timeline.is_recovering(time_s):
                self._stop_play(play, time_s, update)
        for estimate in new_estimates:
            if not self._join_play(estimate, time_s):
                for play in [play for play in self._plays if self._yields_to(play, estimate)]:
                    self._stop_play(play, time_s, update)
                self._start_play(estimate, time_s, update)
        return update

    def stop_plays(self, time_s: float) -> list[PlayEvent]:
        """Stop every play, because the input has ended."""
        update = PlayUpdate([], [])
        for play in list(self._plays):
            self._stop_play(play, time_s, update)
        return update.events

    def _correct_version(self, estimate: TrackEstimate, time_s: float, update: PlayUpdate) -> None:
        """Replace the play of the wrong version by one of the right version, which inherits its start."""
        play = next((play for play in self._plays if estimate.stream_id in play.estimates), None)
        if play is None or estimate.track.id == play.estimates[estimate.stream_id].track.id:
            return
        if estimate.track.id == play.track.id:  # this stream had joined with a duplicate
            play.estimates[estimate.stream_id] = estimate
            return
        del play.estimates[estimate.stream_id]
        _record_detection(play, estimate.predecessor or estimate)
        self._stop_play(play, time_s, update, is_superseded=True)
        if not self._join_play(estimate, time_s):
            self._start_play(estimate, time_s, update).start_s = play.start_s

    def _assign_estimates(self, time_s: float, estimates: Sequence[TrackEstimate]) -> list[TrackEstimate]:
        """Replace the estimates of every play, and return those that belong to none."""
        unassigned = {estimate.stream_id: estimate for estimate in estimates}
        for play in self._plays:
            for stream_id, previous in list(play.estimates.items()):
                estimate = unassigned.get(stream_id)
                if estimate and estimate.predecessor and not estimate.is_correction:
                    _record_detection(play, estimate.predecessor)
                if estimate and estimate.track.id == previous.track.id:
                    play.estimates[stream_id] = unassigned.pop(stream_id)
                    if self._has_published_position(play, estimate, time_s):
                        _record_detection(play, estimate)
                if not estimate or estimate.track.id != previous.track.id or estimate.is_lost:
                    del play.estimates[stream_id]
        return [new for new in unassigned.values() if not new.is_lost and not self._join_play(new, time_s)]

    def _join_play(self, estimate: TrackEstimate, time_s: float) -> bool:
        """Add `estimate` to the play of the same recording, and return whether there is one."""
        for play in self._plays:
            is_same_track = estimate.track.id == play.track.id
            if play.estimates:
                is_same_play = is_same_track or self._are_duplicates(estimate, self._select_primary(play, time_s))
            else:
                is_same_play = is_same_track and self._has_published_position(play, estimate, time_s)
            if is_same_play:
                play.estimates[estimate.stream_id] = estimate
                play.start_s = min(play.start_s, estimate.start_frame * HOP_S)
                return True
        return False

    def _yields_to(self, play: ActivePlay, estimate: TrackEstimate) -> bool:
        """Return whether `play` ends when `estimate` starts. A learned sound does not end fading music."""
        if not play.estimates:
            return True
        is_fading = all(own.cusum > self._fading_cusum for own in play.estimates.values())
        return is_fading and estimate.track.kind == play.track.kind

    def _update_position(self, play: ActivePlay, time_s: float, update: PlayUpdate) -> None:
        primary = self._select_primary(play, time_s)
        if not primary.is_confident:
            return
        if self._has_published_position(play, primary, time_s):
            drift_s = primary.get_position_s(time_s) - play.published.extrapolate(time_s)
            if abs(drift_s) > self._parameters.drift_tolerance_s or primary.undecided != play.undecided:
                update.events.append(_publish_position(PositionCorrection, play, primary, time_s))
        elif not primary.is_correction and self._is_replay(play, primary):
            del play.estimates[primary.stream_id]
            self._stop_play(play, time_s, update)
            self._start_play(primary, time_s, update)
        else:
            update.events.append(_publish_position(Moved, play, primary, time_s))

    def _select_primary(self, play: ActivePlay, time_s: float) -> TrackEstimate:
        """Prefer the published position, so that streams at different repetitions of a passage do not alternate.

        Another position takes over only if it was accepted after the published one was last detected.
        """
        estimates = list(play.estimates.values())
        if len(estimates) == 1:
            return estimates[0]
        agreeing = [estimate for estimate in estimates if self._has_published_position(play, estimate, time_s)]
        last_detected_frame = max((estimate.last_detected_frame for estimate in agreeing), default=-1)
        newer = [estimate for estimate in estimates if estimate.accepted_frame > last_detected_frame]
        eligible = agreeing + newer
        return next((estimate for estimate in eligible if estimate.is_confident), eligible[0])

    def _has_published_position(self, play: ActivePlay, estimate: TrackEstimate, time_s: float) -> bool:
        """Return whether `estimate` is where the play should be by now: the one test for a continuous play."""
        params = self._parameters
        error_s = estimate.get_position_s(time_s) - play.published.extrapolate(time_s)
        if abs(error_s) <= params.jump_tolerance_s:
            return True
        if not self._timeline.is_recovering(time_s):
            return False
        dropped_s = self._timeline.sum_dropouts(play.published.time_s, time_s)
        return abs(error_s - play.published.speed * dropped_s) < params.dropout_tolerance_s

    def _is_replay(self, play: ActivePlay, estimate: TrackEstimate) -> bool:
        """Return whether a jump leads from the end of the track to its start."""
        jump_time_s = estimate.start_frame * HOP_S
        remaining_s = play.track.duration - play.published.extrapolate(jump_time_s)
        is_at_start = estimate.get_position_s(jump_time_s) < self._parameters.replay_start_s
        return is_at_start and remaining_s < self._parameters.replay_end_s

    def _start_play(self, estimate: TrackEstimate, time_s: float, update: PlayUpdate) -> ActivePlay:
        start_s = estimate.start_frame * HOP_S
        position = _get_playback_position(estimate, time_s)
        play = ActivePlay(
            estimate.track, start_s, position, estimate.undecided, estimate, {estimate.stream_id: estimate}
        )
        self._plays.append(play)
        update.events.append(_publish_position(Started, play, estimate, time_s))
        return play

    def _stop_play(self, play: ActivePlay, time_s: float, update: PlayUpdate, *, is_superseded: bool = False) -> None:
        detection = play.last_detection
        end_s = detection.last_detected_frame * HOP_S
        # A dropout just before `end_s` really came after the last detection.
        boundary_s = end_s - self._parameters.dropout_overlap_s
        duration_s = end_s - play.start_s + self._timeline.sum_dropouts(play.start_s, boundary_s)
        age_s = max(0.0, time_s - end_s + self._timeline.sum_dropouts(boundary_s, time_s))
        position_s = min(detection.get_position_s(end_s), play.track.duration)
        self._plays.remove(play)
        update.events.append(
            Stopped(time_s, play.track, position_s, duration_s, age_s, detection.stream_id, is_superseded)
        )
        update.released_streams.extend(play.estimates)


def _record_detection(play: ActivePlay, estimate: TrackEstimate) -> None:
    if estimate.last_detected_frame >= play.last_detection.last_detected_frame:
        play.last_detection = estimate


def _get_playback_position(estimate: TrackEstimate, time_s: float) -> PlaybackPosition:
    return PlaybackPosition(time_s, estimate.get_position_s(time_s), estimate.alignment.speed)


def _publish_position(
    event_type: type[PositionEvent], play: ActivePlay, estimate: TrackEstimate, time_s: float
) -> PositionEvent:
    """Make `estimate` the published position of `play`, and return the event that says so."""
    play.published = _get_playback_position(estimate, time_s)
    play.undecided = estimate.undecided
    _record_detection(play, estimate)
    position_s = min(max(0.0, play.published.position_s), play.track.duration)
    _, speed, pitch = estimate.alignment
    return event_type(
        time_s, play.track, position_s, speed, pitch, estimate.confidence, estimate.stream_id, estimate.undecided
    )

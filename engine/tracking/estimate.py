"""What a recognizer reports to the play state machine."""

from typing import NamedTuple

from earmark.dsp.constants import HOP_S
from earmark.dsp.matching.alignment import Alignment
from earmark.engine.events import Ambiguity
from earmark.index.track import Track


class TrackEstimate(NamedTuple):
    """The track that one stream contains. Frames count from the pipeline's first sample, for every stream."""

    stream_id: str
    track: Track
    track_key: int
    alignment: Alignment
    confidence: float
    start_frame: int  # the first frame with evidence for `alignment`
    accepted_frame: int  # the frame at which `alignment` was accepted
    last_detected_frame: int
    cusum: float = 0.0  # evidence that playback has ended: 0 is none, and at 1 the track is lost
    subframe_offset: float = 0.0  # interpolated correction of `alignment`, in frames
    undecided: tuple[Ambiguity, ...] = ()
    is_correction: bool = False  # playback did not change; `predecessor` was the wrong version or repetition
    predecessor: "TrackEstimate | None" = None  # the final state of the estimate that this one has just replaced

    @property
    def is_confident(self) -> bool:
        return self.cusum == 0

    @property
    def is_lost(self) -> bool:
        return self.cusum >= 1

    def get_position_s(self, time_s: float) -> float:
        """Return the track position at input time `time_s`. It may lie outside the track."""
        return (self.alignment.get_reference_frame(time_s / HOP_S) + self.subframe_offset) * HOP_S

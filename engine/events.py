"""The results of the engine. Their field names are part of the Python API; times and positions are in seconds."""

from dataclasses import dataclass
from typing import Literal

from earmark.index.track import Track

MICROPHONE_STREAM = "microphone"  # id of the unseparated downmix of all channels

Ambiguity = Literal["position", "version"]  # another repetition of the passage, or another track, fits as well


@dataclass(frozen=True)
class Match:
    """A track and its alignment with a recording."""

    track: Track
    position: float  # in the track
    speed: float  # track seconds per second of input
    pitch: float  # input frequency divided by track frequency
    confidence: float  # probability that the match is correct


@dataclass(frozen=True)
class _PositionEvent:
    at: float  # duration of the input consumed when the event was decided
    track: Track
    position: float  # in the track, at time `at`
    speed: float
    pitch: float
    confidence: float
    stream: str = MICROPHONE_STREAM
    undecided: tuple[Ambiguity, ...] = ()


@dataclass(frozen=True)
class Started(_PositionEvent):
    """A play began."""


@dataclass(frozen=True)
class Moved(_PositionEvent):
    """The position of a play jumped."""


@dataclass(frozen=True)
class PositionCorrection(_PositionEvent):
    """A play drifted without a jump, or is no longer undecided. It updates state and is not a public event."""


@dataclass(frozen=True)
class Stopped:
    """A play ended."""

    at: float
    track: Track
    position: float  # where the track was last detected
    heard: float  # duration of the play
    ago: float = 0.0  # time from the last detection to `at`
    stream: str = MICROPHONE_STREAM
    superseded: bool = False  # this was the wrong version, and the play that starts next includes its duration


@dataclass(frozen=True)
class Stream:
    """One separated source."""

    id: str  # constant for as long as the source is active
    kind: Literal["music", "speech", "other"]
    level_db: float  # relative to full scale
    direction_deg: float | None = None  # None unless the array geometry is known
    track: Track | None = None  # the track recognized in this stream


@dataclass(frozen=True)
class Streams:
    """The set of separated sources changed."""

    at: float
    streams: tuple[Stream, ...]


Event = Started | Moved | Stopped | Streams
EngineEvent = Event | PositionCorrection
PositionEvent = Started | Moved | PositionCorrection
PlayEvent = PositionEvent | Stopped

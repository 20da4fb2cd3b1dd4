"""The messages on a room's event bus."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Generic, TypeVar

from earmark.engine.events import Event

if TYPE_CHECKING:
    from earmark.daemon.state.health import Health

EventT_co = TypeVar("EventT_co", bound=Event, covariant=True)


@dataclass(frozen=True)
class TimestampedEvent(Generic[EventT_co]):
    """An engine event with its room and the capture time of the last audio that it is based on."""

    event: EventT_co
    room: str
    time: datetime  # UTC
    monotonic_time_s: float


@dataclass(frozen=True)
class PositionCorrected:
    """The position of a play drifted. `RoomState` holds the new one; users see no event."""


@dataclass(frozen=True)
class HealthChanged:
    health: "Health"


@dataclass(frozen=True)
class PrivacySwitchChanged:
    is_on: bool


@dataclass(frozen=True)
class MusicAudibilityChanged:
    is_audible: bool


@dataclass(frozen=True)
class LyricLineChanged:
    line: str


@dataclass(frozen=True)
class ClockJumped:
    """The wall clock was set. Adding `offset_s` corrects a timestamp taken before."""

    offset_s: float


@dataclass(frozen=True)
class SpectrogramColumn:
    """One column of the page's spectrogram. Published only while `RoomState.viewer_count` is above 0."""

    time_s: float  # of the column's end, on the time base of the events' `at`
    levels_db: list[int]  # from the lowest band up
    matched_peaks: list[tuple[float, float]]  # since the previous column: (time_s, height from 0 to 1)

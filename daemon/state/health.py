"""The daemon's health: counters, the microphone's state and the current warnings."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypedDict, Unpack

from earmark.daemon.state.device import DeviceErrorCode
from earmark.daemon.state.event_bus import EventBus, SubscriberFailed
from earmark.daemon.state.messages import HealthChanged

MicrophoneState = Literal["starting", "listening", "off", "unavailable"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Health:
    microphone_state: MicrophoneState = "starting"
    microphone_error: str | None = None  # why it is unavailable
    microphone_error_code: DeviceErrorCode | None = None
    overrun_count: int = 0  # times that audio was dropped because processing fell behind
    shed_work: tuple[str, ...] = ()  # the stages that load shedding omits
    track_count: int = 0
    is_indexing: bool = False
    indexing_progress: tuple[int, int] | None = None  # the processed and the total number of files
    clock_jump_count: int = 0
    shard_count: int = 0
    lost_shards: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class HealthFields(TypedDict, total=False):
    """The fields of `Health` that `HealthMonitor.update_fields` sets."""

    microphone_state: MicrophoneState
    microphone_error: str | None
    microphone_error_code: DeviceErrorCode | None
    overrun_count: int
    shed_work: tuple[str, ...]
    track_count: int
    is_indexing: bool
    indexing_progress: tuple[int, int] | None
    clock_jump_count: int
    shard_count: int
    lost_shards: tuple[str, ...]


class HealthMonitor:
    """Holds the current `Health`, and publishes `HealthChanged` for each change.

    Args:
        followers: Monitors that receive every field and warning that is set on this one.
    """

    def __init__(self, bus: EventBus, *, followers: Sequence["HealthMonitor"] = ()) -> None:
        self.log_prefix = ""  # names the room, if there are several
        self._bus = bus
        self._followers = followers
        self._health = Health()
        self._warnings: dict[str, str | None] = {}  # by subject
        bus.subscribe(SubscriberFailed, self._warn_of_subscriber)

    @property
    def current(self) -> Health:
        return self._health

    def update_fields(self, **fields: Unpack[HealthFields]) -> None:
        # It is called for every block, mostly with the current values.
        if not fields.items() <= vars(self._health).items():
            self._publish_health(replace(self._health, **fields))
        for follower in self._followers:
            follower.update_fields(**fields)

    def set_warning(self, subject: str, message: str | None) -> None:
        """Log `message` once, and list it in the health until it is replaced, or cleared with None."""
        if message == self._warnings.get(subject):
            return
        if message:
            logger.warning("%s%s", self.log_prefix, message)
        for monitor in (self, *self._followers):
            monitor._store_warning(subject, message)

    def _store_warning(self, subject: str, message: str | None) -> None:
        self._warnings[subject] = message
        warnings = tuple(warning for warning in self._warnings.values() if warning)
        self._publish_health(replace(self._health, warnings=warnings))

    def _publish_health(self, health: Health) -> None:
        self._health = health
        self._bus.publish(HealthChanged(health))

    def _warn_of_subscriber(self, failure: SubscriberFailed) -> None:
        """Set a warning that stays until the next reload, because the subscriber has missed a message for good."""
        message = f"The subscriber {failure.handler_name} failed with {failure.error_type}."
        self.set_warning(failure.handler_name, message)

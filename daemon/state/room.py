"""The state objects of one room. There is no process-wide state, so a process can hold several rooms."""

from earmark.daemon.runtime.clock import WallClock
from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.privacy_switch import PrivacySwitch
from earmark.daemon.state.room_state import RoomState
from earmark.daemon.state.switch_storage import SwitchStorage


class Room:
    """Creates a room's event bus and the three objects that publish on it. It has no behavior of its own."""

    def __init__(
        self, name: str, switch_storage: SwitchStorage | None = None, *, wall_clock: WallClock | None = None
    ) -> None:
        self.name = name
        self.bus = EventBus()
        self.health = HealthMonitor(self.bus)
        self.state = RoomState(name, self.bus, self.health, wall_clock or WallClock())
        self.privacy_switch = PrivacySwitch(self.bus, self.health, switch_storage)

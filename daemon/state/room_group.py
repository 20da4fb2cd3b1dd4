"""The rooms of one daemon."""

import unicodedata
from collections.abc import Iterator, Sequence

from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.indexing_failures import IndexingFailures
from earmark.daemon.state.room import Room
from earmark.index.formatting import make_printable


class UnknownRoomError(LookupError):
    """A request names no room of this daemon."""


class RoomGroup:
    """At least one room, in the order of the settings.

    Attributes:
        health: For the services that all rooms share. What they report appears in the health of every room.
        indexing_failures: Those of the library that all rooms share.
    """

    def __init__(self, rooms: Sequence[Room]) -> None:
        self._rooms = tuple(rooms)
        self.health = HealthMonitor(EventBus(), followers=[room.health for room in rooms])
        if len(rooms) > 1:
            for room in rooms:
                room.health.log_prefix = make_printable(f"{room.name}: ")
        self.indexing_failures = IndexingFailures()

    def __iter__(self) -> Iterator[Room]:
        return iter(self._rooms)

    def __len__(self) -> int:
        return len(self._rooms)

    def get_room(self, name: str | None) -> Room:
        """Return the room called `name`, or the first one for None. Raise `UnknownRoomError` if there is none."""
        if name is None:
            return self._rooms[0]
        for room in self._rooms:
            if _normalize_name(room.name) == _normalize_name(name):
                return room
        names = ", ".join(room.name for room in self._rooms)
        raise UnknownRoomError(make_printable(f"there is no room {name}; the rooms are: {names}"))


def _normalize_name(name: str) -> str:
    """Return the form in which the page shows a name, and sends it back."""
    return make_printable(unicodedata.normalize("NFC", name))

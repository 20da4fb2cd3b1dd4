"""The result of adding or removing one file or track."""

from dataclasses import dataclass
from typing import Literal

from earmark.index.track import Track

OutcomeResult = Literal["added", "updated", "moved", "unchanged", "removed", "failed"]


@dataclass(frozen=True)
class Outcome:
    """What `add` or `remove` did with one file or track. The field names are public API.

    Attributes:
        file: The path, the id of a removed track that has no file, or a description of a server's item.
        track: None if `result` is "failed".
        problem: The cause if `result` is "failed"; otherwise a warning or None.
    """

    file: str
    result: OutcomeResult
    track: Track | None = None
    problem: str | None = None

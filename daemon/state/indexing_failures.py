"""The files that the latest indexing of each music source could not add."""

from collections import Counter
from itertools import chain

from msgspec import Struct, field

MAX_LISTED_FAILURE_COUNT = 200  # per source; the others are only counted


class FileFailure(Struct, frozen=True):
    """`path` is valid Unicode. For a music server, it describes the item."""

    path: str = field(name="file")
    problem: str


class IndexingFailures:
    """A source is any name that distinguishes one watcher from the others."""

    def __init__(self) -> None:
        self._failures: dict[str, list[FileFailure]] = {}
        self._counts: Counter[str] = Counter()

    @property
    def total_count(self) -> int:
        return self._counts.total()

    def list_failures(self) -> list[FileFailure]:
        return list(chain.from_iterable(self._failures.values()))

    def add_failure(self, source: str, failure: FileFailure) -> None:
        self._counts[source] += 1
        if self._counts[source] <= MAX_LISTED_FAILURE_COUNT:
            self._failures.setdefault(source, []).append(failure)

    def clear_source(self, source: str) -> None:
        self._failures.pop(source, None)
        del self._counts[source]

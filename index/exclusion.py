"""The patterns of the `exclude` setting."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence

_Pattern = list[re.Pattern[str]]  # one expression per path component


class ExclusionFilter:
    """Matches paths, ignoring case. Only `*` and `?` are wildcards, since albums often have brackets in their names.

    A pattern that begins with `/` or `~` is an absolute path. Any other matches consecutive names at any depth.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._absolute_patterns: list[_Pattern] = []
        self._relative_patterns: list[_Pattern] = []
        for pattern in map(os.path.expanduser, patterns):
            if os.path.isabs(pattern):
                self._absolute_patterns += map(_compile_pattern, {pattern, os.path.realpath(pattern)})
            else:
                self._relative_patterns.append(_compile_pattern(pattern))

    def matches_absolute_path(self, path: str) -> bool:
        """Return whether an absolute pattern matches `path` or a directory above it."""
        return any(_matches_prefix(pattern, _split_path(path)) for pattern in self._absolute_patterns)

    def matches_relative_path(self, path: str) -> bool:
        """Return whether a relative pattern matches consecutive names in `path`."""
        names = _split_path(path) if self._relative_patterns else []
        suffixes = (names[index:] for index in range(len(names)))
        return any(_matches_prefix(pattern, suffix) for suffix in suffixes for pattern in self._relative_patterns)


def _split_path(path: str) -> list[str]:
    return [name for name in unicodedata.normalize("NFC", path).casefold().split("/") if name not in ("", ".")]


def _compile_pattern(pattern: str) -> _Pattern:
    return [re.compile(fnmatch.translate(name.replace("[", "[[]"))) for name in _split_path(pattern)]


def _matches_prefix(pattern: _Pattern, names: Sequence[str]) -> bool:
    """An empty pattern, as from an unset variable, matches nothing."""
    return 0 < len(pattern) <= len(names) and all(map(re.Pattern.match, pattern, names))

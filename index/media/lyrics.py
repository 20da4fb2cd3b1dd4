"""Lyrics, parsed from LRC or plain text."""

import math
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MAX_LINE_COUNT = 2000
MAX_LINE_LENGTH = 500  # characters

# Hours need a decimal fraction, since `[01:02:50]` is the common spelling of `[01:02.50]`.
_TIME = r"(?:(\d\d?):(?=\d\d?:\d\d?[.,]))?(\d{1,4}):(\d\d?)(?:[.,:](\d{1,3}))?"
_TIMESTAMP = re.compile(rf"\[{_TIME}\]")
_LEADING_TIMESTAMPS = re.compile(rf"(?:{_TIMESTAMP.pattern}\s*)+")  # a chorus is written once, with all its times
_WORD_TIMESTAMP = re.compile(rf"<{_TIME}>|{_TIMESTAMP.pattern}")
_OFFSET_TAG = re.compile(r"\[offset: *([+-]?\d{1,7}) *\]", re.IGNORECASE)  # milliseconds; positive means earlier
_METADATA_TAG = re.compile(r"\[(?:[a-z]+|#):.*\]", re.IGNORECASE)


@dataclass(frozen=True)
class Lyrics:
    """The lines of a track's lyrics.

    Attributes:
        start_times_s: The ascending start time of each line, or empty for plain text.
    """

    lines: tuple[str, ...] = ()
    start_times_s: tuple[float, ...] = ()

    def get_line_at(self, position_s: float) -> tuple[str, float]:
        """Return the line at `position_s` (empty before the first) and the next line's start time (or infinity)."""
        next_index = bisect_right(self.start_times_s, position_s)
        line = self.lines[next_index - 1] if next_index else ""
        next_start_s = self.start_times_s[next_index] if next_index < len(self.start_times_s) else math.inf
        return line, next_start_s

    def extract_interval(self, start_s: float, end_s: float) -> "Lyrics":
        """Return the timed lines that start in `[start_s, end_s)`, with times relative to `start_s`."""
        selection = slice(bisect_left(self.start_times_s, start_s), bisect_left(self.start_times_s, end_s))
        relative_times_s = tuple(round(time_s - start_s, 3) for time_s in self.start_times_s[selection])
        return Lyrics(self.lines[selection], relative_times_s)


def parse_lyrics(text: str) -> Lyrics:
    """Parse LRC, or plain text if no line has a timestamp. Text beyond the limits is truncated."""
    lines = [line.strip() for line in unicodedata.normalize("NFC", text).strip().splitlines()]
    offset_tag = _OFFSET_TAG.search(text)
    offset_s = int(offset_tag[1]) / 1000 if offset_tag else 0.0
    if lines_by_time := _parse_timed_lines(lines, offset_s):
        start_times_s = tuple(sorted(lines_by_time)[:MAX_LINE_COUNT])
        return Lyrics(tuple(lines_by_time[time_s] for time_s in start_times_s), start_times_s)
    plain_lines = [line[:MAX_LINE_LENGTH] for line in lines if not _METADATA_TAG.fullmatch(line)]
    return Lyrics(tuple(plain_lines[:MAX_LINE_COUNT]))


def select_lyrics(texts: Iterable[str]) -> Lyrics:
    """Parse the first of `texts` that is timed, or else the first that is not empty."""
    candidates = map(parse_lyrics, texts)
    return max(candidates, key=lambda lyrics: (bool(lyrics.start_times_s), any(lyrics.lines)), default=Lyrics())


def format_synchronized_text(entries: Sequence[tuple[str, float]]) -> str:
    """Convert the `(text, start_s)` entries of an ID3 SYLT frame to LRC.

    If line breaks occur between the entries, they are syllables, and are joined. Otherwise each entry is a line.
    """
    line_breaks = ("\n", "\r")
    has_line_breaks = any(text.startswith(line_breaks) or text.endswith(line_breaks) for text, _ in entries)
    lines: list[str] = []
    is_line_complete = True
    for text, start_s in entries:
        if is_line_complete or text.startswith(line_breaks):
            minutes, seconds = divmod(round(start_s, 3), 60)
            lines.append(f"[{minutes:.0f}:{seconds:06.3f}]")
        lines[-1] += " ".join(text.splitlines())
        is_line_complete = not has_line_breaks or text.endswith(line_breaks)
    return "\n".join(lines)


def _parse_timed_lines(lines: list[str], offset_s: float) -> dict[float, str]:
    """Return the text of each timed line by its start time in seconds."""
    lines_by_time: dict[float, str] = {}
    for line in lines:
        timestamps = _LEADING_TIMESTAMPS.match(line)
        if not timestamps:
            continue
        words = _WORD_TIMESTAMP.sub("", line[timestamps.end() :]).split()
        text = " ".join(words)[:MAX_LINE_LENGTH]
        for hours, minutes, seconds, fraction in _TIMESTAMP.findall(timestamps[0]):
            total_minutes = 60 * int(hours or 0) + int(minutes)
            time_s = round(60 * total_minutes + float(f"{seconds}.{fraction}") - offset_s, 3)
            # A second line with the same time is a translation.
            lines_by_time[time_s] = lines_by_time.get(time_s) or text
    return lines_by_time

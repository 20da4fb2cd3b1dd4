"""Normalization of tag text, and formatting of tracks and durations for display."""

import unicodedata

from earmark.index.track import Track

MAX_TEXT_LENGTH = 500  # characters in a tag; enough for the title of any classical work

# Unicode categories: controls, line separators, paragraph separators and surrogate escapes.
_UNPRINTABLE_CATEGORIES = {"Cc", "Zl", "Zp", "Cs"}

# What Unicode's decomposition leaves to do for a search: diacritics, apostrophes, and letters with a stroke.
_SEARCH_TRANSLATION = str.maketrans(
    dict.fromkeys(map(chr, range(0x300, 0x370)), "")
    | dict.fromkeys("'`\u2018\u2019\u02bc", "")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2013\u2014", "-")
    | {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "\u0131": "i"}
)


def normalize_text(text: str | None) -> str | None:
    """Strip `text`, truncate it to `MAX_TEXT_LENGTH` and convert it to NFC. Return None if nothing remains."""
    truncated = (text or "").strip()[:MAX_TEXT_LENGTH]
    return unicodedata.normalize("NFC", truncated) or None


def fold_text(text: str) -> str:
    """Remove the differences of case, diacritics and typographic punctuation."""
    if text.isascii():  # several times faster
        return text.lower().replace("'", "").replace("`", "")
    return unicodedata.normalize("NFKD", text).casefold().translate(_SEARCH_TRANSLATION)


def make_printable(text: str) -> str:
    """Replace line breaks and control characters by U+FFFD, so that a tag or file name cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(
        "\ufffd" if unicodedata.category(character) in _UNPRINTABLE_CATEGORIES else character for character in text
    )


def format_duration(duration_s: float) -> str:
    """Format whole seconds as `M:SS`, or as `H:MM:SS` from one hour on. A negative value gives `0:00`."""
    total_minutes, seconds = divmod(max(0, int(duration_s)), 60)
    hours, minutes = divmod(total_minutes, 60)
    if hours:
        return f"{hours}:{minutes:02}:{seconds:02}"
    return f"{minutes}:{seconds:02}"


def format_track(track: Track) -> str:
    """Format `track` as `artist - title (album)`, omitting what is unknown."""
    return f"{track} ({track.album})" if track.album else str(track)

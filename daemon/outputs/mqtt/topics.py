"""Names of the MQTT topics under earmark/ROOM/."""

import unicodedata
from urllib.parse import quote

# The level separator, the two wildcards, and the escape character itself.
_RESERVED_CHARACTERS = "/+#%"


def escape_topic_level(text: str) -> str:
    """Convert `text` to a single topic level.

    Only the characters that MQTT would interpret or reject are percent-encoded. The text is normalized to NFC, so that
    canonically equivalent names share a topic.
    """
    return "".join(map(_escape_character, unicodedata.normalize("NFC", text)))


def _escape_character(character: str) -> str:
    if character in _RESERVED_CHARACTERS or not character.isprintable():
        return quote(character, safe="", errors="surrogateescape")
    return character


class RoomTopics:
    """The topics of one room, as documented in docs/mqtt.md."""

    def __init__(self, room: str) -> None:
        self.prefix = f"earmark/{escape_topic_level(room)}"
        self.status = f"{self.prefix}/status"
        self.events = f"{self.prefix}/events"
        self.now_playing = f"{self.prefix}/now_playing"
        self.music_audible = f"{self.prefix}/music_audible"
        self.streams = f"{self.prefix}/streams"
        self.cover = f"{self.prefix}/cover"
        self.cover_type = f"{self.prefix}/cover_type"
        self.presence = f"{self.prefix}/presence"
        self.probe = f"{self.prefix}/probe"
        self.lyric = f"{self.prefix}/lyric"
        self.health = f"{self.prefix}/health"
        self.listening = f"{self.prefix}/listening"
        self.listening_command = f"{self.prefix}/listening/set"

from unicodedata import normalize
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from earmark.daemon.outputs.mqtt.topics import RoomTopics, escape_topic_level


@given(st.text())
def test_escape_topic_level_is_reversible_and_free_of_reserved_characters(room_name):
    level = escape_topic_level(room_name)

    assert unquote(level) == normalize("NFC", room_name)
    assert not set(level) & set("/+#\0")


def test_room_topics_escape_only_reserved_characters():
    assert RoomTopics("Ku\u0308che #1/2 +\n").listening_command == "earmark/Küche %231%2F2 %2B%0A/listening/set"

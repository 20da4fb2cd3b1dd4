"""The device description for Home Assistant's MQTT discovery.

The keys are defined by Home Assistant. The component keys are part of the entities' unique ids, and must not change.
"""

from importlib.metadata import version

from msgspec import Struct

from earmark.daemon.outputs.mqtt.topics import RoomTopics
from earmark.daemon.state.event_schema import encode_json
from earmark.index.digest import compute_digest
from earmark.index.formatting import make_printable

# A state is limited to 255 characters. Home Assistant reads three strings as "no state", so a title that equals one of
# them gets a zero-width space appended.
_TEXT_STATE_TEMPLATE = (
    "{{ text[:255] ~ ('\u200b' if text in ('None', 'unknown', 'unavailable') else '') if text else None }}"
)
_EVENT_TEMPLATE = """{% if value_json.track is defined %}{{ {
    'event_type': value_json.event, 'title': value_json.track.title, 'artist': value_json.track.artist,
    'album': value_json.track.album, 'kind': value_json.track.kind, 'position': value_json.position
} | to_json }}{% endif %}"""
_COVER_AVAILABILITY_TEMPLATE = "{{ 'online' if value else 'offline' }}"
_SPEECH_STREAMS_EXPRESSION = "value_json.streams | selectattr('kind', 'eq', 'speech') | list"
_PROBLEMS_EXPRESSION = "([value_json.problem] + value_json.warnings) | select | join(' ') or 'none'"


class _Availability(Struct, omit_defaults=True):
    topic: str
    value_template: str | None = None


class _Component(Struct, kw_only=True, omit_defaults=True):
    """One entity. `build_discovery_message` adds its two ids, and the status topic to its `availability`."""

    unique_id: str = ""
    default_entity_id: str = ""  # Home Assistant transliterates it, and uses it only for a new entity
    platform: str
    name: str
    image_topic: str | None = None
    content_type: str | None = None
    availability: tuple[_Availability, ...] = ()
    availability_mode: str | None = None
    state_topic: str | None = None
    value_template: str | None = None
    event_types: tuple[str, ...] = ()
    command_topic: str | None = None
    icon: str | None = None
    state_class: str | None = None
    entity_category: str | None = None


class _Device(Struct):
    identifiers: list[str]
    name: str
    model: str
    sw_version: str


class _Origin(Struct):
    name: str
    sw_version: str


class _DiscoveryPayload(Struct):
    device: _Device
    origin: _Origin
    qos: int
    components: dict[str, _Component]


def build_discovery_message(room_name: str, discovery_prefix: str, cover_type: str | None = None) -> tuple[str, str]:
    """Return the topic and the JSON payload that describe a room as a device.

    Args:
        cover_type: The media type with which Home Assistant serves the cover. It does not detect it.
    """
    topics = RoomTopics(room_name)
    device_id = f"earmark_{compute_digest(topics.prefix.encode())}"
    components = _build_components(topics, cover_type)
    for key, component in components.items():
        component.unique_id = f"{device_id}_{key}"
        object_id = f"earmark {make_printable(room_name)} {component.name}".lower().replace(" ", "_")
        component.default_entity_id = f"{component.platform}.{object_id}"
        component.availability = (_Availability(topics.status), *component.availability)
    software_version = version("earmark")
    payload = _DiscoveryPayload(
        device=_Device(
            identifiers=[device_id],
            name=f"Earmark {make_printable(room_name)}",
            model="Earmark",
            sw_version=software_version,
        ),
        origin=_Origin(name="Earmark", sw_version=software_version),
        qos=1,
        components=components,
    )
    return f"{discovery_prefix}/device/{device_id}/config", encode_json(payload)


def _build_components(topics: RoomTopics, cover_type: str | None) -> dict[str, _Component]:
    return {
        "playing": _build_binary_sensor("Playing", topics.now_playing, "value_json.track", "mdi:music"),
        "music_audible": _build_binary_sensor("Music audible", topics.music_audible, "value == 'ON'", "mdi:radio"),
        "title": _build_tag_sensor("Title", topics, "title", "mdi:music-note"),
        "artist": _build_tag_sensor("Artist", topics, "artist", "mdi:account-music"),
        "album": _build_tag_sensor("Album", topics, "album", "mdi:album"),
        "lyric": _build_text_sensor("Lyric", topics.lyric, "value", "mdi:microphone-variant"),
        "cover": _Component(
            platform="image",
            name="Cover",
            image_topic=topics.cover,
            content_type=cover_type,
            availability=(_Availability(topics.cover_type, _COVER_AVAILABILITY_TEMPLATE),),
            availability_mode="all",
        ),
        "speaking": _build_binary_sensor(
            "Someone speaking", topics.streams, _SPEECH_STREAMS_EXPRESSION, "mdi:account-voice"
        ),
        "heard": _Component(
            platform="event",
            name="Heard",
            state_topic=topics.events,
            value_template=_EVENT_TEMPLATE,
            event_types=("started", "moved", "stopped"),
            icon="mdi:ear-hearing",
        ),
        "listening": _Component(
            platform="switch",
            name="Listening",
            state_topic=topics.listening,
            value_template="{{ value }}",
            command_topic=topics.listening_command,
            icon="mdi:microphone",
        ),
        "microphone": _build_text_sensor(
            "Microphone", topics.health, "value_json.microphone", "mdi:microphone-settings", category="diagnostic"
        ),
        "problem": _build_text_sensor(
            "Problem", topics.health, _PROBLEMS_EXPRESSION, "mdi:alert-circle-outline", category="diagnostic"
        ),
        "overruns": _build_count_sensor("Overruns", topics, "overruns", "total_increasing"),
        "tracks": _build_count_sensor("Tracks", topics, "tracks", "measurement"),
    }


def _build_binary_sensor(name: str, topic: str, condition: str, icon: str) -> _Component:
    return _Component(
        platform="binary_sensor",
        name=name,
        state_topic=topic,
        value_template=f"{{{{ 'ON' if {condition} else 'OFF' }}}}",
        icon=icon,
    )


def _build_text_sensor(name: str, topic: str, expression: str, icon: str, *, category: str | None = None) -> _Component:
    return _Component(
        platform="sensor",
        name=name,
        state_topic=topic,
        value_template=f"{{% set text = {expression} %}}{_TEXT_STATE_TEMPLATE}",
        icon=icon,
        entity_category=category,
    )


def _build_tag_sensor(name: str, topics: RoomTopics, track_field: str, icon: str) -> _Component:
    return _build_text_sensor(name, topics.now_playing, f"value_json.track and value_json.track.{track_field}", icon)


def _build_count_sensor(name: str, topics: RoomTopics, health_field: str, state_class: str) -> _Component:
    return _Component(
        platform="sensor",
        name=name,
        state_topic=topics.health,
        value_template=f"{{{{ value_json.{health_field} }}}}",
        state_class=state_class,
        entity_category="diagnostic",
    )

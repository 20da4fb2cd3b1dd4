import json

from earmark.daemon.outputs.mqtt.home_assistant import build_discovery_message


def get_unique_ids(room_name):
    _, payload = build_discovery_message(room_name, "homeassistant")
    return {component["unique_id"] for component in json.loads(payload)["components"].values()}


def test_discovery_components_depend_on_room_status_and_use_room_topics():
    topic, payload = build_discovery_message("a/b", "custom")
    description = json.loads(payload)

    assert topic == f"custom/device/{description['device']['identifiers'][0]}/config"
    for component in description["components"].values():
        assert component["availability"][0] == {"topic": "earmark/a%2Fb/status"}
        assert all(value.startswith("earmark/a%2Fb/") for key, value in component.items() if key.endswith("_topic"))


def test_discovery_unique_ids_differ_between_rooms():
    assert get_unique_ids("kitchen").isdisjoint(get_unique_ids("hall"))


def test_discovery_pins_the_documented_entity_ids():
    _, payload = build_discovery_message("kitchen", "homeassistant")
    entity_ids = {component["default_entity_id"] for component in json.loads(payload)["components"].values()}

    assert len(entity_ids) == 14
    assert entity_ids >= {
        "binary_sensor.earmark_kitchen_music_audible",
        "binary_sensor.earmark_kitchen_someone_speaking",
        "event.earmark_kitchen_heard",
        "image.earmark_kitchen_cover",
        "sensor.earmark_kitchen_album",
        "switch.earmark_kitchen_listening",
    }

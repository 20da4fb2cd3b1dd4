"""Run Home Assistant with an MQTT broker and some automations. This script needs Home Assistant's own interpreter.

Usage: home_assistant.py CONFIG_DIRECTORY BROKER_PORT HTTP_PORT AUTOMATIONS_YAML

It prints each state change and service call as a JSON line `[name, value]`. Each line of its standard input is a
service call `[domain, service, data]`.
"""

import asyncio
import json
import sys
from unittest.mock import patch

import yaml
from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.auth import auth_manager_from_config
from homeassistant.setup import async_setup_component


def print_record(name, value):
    print(json.dumps([name, value]), flush=True)


def print_service_call(call):
    print_record(call.domain, dict(call.data))


async def main(config_directory, broker_port, http_port, automations_yaml):
    hass = core.HomeAssistant(config_directory)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth_manager_from_config(hass, [], [])

    async def print_state_change(event):
        state = event.data["new_state"]
        if not state:
            return
        print_record(state.entity_id, state.state)
        if state.domain == "image" and state.state != "unavailable":
            entity = hass.data["image"].get_entity(state.entity_id)
            image = await entity.async_image()
            print_record("image_type", entity.content_type)
            print_record("image_bytes", (image or b"").hex())

    hass.bus.async_listen("state_changed", print_state_change)
    hass.services.async_register("light", "turn_on", print_service_call)
    hass.services.async_register("notify", "notify", print_service_call)
    configuration = {
        "homeassistant": {},
        "http": {"server_host": "127.0.0.1", "server_port": int(http_port)},
        "input_boolean": {"guests": None},
        "automation": yaml.safe_load(automations_yaml),
    }
    for component in configuration:
        assert await async_setup_component(hass, component, configuration), component
    await hass.async_start()
    flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
    flow = await hass.config_entries.flow.async_configure(flow["flow_id"], {"next_step_id": "broker"})
    broker_settings = {
        "broker": "127.0.0.1",
        "port": int(broker_port),
        "other_settings": {"set_client_cert": False, "set_ca_cert": "off"},
    }
    await hass.config_entries.flow.async_configure(flow["flow_id"], broker_settings)
    while line := await asyncio.to_thread(sys.stdin.readline):
        await hass.services.async_call(*json.loads(line))
    await hass.async_stop()


# Home Assistant finds its own address by looking up a route to the internet.
with patch("homeassistant.components.network.util.async_get_source_ip", lambda target: "127.0.0.1"):
    asyncio.run(main(*sys.argv[1:]))

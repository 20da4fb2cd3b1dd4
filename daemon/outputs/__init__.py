"""Services that publish the state of the room: console, MQTT, web page, history and audio."""

"""MQTT output: broker connection, topics, publisher and Home Assistant discovery."""

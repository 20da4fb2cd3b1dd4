"""Distributed search over MQTT: rooms send queries, and shards return candidates and tracks. See docs/rooms.md."""

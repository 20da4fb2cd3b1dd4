"""What the daemon knows about a room, and the event bus on which changes are published."""

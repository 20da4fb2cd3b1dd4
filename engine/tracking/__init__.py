"""Stage 5: track an accepted match over time, and turn the estimates into events."""

"""Learned sounds: their detection beside the tracks, and the self-test of a new one."""

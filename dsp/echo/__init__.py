"""Acoustic echo cancellation, with a known track as the reference signal."""

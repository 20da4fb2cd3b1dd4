"""Accuracy on real music and speech in simulated rooms, measured through the command line."""

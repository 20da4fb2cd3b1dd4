"""Accuracy, speed and endurance benchmarks. docs/benchmarks.md gives the commands and the figures."""

"""Stage 1: separate the sources, and select the streams to recognize."""

"""I/O and lifecycle: audio inputs, the thread that runs the engine, room state and the outputs."""

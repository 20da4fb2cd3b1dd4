"""Audio output: writes a separated stream to standard output or a playback device."""

"""Sources of audio blocks: a microphone, or a file or pipe."""

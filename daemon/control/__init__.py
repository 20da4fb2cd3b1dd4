"""The Unix socket through which `doctor` and `learn` use the microphone while a daemon holds it."""

"""What every command receives, and the exit statuses that it returns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from earmark.config.loader import load_settings
from earmark.config.settings import Settings

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2  # invalid arguments or settings; systemd does not restart the service after it


@dataclass(frozen=True)
class CommandContext:
    """The effective settings, and the options that all commands have.

    Attributes:
        settings: The merged values of the settings file, the environment and `setting_flags`.
        setting_flags: The unparsed values of the settings that were given on the command line, by name.
        config_path: The value of `--config`, if given.
        json_output: Whether results are printed as JSON lines.
    """

    settings: Settings
    setting_flags: Mapping[str, object]
    config_path: Path | None
    json_output: bool

    def reload_settings(self) -> Settings:
        """Read the settings file again, with the same flags. Raises `SettingsError`."""
        return load_settings(self.config_path, os.environ, self.setting_flags)

"""Reloading the settings on SIGHUP."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from earmark.config.loader import SettingsError
from earmark.config.settings import Settings
from earmark.daemon.runtime.systemd_notify import notify_systemd
from earmark.daemon.runtime.tasks import run_in_daemon_thread, wait_first
from earmark.daemon.state.health import HealthMonitor

logger = logging.getLogger(__name__)


class ConfigReloader:
    """An essential service that returns, and so shuts the room down, only once it has loaded valid new settings.

    Attributes:
        new_settings: What the room should be restarted with, or None if it ended for another reason.
    """

    def __init__(
        self,
        health: HealthMonitor,
        reload_requested: asyncio.Event,
        load_settings: Callable[[], Settings],
        *,
        before_reload: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Configure the service.

        Args:
            load_settings: Raises `SettingsError` if the settings are invalid.
            before_reload: Awaited once they are valid, while the room still runs.
        """
        self._health = health
        self._reload_requested = reload_requested
        self._load_settings = load_settings
        self._before_reload = before_reload
        self.new_settings: Settings | None = None

    def request_reload(self) -> None:
        """Have the same effect as SIGHUP."""
        self._reload_requested.set()

    async def run(self, shutdown: asyncio.Event) -> None:
        await wait_first(self._wait_for_valid_settings(), shutdown.wait())

    async def _wait_for_valid_settings(self) -> None:
        while self.new_settings is None:
            await self._reload_requested.wait()
            self._reload_requested.clear()
            try:
                self.new_settings = await run_in_daemon_thread(self._load_settings)
            except SettingsError as error:
                self._health.set_warning("settings", f"Keeping the current settings; the new ones are invalid: {error}")
        logger.info("Reloading the settings.")
        notify_systemd("RELOADING=1")
        if self._before_reload:
            await self._before_reload()

import asyncio
from unittest.mock import Mock

from earmark.config.loader import SettingsError
from earmark.config.settings import Settings
from earmark.daemon.maintenance.config_reloader import ConfigReloader
from earmark.daemon.state.room import Room
from tests.support.servers import wait_until


async def test_reloader_returns_only_with_valid_settings():
    health = Room("kitchen").health
    reload_requested = asyncio.Event()
    new_settings = Settings(room="hall")
    reloader = ConfigReloader(health, reload_requested, Mock(side_effect=[SettingsError("bad port"), new_settings]))
    task = asyncio.create_task(reloader.run(asyncio.Event()))

    reload_requested.set()
    await wait_until(lambda: health.current.warnings)
    assert health.current.warnings == ("Keeping the current settings; the new ones are invalid: bad port",)
    assert not task.done()

    reload_requested.set()
    await task
    assert reloader.new_settings is new_settings

"""Creates the services that keep the library in step with the music, for `listen` and `serve`."""

import asyncio

from earmark.config.loader import build_server_environment
from earmark.config.settings import Settings
from earmark.daemon.maintenance.directory_watcher import DirectoryWatcher
from earmark.daemon.maintenance.server_watcher import ServerWatcher, create_server_indexer
from earmark.daemon.runtime.lifecycle import Service
from earmark.daemon.state.health import HealthMonitor
from earmark.daemon.state.indexing_failures import IndexingFailures
from earmark.index.servers.registry import create_client


def create_music_watchers(
    health: HealthMonitor, settings: Settings, failures: IndexingFailures | None = None
) -> list[Service]:
    """Return one watcher for all music directories, if there are any, and one for each music server."""
    indexing_lock = asyncio.Lock()
    watchers: list[Service] = []
    if settings.music:
        watchers.append(
            DirectoryWatcher(
                health,
                settings.music,
                settings.library,
                settings.add_options,
                exclude_patterns=settings.exclude,
                indexing_lock=indexing_lock,
                failures=failures,
            )
        )
    environment = build_server_environment(settings)
    for server in settings.music_servers:
        client = create_client(*server, session_name=f"watch {settings.library}")
        run_indexer = create_server_indexer(server.kind, settings.library, settings.add_options, environment)
        watchers.append(ServerWatcher(health, client, run_indexer, indexing_lock, failures=failures))
    return watchers

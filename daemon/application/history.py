"""Creates the history's recorders and scrobblers from the settings."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from earmark.config.settings import Settings
from earmark.daemon.outputs.history.recorder import HistoryBacklog, HistoryRecorder
from earmark.daemon.outputs.history.store import HistoryStore, PlayKey
from earmark.daemon.runtime.lifecycle import Service
from earmark.daemon.state.room_group import RoomGroup

if TYPE_CHECKING:
    from earmark.daemon.outputs.history.scrobbler import ScrobbleClient


def create_history_services(
    rooms: RoomGroup, settings: Settings, store: HistoryStore, backlogs: Sequence[HistoryBacklog]
) -> list[Service]:
    """Return a recorder per room, and a scrobbler per service, which submits the plays of all rooms."""
    clients = _create_scrobble_clients(settings)
    scrobbles_pending = {client.service: asyncio.Event() for client in clients}
    services: list[Service] = [
        HistoryRecorder(
            room,
            store,
            scrobbles_pending=scrobbles_pending,
            backlog=backlog,
            other_backlogs=[other for other in backlogs if other is not backlog],
        )
        for room, backlog in zip(rooms, backlogs, strict=True)
    ]

    def get_provisional_keys() -> set[PlayKey]:
        return {key for backlog in backlogs for key in backlog.get_provisional_keys()}

    for client in clients:
        from earmark.daemon.outputs.history.scrobbler import Scrobbler

        event = scrobbles_pending[client.service]
        services.append(
            Scrobbler(rooms, store, client, scrobbles_pending=event, get_provisional_keys=get_provisional_keys)
        )
    return services


def _create_scrobble_clients(settings: Settings) -> list["ScrobbleClient"]:
    if not settings.listenbrainz_token and not settings.lastfm_session_key:
        return []

    from earmark.daemon.outputs.history.lastfm import LastFmClient
    from earmark.daemon.outputs.history.listenbrainz import ListenBrainzClient

    clients: list[ScrobbleClient] = []
    if token := settings.listenbrainz_token:
        clients.append(
            ListenBrainzClient(url=settings.listenbrainz_url, token=token, contact=settings.listenbrainz_contact)
        )
    if settings.lastfm_session_key and settings.lastfm_api_key and settings.lastfm_api_secret:
        clients.append(
            LastFmClient(
                url=settings.lastfm_url,
                api_key=settings.lastfm_api_key,
                api_secret=settings.lastfm_api_secret,
                session_key=settings.lastfm_session_key,
            )
        )
    return clients

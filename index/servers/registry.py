"""Construction of the client for each kind of server."""

from earmark.index.servers.client import ServerClient
from earmark.index.servers.jellyfin import JellyfinClient
from earmark.index.servers.subsonic import SubsonicClient
from earmark.index.servers.transport import Transport


def create_client(
    kind: str, url: str, username: str, password: str, api_key: str | None, *, session_name: str
) -> ServerClient:
    """Return a client that has not logged in yet. Clients that run at the same time need different `session_name`s."""
    if kind == SubsonicClient.kind:
        return SubsonicClient(Transport(url), username, password)
    if kind == JellyfinClient.kind:
        return JellyfinClient(Transport(url), username, password, api_key, session_name=session_name)
    raise ValueError(f"kind={kind!r} must be {SubsonicClient.kind!r} or {JellyfinClient.kind!r}")

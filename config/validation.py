"""Constraints between settings that are each valid on their own."""

from earmark.config.input_address import STANDARD_INPUT
from earmark.config.loader import SettingsError
from earmark.config.rooms import normalize_room_name
from earmark.config.settings import Settings

MAX_ROOM_COUNT = 32  # each holds LMDB readers, threads and a broker connection


def validate_settings(settings: Settings) -> None:
    """Raise `SettingsError` if some settings contradict each other."""
    validate_broker_settings(settings)
    validate_music_settings(settings)
    _validate_rooms(settings.split_by_room())
    if settings.shards and not settings.broker:
        raise SettingsError("shards is on, but no broker is set; add --broker mqtt://HOST")
    for name in "listenbrainz_token", "lastfm_session_key":
        if getattr(settings, name) and not settings.history:
            raise SettingsError(f"{name} is set, but scrobbles come from the history, which is off")
    if settings.lastfm_session_key and not (settings.lastfm_api_key and settings.lastfm_api_secret):
        raise SettingsError("lastfm_session_key needs lastfm_api_key and lastfm_api_secret; run: earmark lastfm")
    if settings.web and not settings.web.is_loopback and not (settings.web_token or settings.web_proxy):
        raise SettingsError("web is open to the network, so it needs a web_token; try: openssl rand -hex 16")


def validate_broker_settings(settings: Settings) -> None:
    """Raise `SettingsError` if a broker is set, and its credentials or TLS settings are inconsistent."""
    if not settings.broker:
        return
    username, password = get_broker_credentials(settings)
    if password and not username:
        raise SettingsError("password is set, but username is not")
    if settings.ca_file and not settings.broker.uses_tls:
        raise SettingsError("ca_file is set, but broker does not begin with mqtts://, so nothing would be encrypted")


def validate_music_settings(settings: Settings) -> None:
    """Raise `SettingsError` if a music server has no login, or is named as a directory."""
    if any(name.lower() in ("http:", "https:") for path in settings.music for name in path.parts):
        raise SettingsError("music takes files and directories; name a server in subsonic_url or jellyfin_url")
    if settings.subsonic_url and not (settings.subsonic_username and settings.subsonic_password):
        raise SettingsError("subsonic_url needs subsonic_username and subsonic_password")
    if settings.jellyfin_url and not (settings.jellyfin_username or settings.jellyfin_api_key):
        raise SettingsError("jellyfin_url needs jellyfin_username and jellyfin_password, or jellyfin_api_key")


def get_broker_credentials(settings: Settings) -> tuple[str | None, str | None]:
    """Return the username and the password. Those in the broker URL take precedence."""
    if not settings.broker:
        return settings.username, settings.password
    return settings.broker.username or settings.username, settings.broker.password or settings.password


def _validate_rooms(rooms: list[Settings]) -> None:
    if len(rooms) > MAX_ROOM_COUNT:
        raise SettingsError(f"there are {len(rooms)} rooms; the limit is {MAX_ROOM_COUNT}")
    names = [normalize_room_name(room.room) for room in rooms]
    for name, room in zip(names, rooms, strict=True):
        if names.count(name) > 1:
            raise SettingsError(f"two rooms are named {name}; the top of the settings file describes a room too")
        if error := _find_input_error(room, is_only_room=len(rooms) == 1):
            raise SettingsError(f"{name}: {error}" if len(rooms) > 1 else error)
    if sum(room.audio_out == "-" for room in rooms) > 1:
        raise SettingsError('only one room can have audio_out = "-"')


def _find_input_error(room: Settings, *, is_only_room: bool) -> str | None:
    pcm_values = (room.input_format, room.input_rate, room.input_channels)
    if any(pcm_values) and not all(pcm_values):
        return "raw PCM needs all of input_format, input_rate and input_channels"
    if room.input is None:
        return None
    if room.device:
        return "both input and device are set; delete one of them"
    if room.input_format and room.input.scheme in ("rtsp", "rtsps", "rtp"):
        return f"input_format is set, but {room.input.scheme}:// describes its format itself; raw PCM needs udp://"
    if room.input.path == STANDARD_INPUT and not is_only_room:
        return "standard input ends the daemon when it closes, so it cannot be one of several rooms; use a named pipe"
    return None

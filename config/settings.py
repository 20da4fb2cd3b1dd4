"""The settings schema: each setting's type, constraints and default. earmark.toml documents them."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import platformdirs
from msgspec import Meta

from earmark.config.input_address import InputAddress
from earmark.config.value_types import BrokerUrl, IpAddress, Partition, WebAddress

ChannelIndex = Annotated[int, Meta(ge=0, lt=64)]
ChannelCount = Annotated[int, Meta(ge=1, le=16)]
SampleRate = Annotated[int, Meta(ge=4_000, le=192_000)]
SampleFormat = Literal["s16le", "s16be", "s24le", "s24be", "s32le", "s32be", "f32le", "u8", "mulaw", "alaw"]
RoomName = Annotated[str, Meta(min_length=1, max_length=100)]
TopicPrefix = Annotated[str, Meta(pattern=r"\A[\w/-]{1,100}\Z")]
ShardName = Annotated[str, Meta(pattern=r"\A[\w.-]{1,100}\Z")]
HeaderSafeToken = Annotated[str, Meta(pattern=r"\A[!-~]{1,200}\Z")]
UrlSafeToken = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._~-]{16,200}\Z")]
HttpUrl = Annotated[str, Meta(pattern=r"\Ahttps?://[^\s@?#]+\Z")]
ExcludePattern = Annotated[str, Meta(min_length=1, max_length=4096)]


class MusicServer(NamedTuple):
    """The settings of one music server. Their names are `kind`, an underscore and the names of the other fields."""

    kind: str
    url: str
    username: str
    password: str
    api_key: str | None

    def __repr__(self) -> str:
        return f"MusicServer({self.kind!r}, {self.url!r})"


@dataclass(frozen=True)
class Settings:
    """The effective settings.

    The field names are public: each is a key of the settings file and, in upper case after `EARMARK_`, an environment
    variable. Renaming one breaks existing installations.
    """

    room: RoomName = field(default_factory=socket.gethostname)
    music: tuple[Path, ...] = ()
    exclude: tuple[ExcludePattern, ...] = ()
    subsonic_url: HttpUrl | None = None
    subsonic_username: str = ""
    subsonic_password: str = field(default="", repr=False)
    jellyfin_url: HttpUrl | None = None
    jellyfin_username: str = ""
    jellyfin_password: str = field(default="", repr=False)
    jellyfin_api_key: HeaderSafeToken | None = field(default=None, repr=False)
    library: Path = field(default_factory=lambda: platformdirs.user_data_path("earmark") / "library")
    device: str | None = None
    input: InputAddress | None = None
    input_username: str | None = None
    input_password: str | None = field(default=None, repr=False)
    input_verify_tls: bool = True
    input_format: SampleFormat | None = None
    input_rate: SampleRate | None = None
    input_channels: ChannelCount | None = None
    channels: tuple[ChannelIndex, ...] = ()
    separation: Literal["wiener", "iva", "complex-fastica", "fastica", "off"] = "wiener"
    audio_out: str | None = None
    audio_stream: Literal["speech", "music"] = "speech"
    broker: BrokerUrl | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    shards: bool = False
    part: Partition | None = None
    shard_name: ShardName | None = None
    discovery: TopicPrefix = "homeassistant"
    web: WebAddress = field(default_factory=lambda: WebAddress("127.0.0.1"))
    web_token: UrlSafeToken | None = field(default=None, repr=False)
    web_proxy: IpAddress | None = None
    history: bool = True
    listenbrainz_token: HeaderSafeToken | None = field(default=None, repr=False)
    listenbrainz_url: HttpUrl = "https://api.listenbrainz.org"
    listenbrainz_contact: HeaderSafeToken | None = None
    lastfm_api_key: HeaderSafeToken | None = field(default=None, repr=False)
    lastfm_api_secret: HeaderSafeToken | None = field(default=None, repr=False)
    lastfm_session_key: HeaderSafeToken | None = field(default=None, repr=False)
    lastfm_url: HttpUrl = "https://ws.audioscrobbler.com/2.0/"
    state: Path = field(default_factory=lambda: platformdirs.user_state_path("earmark"))
    # Not a key: for each room, the fields that differ from those above. It is empty if there is only one room.
    rooms: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)

    def split_by_room(self) -> list["Settings"]:
        """Return the settings of each room, as if it were the only one."""
        return [replace(self, rooms=(), **values) for values in self.rooms] or [self]

    @property
    def add_options(self) -> list[str]:
        """The flags for an `earmark add` subprocess, which does not read the settings file."""
        part_options = [f"--part={self.part}"] if self.part else []
        return part_options + [f"--exclude={pattern}" for pattern in self.exclude]

    @property
    def music_servers(self) -> list[MusicServer]:
        """The servers whose URL is set."""
        servers = []
        if url := self.subsonic_url:
            servers.append(MusicServer("subsonic", url, self.subsonic_username, self.subsonic_password, None))
        if url := self.jellyfin_url:
            api_key = self.jellyfin_api_key
            servers.append(MusicServer("jellyfin", url, self.jellyfin_username, self.jellyfin_password, api_key))
        return servers

    @property
    def history_path(self) -> Path:
        return self.state / "history.db"

    @property
    def control_socket_path(self) -> Path:
        return self.state / "hatch.sock"


def get_default_config_path() -> Path:
    return platformdirs.user_config_path("earmark") / "earmark.toml"

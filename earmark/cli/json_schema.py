"""The `--json` objects that only the command line prints. The keys and their order are a published format."""

from msgspec import Struct, field

from earmark.index.json_schema import TrackPayload


class BackupPayload(Struct):
    directory: str = field(name="backup")
    track_count: int = field(name="tracks")


class IntegrityPayload(Struct):
    library_directory: str = field(name="library")
    track_count: int | None = field(name="tracks")  # None if the library is corrupt
    integrity_errors: list[str] = field(name="flaws")


class ConfigPathPayload(Struct):
    path: str = field(name="config")


class DiagnosticPayload(Struct):
    is_ok: bool = field(name="ok")
    component: str = field(name="check")
    message: str = field(name="text")
    advice: str | None = field(name="fix")


class DuplicateGroupPayload(Struct):
    relation: str = field(name="relation")
    tracks: list[TrackPayload] = field(name="tracks")
    shared_duration_s: float | None = field(name="shared")  # None for identical tracks


class IdentificationErrorPayload(Struct):
    """Takes the position of an identification if the file cannot be read."""

    path: str = field(name="file")
    match: None = field(name="match")
    error: str = field(name="error")


class LastFmAccountPayload(Struct):
    user_name: str = field(name="user")
    config_path: str = field(name="config")


class LibraryInfoPayload(Struct):
    library_directory: str = field(name="library")
    format_version: int = field(name="format")
    track_count: int = field(name="tracks")
    duration_s: float = field(name="duration")
    size_bytes: int = field(name="bytes")


class StreamFilePayload(Struct):
    path: str = field(name="file")
    kind: str = field(name="kind")

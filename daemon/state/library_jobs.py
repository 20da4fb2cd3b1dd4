"""The jobs that the page has a child process run on the library, and their results.

The daemon's own library is read-only, and an upload must not reach a decoder in the daemon's process.
"""

from typing import Protocol, TypeVar

from msgspec import Struct

from earmark.index.json_schema import TrackPayload

ResultT = TypeVar("ResultT")


class JobError(Exception):
    """A job or a recording failed. The message is a sentence for the user."""


class LearningForm(Struct, frozen=True, kw_only=True):
    """What the user states about a sound or a side, as normalized text. `cover` is an unchecked upload."""

    title: str
    artist: str | None = None
    album: str | None = None
    is_music: bool = False
    track_titles: tuple[str, ...] = ()
    cover: bytes | None = None
    split: bool = True
    replaces_existing: bool = False


class RoomFingerprint(Struct, frozen=True):
    """The enrollment of a sound that was played in a room."""

    peaks: bytes
    duration_s: float
    encoded_template: bytes | None


class CatalogJob(Struct, frozen=True, tag=True):
    """Its result is a `Catalog`."""


class IdentificationJob(Struct, frozen=True, tag=True):
    """Identifies the upload. Its result is an `IdentificationPayload`."""


class FormCheckJob(Struct, frozen=True, tag=True):
    """Fails if a `LearningJob` would fail for `form`. Its result is an empty `ChangeResult`."""

    form: LearningForm


class LearningJob(Struct, frozen=True, tag=True):
    """Stores `fingerprint`, or if it is None the fingerprint of the upload. Its result is a `ChangeResult`."""

    form: LearningForm
    fingerprint: RoomFingerprint | None = None


class RenameJob(Struct, frozen=True, tag=True):
    """Its result is a `ChangeResult`."""

    track_id: str
    title: str
    artist: str | None
    album: str | None
    whole_record: bool


class RemovalJob(Struct, frozen=True, tag=True):
    """Its result is a `ChangeResult`."""

    track_id: str
    whole_record: bool


class ChangeResult(Struct, frozen=True):
    tracks: list[TrackPayload]
    warning: str | None = None


Job = CatalogJob | IdentificationJob | FormCheckJob | LearningJob | RenameJob | RemovalJob


class JobRunner(Protocol):
    async def run_job(self, job: Job, result_type: type[ResultT], upload: bytes | bytearray = b"") -> ResultT:
        """Return the job's result, or raise `JobError`. Cancellation ends the job; its change is atomic."""

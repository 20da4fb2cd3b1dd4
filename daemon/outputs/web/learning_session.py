"""Learning from the page. A session outlives its request, since a phone sleeps long before a record's side ends."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Protocol

from msgspec import Struct, field

from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.library_jobs import (
    ChangeResult,
    FormCheckJob,
    JobError,
    JobRunner,
    LearningForm,
    LearningJob,
    RoomFingerprint,
)
from earmark.daemon.state.room import Room
from earmark.index.formatting import make_printable
from earmark.index.json_schema import TrackPayload

SWITCH_OFF_MESSAGE = "Nothing was learned: the privacy switch is off."

logger = logging.getLogger(__name__)


class RoomRecorder(Protocol):
    async def __call__(
        self, room: Room, *, is_music: bool, on_stage: Callable[[str], None], stop_requested: asyncio.Event
    ) -> RoomFingerprint:
        """Enroll the next sound in `room`, or raise `JobError`. `stop_requested` ends it with what it has."""


class LearningPayload(Struct):
    """The state of the latest session.

    Attributes:
        stage: idle, preparing, measuring, waiting, recording, storing, done, failed or cancelled.
        message: The error if it failed, or else a warning.
    """

    stage: str = "idle"
    title: str | None = None
    room: str | None = None  # None for an upload
    is_active: bool = field(name="active", default=False)
    tracks: list[TrackPayload] = field(default_factory=list)
    message: str | None = None


class LearningSession:
    """Learns one sound or side at a time. Start it only while `status.is_active` is False."""

    def __init__(self, job_runner: JobRunner, record_room: RoomRecorder) -> None:
        self.status = LearningPayload()
        self._job_runner = job_runner
        self._record_room = record_room
        self._stop_requested = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start_recording(self, form: LearningForm, room: Room) -> None:
        status = LearningPayload("preparing", form.title, make_printable(room.name), is_active=True)
        self._start_task(status, lambda: self._learn_from_room(form, room))

    def start_upload(self, form: LearningForm, upload: bytearray) -> None:
        status = LearningPayload("storing", form.title, is_active=True)
        self._start_task(status, lambda: self._job_runner.run_job(LearningJob(form), ChangeResult, upload))

    def stop_recording(self) -> None:
        """End the recording, and store what it has."""
        self._stop_requested.set()

    async def cancel(self) -> None:
        """Discard the session in progress, if there is one."""
        status = self.status
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
            if status.is_active:
                status.stage = "cancelled"
                status.is_active = False

    def _start_task(self, status: LearningPayload, learn: Callable[[], Coroutine[None, None, ChangeResult]]) -> None:
        self.status = status
        self._stop_requested = asyncio.Event()
        self._task = asyncio.create_task(self._report_result(learn))

    async def _report_result(self, learn: Callable[[], Coroutine[None, None, ChangeResult]]) -> None:
        status = self.status
        try:
            result = await learn()
        except Exception as error:
            if not isinstance(error, JobError):
                logger.exception("Learning failed.")
            status.stage = "failed"
            status.message = str(error)
        else:
            status.stage = "done"
            status.tracks = result.tracks
            status.message = result.warning
        status.is_active = False

    async def _learn_from_room(self, form: LearningForm, room: Room) -> ChangeResult:
        fingerprint: RoomFingerprint | None = None

        async def record_fingerprint() -> None:
            nonlocal fingerprint
            await self._job_runner.run_job(FormCheckJob(form), ChangeResult)
            fingerprint = await self._record_room(
                room, is_music=form.is_music, on_stage=self._set_stage, stop_requested=self._stop_requested
            )

        await wait_first(record_fingerprint(), room.privacy_switch.wait_for_state(is_on=False))
        if fingerprint is None:
            raise JobError(SWITCH_OFF_MESSAGE)
        self._set_stage("storing")
        return await self._job_runner.run_job(LearningJob(form, fingerprint), ChangeResult)

    def _set_stage(self, stage: str) -> None:
        self.status.stage = stage

"""The child process of `job_runner`. Run it as a module with `PARENT_PID LIBRARY_DIRECTORY`.

The modules that load numba are imported late, since a `CatalogJob` does not need them.
"""

import io
import json
import os
import resource
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from earmark.daemon.maintenance.job_runner import JOB_ERROR_STATUS
from earmark.daemon.runtime.process_attributes import PR_SET_DUMPABLE, bind_to_parent, set_process_attribute
from earmark.daemon.runtime.subprocesses import BACKGROUND_NICENESS
from earmark.daemon.state.library_jobs import (
    CatalogJob,
    ChangeResult,
    FormCheckJob,
    IdentificationJob,
    Job,
    LearningForm,
    LearningJob,
    RemovalJob,
    RenameJob,
)
from earmark.index.catalog import build_catalog
from earmark.index.errors import DuplicateTrackError, EnrollmentError, MetadataError, StorageError, UnreadableError
from earmark.index.formatting import make_printable
from earmark.index.json_schema import build_track_payload
from earmark.index.library import Library

if TYPE_CHECKING:
    from earmark.index.ingest.enrollment import Enrollment
    from earmark.index.ingest.learning import LearningOptions

MAX_IDENTIFIED_DURATION_S = 300
MAX_DATA_BYTES = 3 << 29  # while decoding an upload; the library's memory map does not count

_MAX_OOM_SCORE_ADJUSTMENT = "1000"


def execute_job(library: Library, job: Job, upload: BinaryIO) -> object:
    """Return the result that the job's docstring names."""
    if isinstance(job, CatalogJob):
        return build_catalog(library)
    if isinstance(job, IdentificationJob):
        return _identify_upload(library, upload)
    if isinstance(job, RenameJob | RemovalJob):
        return _edit_track(library, job)
    return _learn_tracks(library, job, upload)


def describe_error(error: Exception) -> str:
    """Return a sentence for the user."""
    if isinstance(error, DuplicateTrackError):
        return f"{error.track} already exists. Choose another name, or allow replacing it."
    if isinstance(error, UnreadableError):
        return f"The file cannot be used: {error}."
    if isinstance(error, MetadataError):
        return f"The cover cannot be used: {error}."
    if isinstance(error, EnrollmentError):
        return f"Nothing was changed: {error}."
    if isinstance(error, StorageError):
        return str(error)
    return f"The job failed with {type(error).__name__}: {error}"


def _identify_upload(library: Library, upload: BinaryIO) -> object:
    from earmark.daemon.state.event_schema import build_identification_payload
    from earmark.engine.identification import identify_recording
    from earmark.index.media.decoder import open_audio

    with open_audio(upload) as decoder, library.open_snapshot() as index:
        blocks = takewhile(lambda _: decoder.decoded_duration_s <= MAX_IDENTIFIED_DURATION_S, decoder)
        return build_identification_payload(identify_recording(index, blocks, decoder.sample_rate_hz), "upload")


def _edit_track(library: Library, job: RenameJob | RemovalJob) -> ChangeResult:
    from earmark.index.ingest.learning import remove_learned_track, rename_learned_track

    if isinstance(job, RenameJob):
        tracks = rename_learned_track(
            library, job.track_id, job.title, job.artist, job.album, whole_record=job.whole_record
        )
    else:
        tracks = remove_learned_track(library, job.track_id, whole_record=job.whole_record)
    return ChangeResult(list(map(build_track_payload, tracks)))


def _learn_tracks(library: Library, job: FormCheckJob | LearningJob, upload: BinaryIO) -> ChangeResult:
    from earmark.index.ingest.learning import check_name_available, store_enrollment

    options = _create_learning_options(job.form)
    check_name_available(library, options)
    if isinstance(job, FormCheckJob):
        return ChangeResult([])
    tracks, warning = store_enrollment(library, _create_enrollment(job, upload), options)
    return ChangeResult(list(map(build_track_payload, tracks)), warning)


def _create_learning_options(form: LearningForm) -> "LearningOptions":
    from earmark.index.ingest.learning import LearningOptions
    from earmark.index.ingest.record_side import SideTags, TrackTags, prepare_cover

    track_tags = tuple(TrackTags(title) for title in form.track_titles)
    cover = prepare_cover(form.cover) if form.cover else None
    tags = SideTags(form.title, form.artist, form.album, track_tags, cover)
    return LearningOptions(tags, form.is_music, form.split, form.replaces_existing)


def _create_enrollment(job: LearningJob, upload: BinaryIO) -> "Enrollment":
    from earmark.dsp.fingerprint.peaks import decode_peaks
    from earmark.engine.sounds.self_test import find_sound_problem
    from earmark.index.ingest.enrollment import MAX_ENROLLMENT_DURATION_S, MAX_SOUND_DURATION_S, Enrollment
    from earmark.index.ingest.learning import enroll_file

    if fingerprint := job.fingerprint:
        return Enrollment(decode_peaks(fingerprint.peaks), fingerprint.duration_s, fingerprint.encoded_template)
    if job.form.is_music:
        return enroll_file(upload, MAX_ENROLLMENT_DURATION_S, None)
    return enroll_file(upload, MAX_SOUND_DURATION_S, find_sound_problem)


def _limit_allocations() -> None:
    """Make an excessive allocation fail, such as one that a corrupt header asks for."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # otherwise its buffers grow with the number of cores
    with suppress(ValueError):  # the inherited limit is lower
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))


def _restrict_process(parent_pid: int) -> None:
    """End with the daemon, leave it the CPU and the memory, and write no core dump of an upload."""
    bind_to_parent(parent_pid)
    os.nice(max(0, BACKGROUND_NICENESS - os.nice(0)))
    with suppress(OSError):  # /proc can be read-only
        Path("/proc/self/oom_score_adj").write_text(_MAX_OOM_SCORE_ADJUSTMENT)
    set_process_attribute(PR_SET_DUMPABLE, 0)


def run_process(parent_pid: int, library_directory: Path) -> int:
    """Run the job on standard input, and return the exit status."""
    _restrict_process(parent_pid)
    job: Job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    upload = io.BytesIO(sys.stdin.buffer.read())  # seekable, which MP4 needs
    if isinstance(job, IdentificationJob | LearningJob):
        _limit_allocations()
    try:
        is_read_only = isinstance(job, CatalogJob | IdentificationJob | FormCheckJob)
        with Library(library_directory, create=False, read_only=is_read_only) as library:
            result = execute_job(library, job, upload)
    except Exception as error:
        sys.stdout.buffer.write(make_printable(describe_error(error)).encode())
        return JOB_ERROR_STATUS
    sys.stdout.write(json.dumps(msgspec.to_builtins(result)))
    return 0


if __name__ == "__main__":
    sys.exit(run_process(int(sys.argv[1]), Path(sys.argv[2])))

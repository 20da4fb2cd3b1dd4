"""`earmark learn`."""

import asyncio
import logging
import math
import os
import signal
from collections.abc import Sequence

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.cli.output import print_result
from earmark.cli.room_selection import connect_to_rooms
from earmark.config.loader import SettingsError
from earmark.daemon.control.client import enroll_next_sound, get_max_pause_s
from earmark.daemon.control.protocol import ControlError
from earmark.dsp.fingerprint.peaks import decode_peaks
from earmark.engine.sounds.self_test import find_sound_problem
from earmark.index.errors import EnrollmentError, MetadataError, UnreadableError
from earmark.index.formatting import format_duration, format_track, normalize_text
from earmark.index.ingest.enrollment import MAX_SOUND_DURATION_S, Enrollment
from earmark.index.ingest.learning import LearningOptions, check_name_available, enroll_file, store_enrollment
from earmark.index.ingest.record_side import SideTags, TrackTags, prepare_cover
from earmark.index.json_schema import build_track_payload
from earmark.index.library import Library
from earmark.index.media.cue_sheet import parse_cue_sheet
from earmark.index.media.metadata import MAX_COVER_FILE_BYTES
from earmark.index.media.sidecar_files import read_binary_file, read_text_file
from earmark.index.paths import path_to_text

logger = logging.getLogger(__name__)

STAGE_MESSAGES = {
    "measuring": "Measuring the room. Keep quiet for a moment.",
    "waiting": "Now play it.",
    "recording": "Recording. It ends after {max_pause_s} s of quiet, or with Ctrl-C.",
}


def learn_sound(
    context: CommandContext,
    *,
    title: str,
    is_music: bool,
    artist: str,
    album: str,
    max_duration_s: float,
    input_path: str | None,
    replaces_existing: bool,
    track_titles: Sequence[str],
    cue_sheet_path: str | None,
    cover_path: str | None,
    is_one_track: bool,
) -> int:
    normalized_title = _normalize_tag(title)
    if not normalized_title:
        raise SettingsError("NAME must not be blank")
    if not 0 < max_duration_s < math.inf:
        raise SettingsError(f"--seconds must be above 0 and finite, not {max_duration_s:g}")
    if not is_music and (track_titles or cue_sheet_path or cover_path or is_one_track):
        raise SettingsError("--track, --cue, --cover and --no-split need --music")
    if sum(map(bool, (track_titles, cue_sheet_path, is_one_track))) > 1:
        raise SettingsError("only one of --track, --cue and --no-split may be given")

    tags = SideTags(
        normalized_title,
        _normalize_tag(artist),
        _normalize_tag(album),
        tracks=tuple(TrackTags(_normalize_tag(track_title)) for track_title in track_titles),
        cover=_read_cover(cover_path) if cover_path else None,
    )
    if cue_sheet_path:
        tags = _apply_cue_sheet(tags, cue_sheet_path, input_path)
    options = LearningOptions(tags, is_music, split=not is_one_track, replaces_existing=replaces_existing)
    with Library(context.settings.library) as library:
        try:
            check_name_available(library, options)
            if input_path:
                enrollment = enroll_file(input_path, max_duration_s, None if is_music else find_sound_problem)
            else:
                enrollment = asyncio.run(_enroll_from_microphone(context, max_duration_s, is_music))
            tracks, warning = store_enrollment(library, enrollment, options)
        except (ControlError, EnrollmentError, UnreadableError) as error:
            logger.error("Nothing was learned: %s.", error)
            return EXIT_FAILURE
    if warning:
        logger.warning("%s", warning)
    if not is_music and enrollment.encoded_template is None:
        logger.warning(
            "A sound longer than %d s is not self-tested, and not detected during music. Shorten it with --seconds.",
            MAX_SOUND_DURATION_S,
        )
    for track in tracks:
        text = f"Learned {format_track(track)}, {format_duration(track.duration)} long."
        print_result(context, build_track_payload(track), f"{text} To forget it: earmark remove {track.id}")
    return EXIT_SUCCESS


def _read_cover(cover_path: str) -> bytes:
    try:
        return prepare_cover(read_binary_file(cover_path, MAX_COVER_FILE_BYTES))
    except MetadataError as error:
        raise SettingsError(f"--cover {cover_path}: {error}") from error


def _apply_cue_sheet(tags: SideTags, cue_sheet_path: str, input_path: str | None) -> SideTags:
    try:
        text, encoding_warning = read_text_file(cue_sheet_path)
        if encoding_warning:
            logger.warning("%s", encoding_warning)
        return tags.with_cue_sheet(parse_cue_sheet(text), input_path and os.path.basename(input_path))
    except MetadataError as error:
        raise SettingsError(f"--cue {cue_sheet_path}: {error}") from error


def _normalize_tag(argument: str) -> str | None:
    return normalize_text(path_to_text(argument))


async def _enroll_from_microphone(context: CommandContext, max_duration_s: float, is_music: bool) -> Enrollment:
    """Enroll the next sound in the room."""
    stop_requested = asyncio.Event()

    def report_stage(stage: str) -> None:
        if stage == "recording":  # from now on, Ctrl-C keeps what has been recorded
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stop_requested.set)
        logger.info("%s", STAGE_MESSAGES[stage].format(max_pause_s=get_max_pause_s(is_music)))

    async with connect_to_rooms(context, allow_several=False) as (client,):
        reply = await enroll_next_sound(
            client, max_duration_s, is_music=is_music, on_stage=report_stage, stop_requested=stop_requested
        )
    return Enrollment(decode_peaks(reply.peaks), reply.duration_s, reply.encoded_template)

"""`earmark identify`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.cli.existing_library import open_existing_library
from earmark.cli.json_schema import IdentificationErrorPayload
from earmark.cli.output import print_csv_row, print_result
from earmark.cli.track_list import TRACK_LIST_COLUMNS, CueSheetError, build_row, format_cue_lines, list_entries
from earmark.config.loader import SettingsError
from earmark.daemon.state.event_schema import build_identification_payload
from earmark.engine.events import Match
from earmark.engine.identification import Identification, identify_recording, select_longest_play
from earmark.engine.protocols import FingerprintIndex
from earmark.index.errors import UnreadableError
from earmark.index.formatting import format_duration, format_track
from earmark.index.library import warn_if_library_empty
from earmark.index.media.decoder import open_audio
from earmark.index.paths import path_to_text

logger = logging.getLogger(__name__)

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def identify_files(
    context: CommandContext, *, input_paths: Sequence[str], plot_path: Path | None, csv_output: bool, cue_output: bool
) -> int:
    if csv_output + cue_output + context.json_output > 1:
        raise SettingsError("choose one of --csv, --cue and --json")
    if cue_output and (len(input_paths) != 1 or input_paths[0] == "-"):
        raise SettingsError("--cue needs exactly one recording, which must be a file that the sheet can name.")
    if plot_path:
        _validate_plot_arguments(input_paths, plot_path)
    exit_status = EXIT_SUCCESS
    with open_existing_library(context.settings) as library, library.open_snapshot() as index:
        warn_if_library_empty(library, context.settings.library)
        if csv_output:
            print_csv_row(TRACK_LIST_COLUMNS)
        for input_path in input_paths:
            try:
                with open_audio(input_path) as decoder:
                    identification = identify_recording(index, decoder, decoder.sample_rate_hz)
                if csv_output:
                    _print_csv_rows(input_path, identification)
                elif cue_output:
                    print(*format_cue_lines(path_to_text(input_path), list_entries(identification)), sep="\n")
                else:
                    payload = build_identification_payload(identification, path_to_text(input_path))
                    print_result(context, payload, *_format_identification(input_path, identification))
                if plot_path:
                    exit_status = _write_plot(index, input_path, identification, plot_path)
            except (UnreadableError, CueSheetError) as error:
                logger.error("%s: %s", input_path, error)
                print_result(context, IdentificationErrorPayload(path_to_text(input_path), None, str(error)))
                exit_status = EXIT_FAILURE
    return exit_status


def _validate_plot_arguments(input_paths: Sequence[str], plot_path: Path) -> None:
    # The recording is read a second time for the plot, so it cannot be a pipe.
    if len(input_paths) != 1 or not os.path.isfile(input_paths[0]):
        raise SettingsError("--plot needs exactly one recording, which must be a regular file.")
    if plot_path.suffix.lower() not in PLOT_SUFFIXES:
        raise SettingsError(f"--plot writes .png, .svg or .pdf, not {plot_path.name}.")


def _print_csv_rows(input_path: str, identification: Identification) -> None:
    for entry in list_entries(identification):
        print_csv_row(msgspec.structs.astuple(build_row(path_to_text(input_path), entry)))


def _format_identification(input_path: str, identification: Identification) -> list[str]:
    if not identification.plays:
        return [f"{input_path}: {_format_match(identification.match)}"]
    lines = [f"{input_path}:"]
    for play in identification.plays:
        lines.append(f"{format_duration(play.begins):>9} to {format_duration(play.ends):<9}{_format_match(play.match)}")
    return lines


def _format_match(match: Match | None) -> str:
    return f"{format_track(match.track)}, from {format_duration(match.position)}" if match else "no match"


def _write_plot(index: FingerprintIndex, input_path: str, identification: Identification, plot_path: Path) -> int:
    """Plot a clip, or the beginning of the longest play of a long recording. Return the exit status."""
    from earmark.cli.match_plot import create_match_plot  # imported late: matplotlib would slow down every run

    start_s = select_longest_play(identification.plays).begins if identification.plays else 0.0
    figure = create_match_plot(index, input_path, start_s)
    try:
        figure.savefig(plot_path)
    except OSError as error:
        logger.error("Cannot write %s: %s", plot_path, error.strerror)
        return EXIT_FAILURE
    return EXIT_SUCCESS

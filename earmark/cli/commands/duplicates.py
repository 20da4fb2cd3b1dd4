"""`earmark duplicates`."""

import sys

from rich.console import Console
from rich.progress import track as show_progress

from earmark.cli.context import EXIT_SUCCESS, CommandContext
from earmark.cli.existing_library import open_existing_library
from earmark.cli.json_schema import DuplicateGroupPayload
from earmark.cli.output import print_result
from earmark.daemon.state.event_schema import TIME_DECIMALS
from earmark.engine.duplicate_groups import DuplicateFinder, DuplicateGroup
from earmark.index.formatting import format_duration, format_track
from earmark.index.json_schema import build_track_payload
from earmark.index.library import warn_if_library_empty
from earmark.index.paths import path_to_text
from earmark.index.track import Track


def list_duplicates(context: CommandContext) -> int:
    console = Console(stderr=True)
    with open_existing_library(context.settings) as library, library.open_snapshot() as index:
        warn_if_library_empty(library, context.settings.library)
        finder = DuplicateFinder(index)
        is_hidden = not sys.stderr.isatty()
        for key in show_progress(index.track_keys, "Comparing", console=console, transient=True, disable=is_hidden):
            finder.compare_track(key)
        groups = finder.list_groups()
    for group in groups:
        print_result(context, _build_group_payload(group), _format_heading(group), *map(_format_member, group.tracks))
    if not groups and not context.json_output:
        print("No duplicates found.")
    return EXIT_SUCCESS


def _build_group_payload(group: DuplicateGroup) -> DuplicateGroupPayload:
    duration_s = group.shared_duration_s
    return DuplicateGroupPayload(
        relation=group.relation,
        tracks=[build_track_payload(track) for track in group.tracks],
        shared_duration_s=None if duration_s is None else round(duration_s, TIME_DECIMALS),
    )


def _format_heading(group: DuplicateGroup) -> str:
    if group.shared_duration_s is None:
        return "Identical:"
    return f"Overlap of {format_duration(group.shared_duration_s)}:"


def _format_member(track: Track) -> str:
    line = f"  {track.id}  {format_duration(track.duration):>7}  {format_track(track)}"
    return f"{line}  {path_to_text(track.path)}" if track.path else line

"""`earmark list`."""

from collections.abc import Sequence

from earmark.cli.context import EXIT_SUCCESS, CommandContext
from earmark.cli.existing_library import open_existing_library
from earmark.cli.output import print_result
from earmark.index.formatting import format_duration, format_track
from earmark.index.json_schema import build_track_payload
from earmark.index.track import Track


def list_tracks(context: CommandContext, *, words: Sequence[str]) -> int:
    with open_existing_library(context.settings) as library:
        tracks = library.tracks().values()
    for track in sorted(tracks, key=lambda track: track.path or ""):
        if not words or _matches_all_words(track, words):
            text = f"{track.id}  {format_duration(track.duration):>7}  {format_track(track)}"
            print_result(context, build_track_payload(track), text)
    return EXIT_SUCCESS


def _matches_all_words(track: Track, words: Sequence[str]) -> bool:
    searchable_text = f"{format_track(track)} {track.path or ''}".casefold()
    return all(word.casefold() in searchable_text for word in words)

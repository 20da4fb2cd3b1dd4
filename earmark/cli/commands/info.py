"""`earmark info`."""

from earmark.cli.context import EXIT_SUCCESS, CommandContext
from earmark.cli.existing_library import open_existing_library
from earmark.cli.json_schema import LibraryInfoPayload
from earmark.cli.output import print_result
from earmark.index.formatting import format_duration
from earmark.index.library import FORMAT_VERSION, has_library
from earmark.index.paths import path_to_text


def show_library_info(context: CommandContext) -> int:
    with open_existing_library(context.settings) as library:
        tracks = library.tracks().values()
        info = LibraryInfoPayload(
            library_directory=path_to_text(context.settings.library.absolute()),
            format_version=FORMAT_VERSION,
            track_count=len(tracks),
            duration_s=round(sum(track.duration for track in tracks), 3),
            size_bytes=library.size_bytes if has_library(context.settings.library) else 0,
        )
    text = (
        f"{info.library_directory}: {info.track_count} tracks, {format_duration(info.duration_s)} of music, "
        f"{info.size_bytes / 1e6:.1f} MB, format {info.format_version}"
    )
    print_result(context, info, text)
    return EXIT_SUCCESS

"""The name, parameters and help text of every command.

The declarations are separate from the implementations in `earmark.cli.commands`, which import numba and FFmpeg. Parsing
and `--help` therefore import only click, and a run imports only the module of its own command.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import click

from earmark.cli import options

DEFAULT_LEVEL_METER_DURATION_S = 3.0
DEFAULT_MAX_ENROLLMENT_DURATION_S = 3 * 3600.0


class Invocation(NamedTuple):
    """A parsed command line.

    Attributes:
        function_path: The `module:function` that implements the command. It takes a `CommandContext` and `arguments`,
            and returns the exit status.
        arguments: The command's own parameters, by keyword.
        setting_flags: The settings that the command line overrides, by name.
        config_path: The value of `--config`, if given.
        json_output: Whether `--json` was given.
    """

    function_path: str
    arguments: Mapping[str, object]
    setting_flags: Mapping[str, object]
    config_path: Path | None
    json_output: bool


class LazyCommand(click.Command):
    """A command that evaluates to an `Invocation`, without importing its implementation."""

    def __init__(
        self,
        name: str,
        function: str,
        *,
        summary: str,
        details: str = "",
        parameters: Sequence[click.Parameter] = (),
        setting_flags: Sequence[click.Parameter] = (),
    ) -> None:
        """Declare a command.

        Args:
            name: The name on the command line.
            function: The implementation, as `module:function` within `earmark.cli.commands`.
            summary: One sentence for the list of commands.
            details: Further text for the command's own help.
            parameters: The parameters that are passed to `function` as keyword arguments.
            setting_flags: The parameters that override the settings of the same names.
        """
        super().__init__(
            name,
            params=[*parameters, *setting_flags, options.LIBRARY, options.CONFIG, options.JSON],
            help=f"{summary}\n\n{details}",
            short_help=summary,
        )
        self.function_path = f"earmark.cli.commands.{function}"
        self.argument_names = [str(parameter.name) for parameter in parameters]
        self.setting_names = [str(parameter.name) for parameter in (*setting_flags, options.LIBRARY)]

    def invoke(self, ctx: click.Context) -> Invocation:
        values = ctx.params
        return Invocation(
            function_path=self.function_path,
            arguments={name: values[name] for name in self.argument_names},
            setting_flags={name: values[name] for name in self.setting_names if values[name] not in (None, ())},
            config_path=values["config_path"],
            json_output=values["json_output"],
        )


def parse_arguments(arguments: Sequence[str]) -> Invocation | int:
    """Return the parsed command line, or the exit status after printing help or a usage error."""
    group = click.Group(
        "earmark",
        COMMANDS,
        help="Names the music in the room from your own library, and tells your home over MQTT.",
        epilog="Start with: earmark listen ~/Music",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    try:
        result: Invocation | int = group.main(arguments, prog_name="earmark", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    return result


def _parse_local_date(text: str) -> float:
    """Return the Unix time of an ISO 8601 date, or date and time."""
    return datetime.fromisoformat(text).timestamp()


COMMANDS = (
    LazyCommand(
        "add",
        "add:add_music",
        summary="Fingerprint music files, directories and servers.",
        details="MUSIC defaults to the music setting and the music servers. A later run reads only what has changed.",
        parameters=[
            click.Option(["--prune"], is_flag=True, help="Also remove the tracks whose files were deleted."),
            click.Option(
                ["--keep-other-parts"],
                is_flag=True,
                help="With --prune and --part, keep the tracks that other parts own.",
            ),
            click.Option(
                ["--server", "server_kind"],
                type=click.Choice(["subsonic", "jellyfin"], case_sensitive=False),
                help="Add this server of the settings, and no other music unless MUSIC is given.",
            ),
            click.Option(["--no-progress", "hide_progress"], is_flag=True, help="Show no progress bar."),
            click.Option(["--progress-fd", "progress_descriptor"], type=int, hidden=True),  # the daemon's pipe
        ],
        setting_flags=[
            options.MUSIC,
            options.PART,
            click.Option(["--exclude"], metavar="PATTERN", multiple=True, help="Omit what matches; may be repeated."),
        ],
    ),
    LazyCommand(
        "backup",
        "backup:create_backup",
        summary="Copy the library and the history to a new directory.",
        details="They may be in use. DIRECTORY must not exist yet.",
        parameters=[click.Argument(["directory"], type=Path)],
    ),
    LazyCommand(
        "check",
        "check:check_integrity",
        summary="Verify the integrity of the library and the history.",
        details="They may be in use.",
    ),
    LazyCommand(
        "config",
        "config:write_config_file",
        summary="Print the path of the settings file, after creating a commented one if there is none.",
        parameters=[
            click.Option(
                ["--save", "save_environment"],
                is_flag=True,
                help="Write the EARMARK_ variables that are set into the file.",
            ),
        ],
    ),
    LazyCommand(
        "demo",
        "demo:run_demo",
        summary="Run Earmark on synthetic audio, without a microphone, a broker or music.",
        parameters=[
            options.REALTIME,
            click.Option(
                ["--out", "output_directory"],
                metavar="DIR",
                type=Path,
                help="Write the audio before and after separation to this directory.",
            ),
        ],
    ),
    LazyCommand(
        "doctor",
        "doctor:run_diagnostics",
        summary="Check the microphone, the broker and the library, and report what to fix.",
        details="It checks every room of the running daemon, unless --device, --input or --channels is given.",
        parameters=[
            click.Option(
                ["--seconds", "duration_s"],
                type=float,
                default=DEFAULT_LEVEL_METER_DURATION_S,
                show_default=True,
                help="How long to measure the input levels.",
            ),
        ],
        setting_flags=[options.DEVICE, *options.INPUT_SETTINGS, options.CHANNELS, options.ROOM, options.BROKER],
    ),
    LazyCommand(
        "duplicates",
        "duplicates:list_duplicates",
        summary="List the tracks that hold the same recording, or share part of one.",
        details="It compares the stored fingerprints, and neither reads nor deletes a music file.",
    ),
    LazyCommand(
        "history",
        "history:list_plays",
        summary="List the plays in the history, the latest first.",
        details="With WORDS, list only the plays that have all of them in their tags or room.",
        parameters=[
            options.SEARCH_WORDS,
            click.Option(
                ["--since", "since_unix_s"],
                metavar="YYYY-MM-DD",
                type=_parse_local_date,
                help="List only the plays from this local date on.",
            ),
            click.Option(["--last", "max_play_count"], metavar="N", type=int, help="List only the latest N plays."),
            click.Option(["--csv", "csv_output"], is_flag=True, help="Print CSV for a spreadsheet."),
        ],
    ),
    LazyCommand(
        "identify",
        "identify:identify_files",
        summary="Identify the track in each clip, or every track in a long recording.",
        details="A FILE of - is standard input.",
        parameters=[
            click.Argument(["input_paths"], metavar="FILE...", nargs=-1, required=True),
            click.Option(
                ["--plot", "plot_path"],
                metavar="FILE.png",
                type=Path,
                help="Plot the matched peaks and the hash votes of one recording.",
            ),
            click.Option(["--csv", "csv_output"], is_flag=True, help="Print the track list as CSV for a spreadsheet."),
            click.Option(["--cue", "cue_output"], is_flag=True, help="Print one recording's cue sheet."),
        ],
    ),
    LazyCommand("info", "info:show_library_info", summary="Print the location and the size of the library."),
    LazyCommand(
        "lastfm",
        "lastfm:authorize_account",
        summary="Authorize scrobbling to your Last.fm account.",
        details="It asks for an API key and its secret, prints a link to approve, and writes the settings file.",
    ),
    LazyCommand(
        "learn",
        "learn:learn_sound",
        summary="Learn a sound that has no file, such as a doorbell or the side of a record.",
        details=(
            "NAME is its title in events. Only its fingerprint is stored. "
            "It uses the running daemon's microphone, unless --device is given."
        ),
        parameters=[
            click.Argument(["title"], metavar="NAME"),
            click.Option(
                ["--music", "is_music"],
                is_flag=True,
                help="Treat it as a record's side, whose tracks are shown and scrobbled.",
            ),
            click.Option(["--replace", "replaces_existing"], is_flag=True, help="Replace the sound of the same NAME."),
            click.Option(["--artist"], metavar="NAME", default="", help="Its artist tag."),
            click.Option(["--album"], metavar="NAME", default="", help="Its album tag."),
            click.Option(
                ["--track", "track_titles"],
                metavar="TITLE",
                multiple=True,
                help="With --music, the title of the next track; repeat it for each.",
            ),
            click.Option(
                ["--cue", "cue_sheet_path"], metavar="FILE", help="With --music, take the titles from a cue sheet."
            ),
            click.Option(["--cover", "cover_path"], metavar="FILE", help="With --music, the cover image."),
            click.Option(
                ["--no-split", "is_one_track"], is_flag=True, help="With --music, keep the side as one track."
            ),
            click.Option(
                ["--seconds", "max_duration_s"],
                type=float,
                default=DEFAULT_MAX_ENROLLMENT_DURATION_S,
                help="The maximum duration to record (default: 3 hours).",
            ),
            options.INPUT,
        ],
        setting_flags=[options.DEVICE, options.ROOM],
    ),
    LazyCommand(
        "list",
        "list:list_tracks",
        summary="List the tracks in the library.",
        details="With WORDS, list only the tracks that have all of them in their tags or path.",
        parameters=[options.SEARCH_WORDS],
    ),
    LazyCommand(
        "listen",
        "listen:run_listener",
        summary="Listen to the room, and report what plays.",
        details="The directories in MUSIC are added to the library, and watched for changes.",
        parameters=[
            click.Option(["--live", "is_live"], is_flag=True, help="Treat the pipe of --input as a microphone."),
            options.REALTIME,
        ],
        setting_flags=[
            options.MUSIC,
            *options.INPUT_SETTINGS,
            options.DEVICE,
            options.CHANNELS,
            options.ROOM,
            options.BROKER,
            click.Option(["--shards/--no-shards"], default=None, help="Also search the shards on the broker."),
            options.SEPARATION,
            click.Option(
                ["--audio-out"],
                metavar="DEVICE",
                help="Play a separated stream on this device; - is standard output.",
            ),
            click.Option(["--audio-stream"], metavar="KIND", help="The stream to play: speech (default) or music."),
            click.Option(
                ["--web"],
                metavar="HOST:PORT",
                help="The address of the web page (default: 127.0.0.1:8731), or off.",
            ),
            click.Option(["--history/--no-history"], default=None, help="Record the plays in the history."),
        ],
    ),
    LazyCommand(
        "remove",
        "remove:remove_tracks",
        summary="Remove tracks from the library, without deleting their files.",
        details="A TARGET is the id of a track, its file, a directory, a server's URL, or a learned sound's name.",
        parameters=[
            click.Argument(["targets"], metavar="[TARGET]...", nargs=-1),
            click.Option(
                ["--all", "allow_all"],
                is_flag=True,
                help="Allow removing every track of a file or server; without a TARGET, do so. Learned sounds stay.",
            ),
        ],
    ),
    LazyCommand(
        "separate",
        "separate:separate_recording",
        summary="Separate a recording into music, speech and other sources, as the daemon does.",
        details="A FILE of - is standard input.",
        parameters=[
            click.Argument(["input_path"], metavar="FILE"),
            click.Option(
                ["--out", "output_directory"],
                metavar="DIR",
                type=Path,
                required=True,
                help="Write one WAV file per stream to this directory.",
            ),
        ],
        setting_flags=[options.CHANNELS, options.SEPARATION],
    ),
    LazyCommand(
        "serve",
        "serve:run_shard_server",
        summary="Serve this library, or this shard of one, to other rooms through the broker.",
        details="The directories in MUSIC are added to the library, and watched for changes.",
        setting_flags=[
            options.MUSIC,
            options.BROKER,
            options.PART,
            click.Option(
                ["--shard-name"],
                metavar="NAME",
                help="The shard's name, which its replicas share (default: part-K, or the host name).",
            ),
        ],
    ),
)

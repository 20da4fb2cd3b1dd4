"""`earmark add`."""

import time
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from earmark.cli.context import CommandContext
from earmark.cli.output import print_outcome, summarize_outcomes
from earmark.config.loader import SettingsError
from earmark.config.settings import MusicServer
from earmark.config.validation import validate_music_settings
from earmark.daemon.maintenance.indexing_progress import write_progress
from earmark.daemon.state.indexing_failures import FileFailure
from earmark.index.formatting import make_printable
from earmark.index.ingest.add import IngestOptions, add
from earmark.index.ingest.outcome import Outcome
from earmark.index.library import Library
from earmark.index.paths import path_to_text
from earmark.index.servers.registry import create_client
from earmark.index.servers.synchronization import synchronize_server

PROGRESS_REFRESH_INTERVAL_S = 0.1
PROGRESS_REPORT_INTERVAL_S = 1.0  # each report to the daemon becomes a health message


def add_music(
    context: CommandContext,
    *,
    prune: bool,
    server_kind: str | None,
    keep_other_parts: bool,
    hide_progress: bool,
    progress_descriptor: int | None,
) -> int:
    settings = context.settings
    paths, servers = _select_sources(context, server_kind)
    progress_bar = _create_progress_bar(is_hidden=hide_progress)
    task_id = progress_bar.add_task("Adding", total=None)
    processed_files: set[str] = set()  # a file with a cue sheet has several outcomes
    next_refresh_time_s = 0.0
    next_report_time_s = 0.0

    def report_progress(outcome: Outcome, file_count: int) -> None:
        nonlocal next_refresh_time_s, next_report_time_s
        print_outcome(context, outcome)
        processed_files.add(outcome.file)
        progress_bar.update(task_id, total=file_count, completed=len(processed_files))
        if time.monotonic() >= next_refresh_time_s:
            progress_bar.refresh()
            next_refresh_time_s = time.monotonic() + PROGRESS_REFRESH_INTERVAL_S
        if progress_descriptor is not None and outcome.result == "failed":
            failure = FileFailure(path_to_text(outcome.file), make_printable(outcome.problem or ""))
            write_progress(progress_descriptor, failure)
        if progress_descriptor is not None and time.monotonic() >= next_report_time_s:
            write_progress(progress_descriptor, (min(len(processed_files), file_count), file_count))
            next_report_time_s = time.monotonic() + PROGRESS_REPORT_INTERVAL_S

    part = (settings.part.number, settings.part.count) if settings.part else None
    # A `part` from the settings file describes `serve`, whose library `listen` may share.
    prune_other_parts = "part" in context.setting_flags and not keep_other_parts
    options = IngestOptions(prune_other_parts=prune_other_parts, exclude_patterns=settings.exclude)
    outcomes = []
    with Library(settings.library) as library, progress_bar:
        if paths:
            outcomes += add(library, *paths, prune=prune, progress=report_progress, part=part, options=options)
        for server in servers:
            processed_files.clear()
            progress_bar.reset(task_id)
            client = create_client(*server, session_name=f"add {settings.library}")
            outcomes += synchronize_server(
                library, client, prune=prune, progress=report_progress, part=part, options=options
            )
    return summarize_outcomes(context, outcomes)


def _select_sources(context: CommandContext, server_kind: str | None) -> tuple[tuple[Path, ...], list[MusicServer]]:
    """Return the paths and servers that the command line names, or all those of the settings if it names none."""
    settings = context.settings
    validate_music_settings(settings)
    has_named_paths = "music" in context.setting_flags
    if not has_named_paths and not server_kind:
        if not settings.music and not settings.music_servers:
            raise SettingsError("name the music to add, as in: earmark add ~/Music")
        return settings.music, settings.music_servers
    servers = [server for server in settings.music_servers if server.kind == server_kind]
    if server_kind and not servers:
        raise SettingsError(f"--server={server_kind} needs the setting {server_kind}_url")
    return settings.music if has_named_paths else (), servers


def _create_progress_bar(*, is_hidden: bool) -> Progress:
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=is_hidden or not console.is_terminal,
        # Its refresh thread could hold a lock while `add` forks a worker.
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )

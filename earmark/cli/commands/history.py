"""`earmark history`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice

import msgspec

from earmark.cli.context import EXIT_SUCCESS, CommandContext
from earmark.cli.output import print_csv_row, print_result
from earmark.config.loader import SettingsError
from earmark.daemon.outputs.history.store import EXPORT_COLUMNS, HistoryStore, PlayRecord, build_play_payload
from earmark.index.formatting import format_duration, format_track
from earmark.index.paths import path_to_text
from earmark.index.track import Track


def list_plays(
    context: CommandContext,
    *,
    words: Sequence[str],
    since_unix_s: float | None,
    max_play_count: int | None,
    csv_output: bool,
) -> int:
    if csv_output and context.json_output:
        raise SettingsError("choose one of --csv and --json")
    store = HistoryStore(context.settings.history_path)
    records = store.search_plays([path_to_text(word) for word in words], since_unix_s or 0.0)
    if max_play_count is not None:
        records = islice(records, max(0, max_play_count))
    if csv_output:
        _print_csv(records)
    else:
        for record in records:
            print_result(context, build_play_payload(record), _format_play(record))
    return EXIT_SUCCESS


def _format_play(record: PlayRecord) -> str:
    start_time = datetime.fromtimestamp(record.start_unix_s)
    track = Track(id=record.track_id, path=None, title=record.title, artist=record.artist, album=record.album)
    return f"{start_time:%Y-%m-%d %H:%M}  {format_duration(record.played_duration_s):>7}  {format_track(track)}"


def _print_csv(records: Iterable[PlayRecord]) -> None:
    print_csv_row(EXPORT_COLUMNS)
    for record in records:
        print_csv_row(msgspec.structs.astuple(build_play_payload(record))[: len(EXPORT_COLUMNS)])

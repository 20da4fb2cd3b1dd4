"""`earmark serve`."""

from earmark.cli.context import EXIT_SUCCESS, CommandContext
from earmark.daemon.application.shard import serve_shard


def run_shard_server(context: CommandContext) -> int:
    serve_shard(context.settings, context.reload_settings)
    return EXIT_SUCCESS

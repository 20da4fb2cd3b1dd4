"""`earmark listen`."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.config.input_address import is_url
from earmark.config.loader import SettingsError
from earmark.config.settings import Settings
from earmark.config.value_types import WebAddress
from earmark.daemon.application.live import listen_live
from earmark.daemon.application.replay import listen_to_recording
from earmark.index.errors import UnreadableError

logger = logging.getLogger(__name__)

# These settings describe the live room, so a replay uses these values unless a flag overrides them.
REPLAY_DEFAULTS: Mapping[str, Any] = {
    "music": (),
    "channels": (),
    "audio_out": None,
    "broker": None,
    "shards": False,
    "web": WebAddress("off"),
    "history": False,
    "listenbrainz_token": None,  # has no flag: a replay is never scrobbled
    "lastfm_session_key": None,
}


def run_listener(context: CommandContext, *, is_live: bool, realtime: bool) -> int:
    input_text = str(context.setting_flags.get("input", ""))
    is_path = bool(input_text) and not is_url(input_text)
    if is_path and is_live and os.path.isfile(input_text):
        raise SettingsError("--live needs a pipe, but --input is a regular file; to pace a recording, use --realtime")
    try:
        if is_live or not is_path:
            listen_live(context.settings, context.reload_settings, json_output=context.json_output)
            return EXIT_SUCCESS
        settings = _build_replay_settings(context)
        is_music_added = listen_to_recording(settings, input_text, json_output=context.json_output, realtime=realtime)
    except UnreadableError as error:
        logger.error("%s: %s", input_text or context.settings.input, error)
        return EXIT_FAILURE
    return EXIT_SUCCESS if is_music_added else EXIT_FAILURE


def _build_replay_settings(context: CommandContext) -> Settings:
    overrides = {name: value for name, value in REPLAY_DEFAULTS.items() if not context.setting_flags.get(name)}
    return replace(context.settings, **overrides)

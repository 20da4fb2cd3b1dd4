"""`earmark lastfm`."""

import asyncio
import logging
import os
from pathlib import Path

import aiohttp
import click
import msgspec

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.cli.json_schema import LastFmAccountPayload
from earmark.cli.output import print_result
from earmark.config.loader import SettingsError, resolve_config_path
from earmark.config.settings import HeaderSafeToken
from earmark.config.writer import write_settings
from earmark.daemon.outputs.history.lastfm import API_ACCOUNT_URL, LastFmClient, LastFmSession
from earmark.daemon.outputs.history.scrobbler import ConfigurationError, RetryableError
from earmark.index.paths import path_to_text

logger = logging.getLogger(__name__)


def authorize_account(context: CommandContext) -> int:
    settings = context.settings
    if not settings.history:
        raise SettingsError("scrobbles come from the history, which is off; set history = true")
    config_path = resolve_config_path(context.config_path, os.environ)
    _check_writable(config_path)

    if not settings.lastfm_api_key or not settings.lastfm_api_secret:
        logger.info("Create an API account at %s; it needs no callback URL.", API_ACCOUNT_URL)
    api_key = settings.lastfm_api_key or _prompt_for_setting("lastfm_api_key", "API key", is_secret=False)
    api_secret = settings.lastfm_api_secret or _prompt_for_setting("lastfm_api_secret", "Shared secret", is_secret=True)
    client = LastFmClient(url=settings.lastfm_url, api_key=api_key, api_secret=api_secret)
    try:
        account = asyncio.run(_request_session(client))
    except (ConfigurationError, RetryableError) as error:
        logger.error("Last.fm was not authorized: %s.", error)
        return EXIT_FAILURE

    # A session key is valid only with the API account that obtained it, so all three are saved together.
    values = {"lastfm_api_key": api_key, "lastfm_api_secret": api_secret, "lastfm_session_key": account.session_key}
    write_settings(config_path, values)
    print_result(
        context,
        LastFmAccountPayload(account.user_name, path_to_text(config_path)),
        f"Authorized as {account.user_name}, and saved the session key in {config_path}.",
        "Restart or reload a running daemon. The service reloads with: sudo systemctl reload earmark",
    )
    return EXIT_SUCCESS


def _check_writable(config_path: Path) -> None:
    """Raise `SettingsError` now, instead of after the user has authorized a session that cannot be saved."""
    write_settings(config_path, {})
    if not os.access(config_path.resolve().parent, os.W_OK):
        raise SettingsError(f"the directory of {config_path} is not writable; for the service: sudo earmark lastfm")


def _prompt_for_setting(name: str, label: str, *, is_secret: bool) -> str:
    try:
        text: str = click.prompt(label, hide_input=is_secret, err=True).strip()
    except click.Abort:
        raise SettingsError(f"{name} was neither set nor entered") from None
    try:
        msgspec.convert(text, HeaderSafeToken)
    except msgspec.ValidationError:
        raise SettingsError(f"{name} must have 1 to 200 ASCII characters, without spaces") from None
    return text


async def _request_session(client: LastFmClient) -> LastFmSession:
    async with aiohttp.ClientSession() as session:
        token = await client.request_token(session)
        logger.info("Open this link on any device, and allow access: %s", client.build_authorization_url(token))
        return await client.wait_for_authorization(session, token)

"""The client of the Last.fm API: desktop authentication and Scrobbling 2.0 (https://www.last.fm/api/scrobbling)."""

import asyncio
import hashlib
import logging
from collections.abc import Mapping
from importlib.metadata import version
from typing import TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from msgspec import Struct, field

from earmark.daemon.outputs.history.scrobbler import (
    CLIENT_NAME,
    ConfigurationError,
    RequestSender,
    RetryableError,
    sanitize_tag,
)
from earmark.daemon.outputs.history.store import PlayRecord, ScrobbleService, ScrobbleStatus
from earmark.index.track import Track

API_ACCOUNT_URL = "https://www.last.fm/api/account/create"
AUTHORIZATION_URL = "https://www.last.fm/api/auth/"
AUTHORIZATION_POLL_INTERVAL_S = 2.0
AUTHORIZATION_TIMEOUT_S = 3600.0  # the lifetime of a request token
DAILY_LIMIT_DELAY_S = 3600.0  # the time at which the limit resets is not documented

_INVALID_CONTENT_CODES = (6, 7)  # invalid parameters, invalid resource
_TEMPORARY_CODES = (8, 11, 16, 29)  # operation failed, offline, temporarily unavailable, rate limit
_UNAUTHORIZED_TOKEN_CODE = 14
# The server's own messages are not shown, since they may quote a request.
_CONFIGURATION_PROBLEMS = {
    4: "the authorization was refused; run `earmark lastfm` again",
    9: "lastfm_session_key is invalid or revoked; run `earmark lastfm` again",
    10: "lastfm_api_key is invalid",
    13: "the signature is invalid; check lastfm_api_secret",
    15: "the link has expired; run `earmark lastfm` again",
    26: "lastfm_api_key is suspended",
}
_ACCEPTED_FILTER_CODE = 0
_DAILY_LIMIT_FILTER_CODE = 5

_Reply = TypeVar("_Reply", bound=Struct)

logger = logging.getLogger(__name__)


class LastFmSession(Struct):
    user_name: str = field(name="name")
    session_key: str = field(name="key")


class _ErrorReply(Struct):
    error_code: int | None = field(name="error", default=None)


class _TokenReply(Struct):
    token: str


class _SessionReply(Struct):
    session: LastFmSession


class _FilterResult(Struct):
    code: int


class _ScrobbleResult(Struct):
    filter_result: _FilterResult = field(name="ignoredMessage")


class _ScrobbleResults(Struct):
    result: _ScrobbleResult = field(name="scrobble")  # an array only in the reply to a batch


class _ScrobbleReply(Struct):
    results: _ScrobbleResults = field(name="scrobbles")


class _NowPlayingReply(Struct):
    """Its content is unused: corrections of the tags must not be applied."""


class _ApiError(ConfigurationError):
    """An error reply that forbids a retry. Unless the caller handles its code, it is due to the settings."""

    def __init__(self, code: int) -> None:
        super().__init__(f"{_CONFIGURATION_PROBLEMS.get(code, 'the request was refused')} (error {code})")
        self.code = code


class LastFmClient:
    """A `ScrobbleClient`, and the steps that obtain its `session_key`.

    Each request carries one scrobble, so that an invalid one cannot fail others.
    """

    service = ScrobbleService.LASTFM

    def __init__(
        self,
        *,
        url: str,
        api_key: str,
        api_secret: str,
        session_key: str | None = None,
        sender: RequestSender | None = None,
        daily_limit_delay_s: float = DAILY_LIMIT_DELAY_S,
    ) -> None:
        self._url = url
        self._api_key = api_key
        self._api_secret = api_secret
        self._session_key = session_key
        self._sender = sender or RequestSender()
        self._daily_limit_delay_s = daily_limit_delay_s
        self._headers = {"User-Agent": f"{CLIENT_NAME}/{version('earmark')}"}

    async def request_token(self, session: aiohttp.ClientSession) -> str:
        return (await self._call_method(session, "auth.getToken", {}, _TokenReply)).token

    def build_authorization_url(self, token: str) -> str:
        """Return the page on which the user authorizes `token`."""
        return f"{AUTHORIZATION_URL}?{urlencode({'api_key': self._api_key, 'token': token})}"

    async def wait_for_authorization(
        self, session: aiohttp.ClientSession, token: str, *, poll_interval_s: float = AUTHORIZATION_POLL_INTERVAL_S
    ) -> LastFmSession:
        """Poll until the user has authorized `token`, also through an outage.

        Raises:
            ConfigurationError: The token has expired, or the API account is refused.
        """
        for _ in range(round(AUTHORIZATION_TIMEOUT_S / AUTHORIZATION_POLL_INTERVAL_S)):
            try:
                return (await self._call_method(session, "auth.getSession", {"token": token}, _SessionReply)).session
            except RetryableError as error:
                logger.warning("Retrying, because %s.", error)
            except _ApiError as error:
                if error.code != _UNAUTHORIZED_TOKEN_CODE:
                    raise
            await asyncio.sleep(poll_interval_s)
        raise ConfigurationError(f"access was not allowed within {AUTHORIZATION_TIMEOUT_S / 60:g} minutes")

    async def submit_scrobble(self, session: aiohttp.ClientSession, record: PlayRecord) -> ScrobbleStatus:
        parameters = _build_parameters(record, record.track_duration_s) | {"timestamp": str(int(record.start_unix_s))}
        reply = await self._submit_track(session, "track.scrobble", parameters, _ScrobbleReply)
        if reply is None:
            return ScrobbleStatus.REJECTED
        filter_code = reply.results.result.filter_result.code
        if filter_code == _ACCEPTED_FILTER_CODE:
            return ScrobbleStatus.SENT
        if filter_code == _DAILY_LIMIT_FILTER_CODE:
            self._sender.postpone_requests(self._daily_limit_delay_s)
            raise RetryableError("the account has reached its daily limit")
        logger.warning("Last.fm ignored the scrobble of %s with code %d.", record.title, filter_code)
        return ScrobbleStatus.REJECTED

    async def submit_now_playing(self, session: aiohttp.ClientSession, track: Track) -> None:
        parameters = _build_parameters(track, track.duration)
        await self._submit_track(session, "track.updateNowPlaying", parameters, _NowPlayingReply)

    async def _submit_track(
        self, session: aiohttp.ClientSession, method: str, parameters: dict[str, str], reply_type: type[_Reply]
    ) -> _Reply | None:
        """Return None if the server rejects `parameters`."""
        try:
            return await self._call_method(session, method, parameters, reply_type)
        except _ApiError as error:
            if error.code not in _INVALID_CONTENT_CODES:
                raise
            logger.warning("Last.fm rejected %s of %s with error %d.", method, parameters["track"], error.code)
            return None

    async def _call_method(
        self, session: aiohttp.ClientSession, method: str, parameters: dict[str, str], reply_type: type[_Reply]
    ) -> _Reply:
        """Send a signed request. The body of the response decides its outcome, whatever the HTTP status is."""
        form = parameters | {"method": method, "api_key": self._api_key}
        if self._session_key:
            form["sk"] = self._session_key
        form |= {"api_sig": compute_signature(form, self._api_secret), "format": "json"}  # `format` is not signed
        response, body = await self._sender.post_request(session, self._url, self._headers, aiohttp.FormData(form)())
        try:
            error_code = msgspec.json.decode(body, type=_ErrorReply, strict=False).error_code
            if error_code is None:
                return msgspec.json.decode(body, type=reply_type, strict=False)  # numbers may be strings
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise RetryableError(f"the response with HTTP status {response.status} is not one of the API") from None
        if error_code in _TEMPORARY_CODES:
            raise RetryableError(f"the service is temporarily unavailable (error {error_code})")
        raise _ApiError(error_code)


def compute_signature(parameters: Mapping[str, str], api_secret: str) -> str:
    """Return the `api_sig` of a request: the MD5 of its sorted names and values, followed by `api_secret`."""
    text = "".join(name + value for name, value in sorted(parameters.items())) + api_secret
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def _build_parameters(tags: Track | PlayRecord, track_duration_s: float) -> dict[str, str]:
    parameters = {
        "artist": sanitize_tag(tags.artist),
        "track": sanitize_tag(tags.title),
        "album": sanitize_tag(tags.album),
        "duration": str(max(1, round(track_duration_s))),
    }
    return {name: value for name, value in parameters.items() if value}

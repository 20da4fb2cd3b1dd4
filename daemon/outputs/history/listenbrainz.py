"""The client of the ListenBrainz API, which other servers such as Maloja implement too."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Literal

import aiohttp
import msgspec
from msgspec import Struct, field

from earmark.daemon.outputs.history.scrobbler import (
    CLIENT_NAME,
    MAX_RETRY_DELAY_S,
    RequestSender,
    RetryableError,
    sanitize_tag,
)
from earmark.daemon.outputs.history.store import PlayRecord, ScrobbleService, ScrobbleStatus
from earmark.index.track import Track

MAX_TIMESTAMP_SHIFT_S = 3  # Maloja stores one scrobble per second, and answers 409 to another track at the same time

logger = logging.getLogger(__name__)


class _AdditionalInfo(Struct):
    submission_client: str
    submission_client_version: str
    duration_s: int = field(name="duration")  # Maloja ignores `duration_ms`, and ListenBrainz rejects both together


class _TrackMetadata(Struct, kw_only=True, omit_defaults=True):
    artist_name: str = ""
    track_name: str = ""
    release_name: str = ""
    additional_info: _AdditionalInfo


class _Listen(Struct, kw_only=True, omit_defaults=True):
    listened_at: int | None = None  # Unix time; must be absent for `playing_now`
    track_metadata: _TrackMetadata


class _Submission(Struct):
    """The body of POST /1/submit-listens."""

    listen_type: Literal["single", "playing_now"]
    listens: list[_Listen] = field(name="payload")


class _Confirmation(Struct):
    status: Literal["ok"]


class ListenBrainzClient:
    """A `ScrobbleClient`. Each request carries one listen, because Maloja ends a batch at a duplicate and answers 200.

    Args:
        url: Root of the API, with or without the trailing `/1`.
        contact: The owner's email address or URL, for the User-Agent header.
    """

    service = ScrobbleService.LISTENBRAINZ

    def __init__(
        self, *, url: str, token: str, contact: str | None = None, sender: RequestSender | None = None
    ) -> None:
        self._submit_url = url.rstrip("/").removesuffix("/1") + "/1/submit-listens"
        self._client_version = version("earmark")
        user_agent = f"{CLIENT_NAME}/{self._client_version}" + (f" ( {contact} )" if contact else "")
        self._headers = {"Authorization": f"Token {token}", "User-Agent": user_agent}
        self._sender = sender or RequestSender()

    async def submit_scrobble(self, session: aiohttp.ClientSession, record: PlayRecord) -> ScrobbleStatus:
        metadata = self._build_metadata(record, record.track_duration_s)
        for shift_s in range(MAX_TIMESTAMP_SHIFT_S + 1):
            listen = _Listen(listened_at=int(record.start_unix_s) + shift_s, track_metadata=metadata)
            status = await self._post_submission(session, _Submission("single", [listen]))
            if status == HTTPStatus.OK:
                return ScrobbleStatus.SENT
            if status != HTTPStatus.CONFLICT:
                break
        logger.warning("The server rejected the scrobble of %s with HTTP status %d.", record.title, status)
        return ScrobbleStatus.REJECTED

    async def submit_now_playing(self, session: aiohttp.ClientSession, track: Track) -> None:
        listen = _Listen(track_metadata=self._build_metadata(track, track.duration))
        await self._post_submission(session, _Submission("playing_now", [listen]))

    def _build_metadata(self, tags: Track | PlayRecord, track_duration_s: float) -> _TrackMetadata:
        return _TrackMetadata(
            artist_name=sanitize_tag(tags.artist),
            track_name=sanitize_tag(tags.title),
            release_name=sanitize_tag(tags.album),
            additional_info=_AdditionalInfo(CLIENT_NAME, self._client_version, max(1, round(track_duration_s))),
        )

    async def _post_submission(self, session: aiohttp.ClientSession, submission: _Submission) -> int:
        """Send one request once the rate limit allows it, and return its HTTP status: 200, 400 or 409.

        Raises:
            RetryableError: The server is unreachable, answers with another status, or does not confirm a 200.
        """
        payload = aiohttp.JsonPayload(msgspec.to_builtins(submission))
        response, response_body = await self._sender.post_request(session, self._submit_url, self._headers, payload)
        self._sender.postpone_requests(parse_rate_limit_delay_s(response.status, response.headers))
        if response.status == HTTPStatus.UNAUTHORIZED:
            raise RetryableError(
                "the server refuses listenbrainz_token (HTTP status 401): "
                "the token is wrong, or the account has no verified email address or is paused"
            )
        if response.status not in (HTTPStatus.OK, HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT):
            raise RetryableError(f"the server responded with HTTP status {response.status}")
        if response.status == HTTPStatus.OK:
            try:
                msgspec.json.decode(response_body, type=_Confirmation)
            except msgspec.DecodeError:  # Maloja answers an unknown method with 200, as may any other web server
                raise RetryableError("the server did not confirm the submission; check listenbrainz_url") from None
        return response.status


def parse_rate_limit_delay_s(status: int, headers: Mapping[str, str]) -> float:
    """Return the delay that a response demands before the next request, at most `MAX_RETRY_DELAY_S`."""
    is_quota_exhausted = status == HTTPStatus.TOO_MANY_REQUESTS or headers.get("X-RateLimit-Remaining") == "0"
    reset_delay_text = headers.get("X-RateLimit-Reset-In", "")
    if is_quota_exhausted and reset_delay_text.isdecimal():
        return min(float(reset_delay_text), MAX_RETRY_DELAY_S)
    return 0.0

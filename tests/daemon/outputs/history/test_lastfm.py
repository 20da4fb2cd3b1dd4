import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing
from dataclasses import replace

import aiohttp
import pytest

from earmark.config.settings import Settings
from earmark.daemon.application.history import create_history_services
from earmark.daemon.outputs.history.lastfm import LastFmClient
from earmark.daemon.outputs.history.recorder import HistoryBacklog, HistoryRecorder
from earmark.daemon.outputs.history.scrobbler import ConfigurationError, RequestSender, Scrobbler
from earmark.daemon.outputs.history.store import PlayRecord, ScrobbleService, ScrobbleStatus
from earmark.daemon.runtime.backoff import ExponentialBackoff
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from tests.support.event_bus import publish_play, publish_started, run_in_background
from tests.support.lastfm import API_KEY, API_SECRET, SESSION_KEY, serve_lastfm
from tests.support.servers import wait_until

RECORD = PlayRecord(1, 0, 1000.5, 150, "kitchen", "a", "music", "A", "Tester", None, 200.4)


@pytest.fixture
def lastfm():
    with serve_lastfm() as mock:
        yield mock


def create_client(lastfm, **options):
    credentials = {"api_key": API_KEY, "api_secret": API_SECRET, "session_key": SESSION_KEY}
    return LastFmClient(url=lastfm.url, sender=RequestSender(0), daily_limit_delay_s=0, **credentials | options)


@asynccontextmanager
async def run_scrobbler(lastfm, history_store, **options):
    """Mark plays for both services, as if ListenBrainz were unreachable."""
    room = Room("kitchen")
    events = {service: asyncio.Event() for service in ScrobbleService}
    client = create_client(lastfm, **options)
    backoff = ExponentialBackoff(0.001, 0.01)
    scrobbler = Scrobbler(
        RoomGroup([room]), history_store, client, scrobbles_pending=events[client.service], backoff=backoff
    )
    async with run_in_background(HistoryRecorder(room, history_store, scrobbles_pending=events), scrobbler):
        yield room


def write_backlog(history_store, titles):
    for number, title in enumerate(titles):
        record = replace(RECORD, sequence_number=number, title=title, lastfm_status=ScrobbleStatus.PENDING)
        history_store.write_play(record)


def get_backlog(history_store, service=ScrobbleService.LASTFM):
    return [record.title for record in history_store.get_pending_scrobbles(100, service=service)]


async def test_scrobbler_applies_lastfm_rules_to_its_own_backlog(lastfm, history_store, track):
    title = "Straße & R+B = 100%"
    async with run_scrobbler(lastfm, history_store) as room:
        publish_play(room, replace(track, id="a", title="Skipped"), 99)
        publish_play(room, replace(track, id="b", title="Short", duration=30), 30)
        publish_play(room, replace(track, id="c", title=title, duration=31), 16)
        await wait_until(lambda: lastfm.scrobbles and not get_backlog(history_store))
        publish_started(room, replace(track, title="Now"))
        await wait_until(lambda: lastfm.now_playing)

    assert [scrobble["track"] for scrobble in lastfm.scrobbles] == [title]
    assert [submission["track"] for submission in lastfm.now_playing] == ["Now"]
    assert get_backlog(history_store, ScrobbleService.LISTENBRAINZ) == ["Short", title]


async def test_backlog_is_sent_in_order_despite_outages_daily_limit_and_rejections(lastfm, history_store):
    write_backlog(history_store, ["Invalid", "Filtered", "A", "B"])
    lastfm.failures = ["html", 11, 16, 29, 8, 6, "daily limit", "filtered"]

    async with run_scrobbler(lastfm, history_store) as room:
        await wait_until(lambda: not get_backlog(history_store) and not room.health.current.warnings)

    expected_fields = {"artist": "Tester", "duration": "200", "timestamp": "1000"}
    assert lastfm.scrobbles == [expected_fields | {"track": title} for title in "AB"]
    assert [record.lastfm_status for record in history_store.search_plays()] == ["sent", "sent", "refused", "refused"]


@pytest.mark.parametrize("name", ["session_key", "api_key", "api_secret"])
async def test_refused_credential_keeps_backlog_without_retrying(lastfm, history_store, track, caplog, name):
    write_backlog(history_store, ["A"])

    async with run_scrobbler(lastfm, history_store, **{name: "hunter2"}) as room:
        await wait_until(lambda: room.health.current.warnings)
        publish_play(room, replace(track, title="B"), 200)
        await wait_until(lambda: get_backlog(history_store) == ["A", "B"])

    assert lastfm.request_count == 1
    assert f"lastfm_{name}" in room.health.current.warnings[0]
    assert not any(secret in caplog.text for secret in ("hunter2", SESSION_KEY, API_SECRET))


async def test_authorization_polls_through_outage_and_ends_at_expiry(lastfm):
    client = create_client(lastfm, session_key=None)
    async with aiohttp.ClientSession() as session:
        token = await client.request_token(session)
        lastfm.failures = [14, 11, 14]
        account = await client.wait_for_authorization(session, token, poll_interval_s=0)
        lastfm.failures = [14, 15]
        with pytest.raises(ConfigurationError, match="expired"):
            await client.wait_for_authorization(session, token, poll_interval_s=0)

    assert account.session_key == SESSION_KEY


def test_store_keeps_format_1_and_submitted_status(history_store):
    write_backlog(history_store, ["Sent", "Deleted", "Withdrawn", "Pending"])
    history_store.set_scrobble_status([RECORD], ScrobbleStatus.SENT, ScrobbleService.LASTFM)

    write_backlog(history_store, ["Sent"])
    history_store.delete_play((1, 1))
    history_store.write_play(replace(RECORD, sequence_number=2))

    assert get_backlog(history_store) == ["Pending"]
    with closing(sqlite3.connect(history_store.path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        assert len(connection.execute("SELECT * FROM plays").description) == 13


async def test_daemon_scrobbles_only_with_session_key(lastfm, history_store, track):
    unauthorized = Settings(lastfm_url=lastfm.url, lastfm_api_key=API_KEY, lastfm_api_secret=API_SECRET)
    room = Room("kitchen")
    (recorder,) = create_history_services(RoomGroup([room]), unauthorized, history_store, [HistoryBacklog()])
    async with run_in_background(recorder):
        publish_play(room, replace(track, title="Before"), 200)

    room = Room("kitchen")
    settings = replace(unauthorized, lastfm_session_key=SESSION_KEY)
    async with run_in_background(
        *create_history_services(RoomGroup([room]), settings, history_store, [HistoryBacklog()])
    ):
        publish_play(room, replace(track, title="After"), 200)
        await wait_until(lambda: lastfm.scrobbles)

    assert [scrobble["track"] for scrobble in lastfm.scrobbles] == ["After"]
    assert [record.scrobble_status for record in history_store.search_plays()] == [None, None]

import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import pairwise

import pytest
from aiohttp import test_utils, web

from earmark.daemon.outputs.history.listenbrainz import ListenBrainzClient, parse_rate_limit_delay_s
from earmark.daemon.outputs.history.recorder import HistoryRecorder
from earmark.daemon.outputs.history.scrobbler import RequestSender, Scrobbler
from earmark.daemon.outputs.history.store import PlayRecord, ScrobbleStatus
from earmark.daemon.runtime.backoff import ExponentialBackoff
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from tests.support.event_bus import publish_play, publish_started, run_in_background
from tests.support.servers import wait_until

VALID_TOKEN = "secret"
INVALID_TITLE = "Bad"
MAX_LISTEN_COUNTS = {"single": 1, "playing_now": 1, "import": 1000}


class MockListenBrainz:
    """Checks submissions against the documented API, and rejects any that contains `INVALID_TITLE`."""

    def __init__(self):
        self.url = None
        self.error_statuses = []  # returned, last first, before any request succeeds
        self.accepted_titles = []
        self.last_listen = None
        self.user_agents = set()
        self.request_times_s = []

    async def handle_submission(self, request):
        self.user_agents.add(request.headers["User-Agent"])
        self.request_times_s.append(time.monotonic())
        if request.headers["Authorization"] != f"Token {VALID_TOKEN}":
            return web.Response(status=401)
        if self.error_statuses:
            return web.Response(status=self.error_statuses.pop(), headers={"X-RateLimit-Reset-In": "0"})
        body = await request.json()
        listens = body["payload"]
        is_playing_now = body["listen_type"] == "playing_now"
        assert 1 <= len(listens) <= MAX_LISTEN_COUNTS[body["listen_type"]]
        assert all(("listened_at" in listen) != is_playing_now for listen in listens)
        assert all(listen["track_metadata"]["artist_name"] for listen in listens)
        titles = [listen["track_metadata"]["track_name"] for listen in listens]
        if INVALID_TITLE in titles:
            return web.Response(status=400)
        self.last_listen = listens[-1]
        self.accepted_titles += [f"now {title}" if is_playing_now else title for title in titles]
        return web.json_response({"status": "ok"})


class MockMaloja:
    """Stores one scrobble per timestamp. A duplicate ends the request with 200, and another track with 409."""

    def __init__(self):
        self.url = None
        self.scrobbles = {}  # title and duration, by timestamp

    async def handle_submission(self, request):
        if request.match_info["method"] != "submit-listens":
            return web.json_response({"code": 200, "error": "Invalid Method"})
        for listen in (await request.json())["payload"]:
            metadata = listen["track_metadata"]
            if existing := self.scrobbles.get(listen["listened_at"]):
                if existing[0] == metadata["track_name"]:
                    break
                return web.json_response({"error": "timestamp exists"}, status=409)
            self.scrobbles[listen["listened_at"]] = metadata["track_name"], metadata["additional_info"].get("duration")
        return web.json_response({"status": "ok"})


def write_pending_scrobbles(history_store, start_times_by_title):
    for number, (title, start_unix_s) in enumerate(start_times_by_title.items()):
        record = PlayRecord(1, number, start_unix_s, 150, "kitchen", title, "music", title, "Tester", None, 200.4)
        history_store.write_play(replace(record, scrobble_status=ScrobbleStatus.PENDING))


@pytest.fixture
async def maloja():
    mock = MockMaloja()
    application = web.Application()
    application.router.add_post("/apis/listenbrainz/1/{method:.*}", mock.handle_submission)
    async with test_utils.TestServer(application) as server:
        mock.url = str(server.make_url("/apis/listenbrainz"))
        yield mock


@pytest.fixture
async def listenbrainz():
    mock = MockListenBrainz()
    application = web.Application()
    application.router.add_post("/1/submit-listens", mock.handle_submission)
    async with test_utils.TestServer(application) as server:
        mock.url = str(server.make_url(""))
        yield mock


@pytest.fixture
def run_scrobbler(listenbrainz, history_store):
    @asynccontextmanager
    async def run_with_token(token=VALID_TOKEN, url=listenbrainz.url, contact=None, min_request_interval_s=0):
        room = Room("kitchen")
        client = ListenBrainzClient(url=url, token=token, contact=contact, sender=RequestSender(min_request_interval_s))
        scrobbles_pending = asyncio.Event()
        recorder = HistoryRecorder(room, history_store, scrobbles_pending={client.service: scrobbles_pending})
        backoff = ExponentialBackoff(0.01, 1.0)
        scrobbler = Scrobbler(
            RoomGroup([room]), history_store, client, scrobbles_pending=scrobbles_pending, backoff=backoff
        )
        async with run_in_background(recorder, scrobbler):
            yield room

    return run_with_token


async def test_scrobbler_submits_only_music_played_for_half_or_four_minutes(run_scrobbler, listenbrainz, track):
    async with run_scrobbler() as room:
        publish_play(room, track, 99)
        publish_play(room, replace(track, id="b", kind="sound"), 200)
        publish_play(room, replace(track, id="c", artist=None), 200)
        publish_play(room, replace(track, id="d", title="Half"), 100)
        publish_play(room, replace(track, id="e", title="Long", duration=3000), 240)
        await wait_until(lambda: len(listenbrainz.accepted_titles) == 2)
        publish_started(room, track)
        await wait_until(lambda: len(listenbrainz.accepted_titles) == 3)

    assert listenbrainz.accepted_titles == ["Half", "Long", "now Straße"]


async def test_scrobbler_omits_missing_tags_and_replaces_nul(run_scrobbler, listenbrainz, track):
    async with run_scrobbler() as room:
        publish_started(room, replace(track, title="a\0b", album=None))
        await wait_until(lambda: listenbrainz.last_listen)

    client_info = {"submission_client": "Earmark", "submission_client_version": version("earmark")}
    assert listenbrainz.last_listen["track_metadata"] == {
        "artist_name": "Tester",
        "track_name": "a b",
        "additional_info": client_info | {"duration": 200},
    }


async def test_pending_scrobbles_survive_wrong_token_restart_outage_and_invalid_listen(
    run_scrobbler, listenbrainz, history_store, track, caplog
):
    titles = [str(index) for index in range(12)]
    async with run_scrobbler("hunter2") as room:
        for title in *titles[:7], INVALID_TITLE, *titles[7:]:
            publish_play(room, replace(track, id=title, title=title), 200)
        await wait_until(lambda: room.health.current.warnings)

    listenbrainz.error_statuses = [503, 429]
    async with run_scrobbler():
        await wait_until(lambda: not history_store.get_pending_scrobbles(1))

    assert listenbrainz.accepted_titles == titles
    assert next(history_store.search_plays([INVALID_TITLE])).scrobble_status == ScrobbleStatus.REJECTED
    assert caplog.text.count("refuses listenbrainz_token") == 1
    assert "verified email address" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("status", "remaining", "reset_in", "expected_delay_s"),
    [(200, "3", "7", 0), (200, "0", "7", 7), (429, "0", "7", 7), (429, "0", "soon", 0), (429, "0", "99999", 1800)],
)
def test_rate_limit_delay_applies_only_when_quota_is_exhausted(status, remaining, reset_in, expected_delay_s):
    headers = {"X-RateLimit-Remaining": remaining, "X-RateLimit-Reset-In": reset_in}

    assert parse_rate_limit_delay_s(status, headers) == expected_delay_s


@pytest.mark.parametrize(("contact", "expected_suffix"), [(None, ""), ("me@example.org", " ( me@example.org )")])
async def test_scrobbler_spaces_requests_and_sends_only_configured_contact(
    run_scrobbler, listenbrainz, history_store, contact, expected_suffix
):
    write_pending_scrobbles(history_store, {"A": 1000, "B": 2000, "C": 3000})

    async with run_scrobbler(contact=contact, min_request_interval_s=0.1):
        await wait_until(lambda: not history_store.get_pending_scrobbles(1))

    assert min(later - earlier for earlier, later in pairwise(listenbrainz.request_times_s)) >= 0.099
    assert listenbrainz.user_agents == {f"Earmark/{version('earmark')}{expected_suffix}"}


async def test_maloja_receives_backlog_despite_duplicate_and_conflicts(run_scrobbler, maloja, history_store):
    existing_scrobbles = {1000: ("Duplicate", 200)} | dict.fromkeys([2000, *range(3000, 3010)], ("Other", 1))
    maloja.scrobbles = dict(existing_scrobbles)
    write_pending_scrobbles(history_store, {"Duplicate": 1000, "Shifted": 2000, "Blocked": 3000, "Last": 4000})

    async with run_scrobbler(url=maloja.url):
        await wait_until(lambda: not history_store.get_pending_scrobbles(1))

    assert maloja.scrobbles == existing_scrobbles | {2001: ("Shifted", 200), 4000: ("Last", 200)}
    assert [record.scrobble_status for record in history_store.search_plays()] == ["sent", "refused", "sent", "sent"]


async def test_unconfirmed_scrobble_stays_pending(run_scrobbler, maloja, history_store):
    write_pending_scrobbles(history_store, {"A": 1000})

    async with run_scrobbler(url=f"{maloja.url}/1/submit") as room:
        await wait_until(lambda: room.health.current.warnings)

    assert "check listenbrainz_url" in room.health.current.warnings[0]
    assert history_store.get_pending_scrobbles(1)

import json

from prometheus_client.parser import text_string_to_metric_families

from earmark.daemon.outputs.web.routes import FeedLimits
from earmark.daemon.outputs.web.server import ServerLimits
from earmark.daemon.state.messages import SpectrogramColumn
from tests.support.audio_files import generate_png
from tests.support.event_bus import publish_play, publish_started


async def read_message(feed_response):
    return json.loads(await feed_response.content.readline())


async def test_cover_route_serves_cover_of_current_track(serve_room, room, library):
    async with serve_room() as client:
        assert (await client.get("/api/cover")).status == 404
        publish_started(room, library.tracks()[2])

        assert await (await client.get("/api/cover")).read() == generate_png()


async def test_metrics_route_reports_counters_and_gauges(serve_room, room, library):
    async with serve_room() as client:
        publish_play(room, library.tracks()[1], 12)
        publish_started(room, library.tracks()[2])
        room.health.update_fields(overrun_count=3)
        await client.get("/metrics")  # a repeated scrape must not count twice
        text = await (await client.get("/metrics")).text()

    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, sample.labels.get("event")): sample.value for sample in samples}
    assert values["earmark_events_total", "started"] == 2
    assert values["earmark_events_total", "moved"] == 0
    assert values["earmark_playing", None] == 1
    assert values["earmark_overruns_total", None] == 3
    assert values["earmark_heard_seconds_total", None] == 12
    assert values["earmark_library_bytes", None] == library.size_bytes


async def test_listening_route_rejects_invalid_body(serve_room, room):
    async with serve_room() as client:
        assert (await client.put("/api/listening", data="maybe")).status == 400
        assert room.privacy_switch.is_on


async def test_history_route_reports_corrupt_store(serve_room, history_store):
    history_store.path.parent.mkdir(parents=True)
    history_store.path.write_text("not a database " * 99)

    async with serve_room(history_store) as client:
        response = await client.get("/api/history")

        assert response.status == 500
        assert "Cannot read the history" in await response.text()


async def test_feed_sends_state_on_change_and_spectrogram_columns(serve_room, room, library):
    publish_started(room, library.tracks()[1])
    limits = ServerLimits(feeds=FeedLimits(heartbeat_interval_s=600))

    async with serve_room(limits=limits) as client, client.get("/api/feed") as feed:
        state = (await read_message(feed))["state"]
        room.bus.publish(SpectrogramColumn(1.5, [-60, -70], [(1.25, 0.5)]))
        column_message = await read_message(feed)
        room.privacy_switch.set_state(is_on=False)
        next_state = (await read_message(feed))["state"]

    assert " ".join(state) == (
        "room on playing streams health device library_bytes history stops uptime version rooms music_audible"
    )
    assert " ".join(state["playing"]) == "track cover lyrics position speed"
    assert state["playing"]["lyrics"] == {"lines": [], "times": []}
    assert column_message == {"glimpse": {"at": 1.5, "levels_db": [-60, -70], "peaks": [[1.25, 0.5]]}}
    assert (state["on"], next_state["on"]) == (True, False)


async def test_feed_repeats_unchanged_state_and_limits_clients(serve_room):
    limits = ServerLimits(feeds=FeedLimits(max_feed_count=1, heartbeat_interval_s=0.01))

    async with serve_room(limits=limits) as client, client.get("/api/feed") as feed:
        for _ in range(3):
            assert "state" in await read_message(feed)
        assert (await client.get("/api/feed")).status == 503

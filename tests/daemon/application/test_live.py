"""The live daemon as a process, on network inputs and pipes."""

import asyncio
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from aiohttp import test_utils, web

from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import get_excerpt
from tests.support.processes import CommandProcess
from tests.support.servers import wait_until

PASSWORD = "camera-password"
PCM_SETTINGS = f'input_format = "f32le"\ninput_rate = {SAMPLE_RATE_HZ}\ninput_channels = 1\n'


def encode_excerpt(title, duration_s):
    return get_excerpt(title, 2, duration_s).astype(np.float32).tobytes()


async def test_rooms_are_recognized_switched_and_reloaded_independently(library_directory, mosquitto, tmp_path):
    open_titles = []

    async def stream_song(request):
        title = request.match_info["title"]
        open_titles.append(title)
        try:
            response = web.StreamResponse()
            await response.prepare(request)
            if title != "Stalled":
                await response.write(encode_excerpt(title, 20))
            await asyncio.Event().wait()
        finally:
            open_titles.remove(title)

    def write_config(**titles):
        text = f'broker = "{mosquitto.url}"\nweb = "off"\n'
        for name, title in titles.items():
            url = f"http://viewer:{PASSWORD}@127.0.0.1:{server.port}/{title}"
            text += f'[rooms.{name}]\ninput = "{url}"\n{PCM_SETTINGS}'
        config_path.write_text(text)

    def get_started_plays():
        return {(event["room"], event["track"]["title"]) for event in daemon.json_objects if "track" in event}

    config_path = tmp_path / "earmark.toml"
    application = web.Application()
    application.router.add_get("/{title}", stream_song)
    mosquitto.start()
    async with test_utils.TestServer(application) as server, mosquitto.subscribe_to_room() as subscriber:
        write_config(attic="Stalled", kitchen="First", hall="Second")
        daemon = CommandProcess("listen", "--json", "--config", config_path, "--library", library_directory)
        try:
            await wait_until(lambda: get_started_plays() == {("kitchen", "First"), ("hall", "Second")})
            await subscriber.wait_for_message("now_playing", b"First")
            await subscriber.set_privacy_switch("OFF")
            await wait_until(lambda: "First" not in open_titles)

            write_config(hall="First", den="Second")
            daemon.process.send_signal(signal.SIGHUP)
            await wait_until(lambda: ("den", "Second") in get_started_plays())
            assert open_titles == ["Second"]
        finally:
            daemon.terminate()

    assert PASSWORD not in daemon.stdout + daemon.stderr


@pytest.mark.parametrize(
    ("flags", "expected_play_count"), [((), 0), pytest.param(("--live",), 1, marks=pytest.mark.slow)]
)
def test_raw_pcm_pipe_uses_the_history_only_if_it_is_live(earmark, library_directory, flags, expected_play_count):
    pcm_flags = ("--input-format=f32le", f"--input-rate={SAMPLE_RATE_HZ}", "--input-channels=1")
    arguments = ("listen", "--json", "--web=off", "--library", library_directory, "--input=-", *pcm_flags, *flags)

    result = subprocess.run(
        [sys.executable, "-m", "earmark", *arguments], input=encode_excerpt("First", 4), capture_output=True, check=True
    )

    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [event["event"] for event in events if "track" in event] == ["started", "stopped"]
    assert len(earmark("history", "--json").json_objects) == expected_play_count

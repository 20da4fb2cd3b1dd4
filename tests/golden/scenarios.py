"""Runs of Earmark that observe only its public interfaces: the command line, MQTT and HTTP.

Each `capture_*` function returns JSON data. What it returned for release 0.1.0 is in `expected/`. They need the
environment of `create_workspace`, and take `earmark`, the fixture that runs a command, and the workspace directory.
"""

import asyncio
import hashlib
import json
import shutil
import subprocess

import aiohttp
import aiomqtt
from prometheus_client.parser import text_string_to_metric_families

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.golden import inputs
from tests.support.audio_files import write_audio, write_tags
from tests.support.processes import DaemonProcess
from tests.support.servers import WAIT_TIMEOUT_S, find_free_port

RECORDED_ROOT = "/srv"  # stands for the workspace directory in the golden files
MARKER_TOPIC = "marker"


def create_workspace(directory):
    """Copy the stored library and history to `directory`, and return the environment variables that select them."""
    shutil.copytree(inputs.STORED_DIRECTORY / "library", directory / "library")
    (directory / "state").mkdir()
    shutil.copy(inputs.STORED_DIRECTORY / "history.db", directory / "state")
    return {
        "EARMARK_LIBRARY": str(directory / "library"),
        "EARMARK_STATE": str(directory / "state"),
        "EARMARK_ROOM": "kitchen",
    }


def capture_queries(earmark, workspace):
    """Run the commands that only read the library and the history."""
    (workspace / "earmark.toml").touch()
    commands = {
        "list": ["list"],
        "list_filtered": ["list", "zoë"],
        "info": ["info"],
        "check": ["check"],
        "history": ["history"],
        "history_filtered": ["history", "KYŌTO"],
        "backup": ["backup", workspace / "backup"],
        "config": ["config", "--config", workspace / "earmark.toml"],
    }
    outputs = {name: _run_json_command(earmark, workspace, *command) for name, command in commands.items()}
    outputs["history_csv"] = earmark("history", "--csv").stdout.splitlines(keepends=True)
    return outputs


def capture_identify(earmark, workspace):
    """Identify a clip of each track, unknown music, a file without audio and a recording of several tracks."""
    paths = [
        inputs.write_recording(workspace / f"clip-{index}.wav", inputs.get_samples(title, 1, 7))
        for index, title in enumerate(inputs.SIGNALS)
    ]
    paths.append(inputs.write_recording(workspace / "unknown.wav", generate_music(199, 6)))
    paths.append(workspace / "text.wav")
    paths[-1].write_text("not audio")
    long_segments = map(inputs.get_samples, ["Low Tide", "Été à Kyōto"])
    paths.append(inputs.write_recording(workspace / "long.wav", *long_segments))
    return _run_json_command(earmark, workspace, "identify", *paths)


def capture_library_changes(earmark, workspace):
    """Build a new library, and change it in each way that `add`, `learn` and `remove` report."""

    def run_command(*arguments):
        output = _run_json_command(earmark, workspace, *arguments, "--library", workspace / "new-library")
        output["objects"].sort(key=lambda outcome: outcome.get("file", ""))  # workers finish in any order
        for outcome in output["objects"]:
            track = outcome.get("track", outcome)
            if track:
                track["id"] = f"{len(track['id'])} random characters"
        return output

    music_directory = workspace / "music"
    inputs.write_music(music_directory)
    (music_directory / "empty.mp3").touch()
    outputs = {"add": run_command("add", music_directory)}

    (music_directory / "empty.mp3").unlink()
    (music_directory / "Postcard.opus").unlink()
    (music_directory / "02 Kyoto.flac").rename(music_directory / "02 Renamed.flac")
    write_tags(music_directory / "01 Low Tide.flac", title="High Tide")
    outputs["add_again"] = run_command("add", music_directory, "--prune")
    outputs["learn"] = run_command("learn", "Doorbell", "--input", inputs.write_doorbell(workspace / "doorbell.wav"))
    outputs["remove"] = run_command("remove", music_directory / "live", workspace / "absent")
    return outputs


def capture_separate(earmark, workspace):
    recording_path = inputs.write_array_recording(workspace / "array.wav")
    return _run_json_command(earmark, workspace, "separate", recording_path, "--out", workspace / "streams")


def capture_replay(earmark, workspace, name):
    """Listen to the recording `name` of `inputs.REPLAY_WRITERS`."""
    recording_path = inputs.REPLAY_WRITERS[name](workspace / "replay.wav")
    return _run_json_command(earmark, workspace, "listen", "--input", recording_path)


def capture_demo(earmark, workspace):
    """Run the demo, whose temporary library has other paths and ids each time."""
    output = _run_json_command(earmark, workspace, "demo")
    return json.loads(json.dumps(output), object_hook=_mask_track)


def capture_doctor(earmark, workspace):
    """Run `doctor` on a silent microphone. It needs a running `PulseAudio`."""
    output = _run_json_command(earmark, workspace, "doctor", "--device=pulse", "--channels=0,1", "--seconds=0.3")
    # The "device" findings describe the sound cards of the machine.
    output["objects"] = [finding for finding in output["objects"] if finding["check"] != "device"]
    return output


async def capture_daemon(workspace, mosquitto):
    """Pipe a recording to a daemon, and read MQTT and HTTP while a track plays, with the switch off and after exit."""
    wav_bytes = write_audio(workspace / "piped.wav", inputs.get_samples("Low Tide", 2)).read_bytes()
    chunk_bytes = 15 * SAMPLE_RATE_HZ * 2  # 15 s of 16-bit samples
    web_address = f"127.0.0.1:{find_free_port()}"
    arguments = ["--input", "-", "--broker", mosquitto.url, "--web", web_address, "--history"]
    outputs = {}

    async with mosquitto.subscribe_to_room() as subscriber, aiohttp.ClientSession(f"http://{web_address}") as session:
        daemon = DaemonProcess(*arguments, stdin=subprocess.PIPE, bufsize=0)
        try:
            await asyncio.to_thread(daemon.process.stdin.write, wav_bytes[:chunk_bytes])
            started = await subscriber.wait_for_message("events")
            if not subscriber.latest_payloads.get("lyric"):
                await subscriber.wait_for_message("lyric", b"First line")
            outputs["mqtt_while_playing"] = await _read_retained_messages(mosquitto)
            outputs["http_while_playing"] = await _read_http_responses(session)
            outputs["metrics"] = await _read_metrics(session)

            async with session.get("/api/feed") as feed:
                outputs["feed_content_type"] = feed.headers["Content-Type"]
                outputs["feed_state"] = await _read_feed_message(feed, "state")
                await asyncio.to_thread(daemon.process.stdin.write, wav_bytes[chunk_bytes : 2 * chunk_bytes])
                outputs["feed_spectrogram"] = await _read_spectrogram_column(feed)

            async with session.put("/api/listening", data="OFF") as response:
                outputs["switch_status"] = response.status
            await asyncio.to_thread(daemon.process.stdin.write, wav_bytes[2 * chunk_bytes :])
            daemon.process.stdin.close()
            stopped = await subscriber.wait_for_message("events")
            outputs["exit_status"] = await asyncio.to_thread(daemon.wait)
        finally:
            daemon.kill()
            print(daemon.stderr)

    assert [json.loads(started), json.loads(stopped)] == daemon.json_objects
    outputs["mqtt_started_event"] = json.loads(started)
    outputs["mqtt_stopped_event_keys"] = list(json.loads(stopped))  # its values depend on the timing of the switch
    outputs["mqtt_after_exit"] = await _read_retained_messages(mosquitto)
    outputs["state_files"] = sorted(path.name for path in (workspace / "state").iterdir())
    return outputs


def _run_json_command(earmark, workspace, *arguments):
    result = earmark(*arguments, "--json")
    lines = result.stdout.replace(str(workspace), RECORDED_ROOT).splitlines()
    return {"exit_status": result.exit_status, "objects": [json.loads(line) for line in lines]}


def _mask_track(json_object):
    """Replace a track object by its title."""
    return json_object["title"] if "path" in json_object else json_object


def _decode_payload(payload):
    """Return parsed JSON, else text, else the digest of the bytes."""
    try:
        text = payload.decode()
    except UnicodeDecodeError:
        return {"sha256": hashlib.sha256(payload).hexdigest()}
    return json.loads(text) if text.startswith(("{", "[")) else text


async def _read_retained_messages(mosquitto):
    """Return the QoS and the payload of every retained message, by topic."""
    messages = {}
    async with aiomqtt.Client("127.0.0.1", mosquitto.port) as client, asyncio.timeout(WAIT_TIMEOUT_S):
        await client.subscribe("#", qos=2)
        await client.publish(MARKER_TOPIC, qos=1)
        async for message in client.messages:
            if message.topic.value == MARKER_TOPIC:
                break
            if message.retain:
                messages[message.topic.value] = {"qos": message.qos, "payload": _decode_payload(message.payload)}
    return dict(sorted(messages.items()))


async def _read_http_responses(session):
    """Return the status and the content type of each request, and the body unless it is a page or an error text."""
    requests = [
        ("GET", "/", None),
        ("GET", "/api/cover", None),
        ("GET", "/api/history", None),
        ("GET", "/api/history?search=doorbell", None),
        ("GET", "/api/absent", None),
        ("PUT", "/api/listening", "neither"),
    ]
    responses = {}
    for method, path, body in requests:
        async with session.request(method, path, data=body) as response:
            summary = {"status": response.status, "content_type": response.headers["Content-Type"]}
            if not response.content_type.startswith("text/"):
                summary["body"] = _decode_payload(await response.read())
        responses[f"{method} {path}"] = summary
    return responses


async def _read_metrics(session):
    """Return the type and the samples of each of Earmark's own metrics, by name."""
    async with session.get("/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    return {
        family.name: {
            "type": family.type,
            "samples": [[sample.name, sample.labels, sample.value] for sample in family.samples],
        }
        for family in sorted(families, key=lambda family: family.name)
        if family.name.startswith("earmark_") and not family.name.endswith("_created")
    }


async def _read_feed_message(feed, key):
    """Return the next line of the feed that has `key`."""
    async with asyncio.timeout(WAIT_TIMEOUT_S):
        while key not in (message := json.loads(await feed.content.readline())):
            continue
    return message


async def _read_spectrogram_column(feed):
    """Return the shape of the first column with matched peaks. Which one that is depends on the pipe's timing."""
    while not (column := (await _read_feed_message(feed, "glimpse"))["glimpse"])["peaks"]:
        continue
    return {
        "keys": list(column),
        "at_type": type(column["at"]).__name__,
        "level_count": len(column["levels_db"]),
        "level_types": sorted({type(level_db).__name__ for level_db in column["levels_db"]}),
        "peak_types": [type(value).__name__ for value in column["peaks"][0]],
    }

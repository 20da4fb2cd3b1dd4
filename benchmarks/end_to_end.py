"""The complete daemon with every output enabled: the timing of lyrics, the cost of an open page, and memory.

    python -m benchmarks.end_to_end [--screenshots DIRECTORY] [--music DIRECTORY...]

A virtual array of four microphones receives music and a talker. The benchmark needs the packages that scripts/test
installs. It must run as root, because the daemon is not dumpable, which hides its memory map from other users.
"""

import argparse
import asyncio
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import aiohttp
import numpy as np
import soundfile
import soxr
from aiohttp import web
from aiohttp.test_utils import TestServer
from PIL import Image
from playwright.async_api import Browser, Page, async_playwright

from benchmarks.resource_usage import build_earmark_command, get_command_pid, get_cpu_time_s, list_process_tree
from earmark.config.microphone_arrays import load_microphone_arrays
from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import write_audio
from tests.support.servers import Mosquitto, PulseAudio, RoomSubscriber, find_free_port

ARRAY_DEVICE_NAME = "XVF3800"
DEVICE_CHANNEL_COUNT = 6  # the microphones are the last four
DEVICE_SAMPLE_RATE_HZ = 48_000
SPEED_OF_SOUND_M_S = 343
MUSIC_AZIMUTH_DEG = 60
SPEECH_AZIMUTH_DEG = 200
SPEECH_GAIN = 0.5  # relative to the music's RMS
SENSOR_NOISE_RMS = 1e-3
SPOKEN_SENTENCE = "Did you put the kettle on, or shall I?"

MUSIC_DIRECTORY_NAME = "music"
DEVICE_SIGNAL_FILE_NAME = "device_signal.wav"
TRACK_DURATION_S = 240
LYRIC_LINES = (
    "The kettle sings, the window steams",
    "A tram goes by the river",
    "We hang the lanterns one by one",
    "And watch the paper shiver",
    "Leave the record turning",
    "Let the evening stay",
    "Every light along the street",
    "Knows its own way home",
)
LYRIC_START_TIMES_S = np.arange(1, TRACK_DURATION_S, 3.7).round(2)  # LYRIC_LINES repeats to fill them

LYRICS_MEASUREMENT_DURATION_S = 48
ONSET_MEASUREMENT_SAMPLES = 2 * DEVICE_SAMPLE_RATE_HZ
ONSET_BLOCK_LENGTH = DEVICE_SAMPLE_RATE_HZ // 100
MEMORY_POLL_INTERVAL_S = 0.5
CPU_ROUND_COUNT = 7
CPU_ROUND_DURATION_S = 10

SMAPS_ENTRY_PATTERN = re.compile(
    r"^\w+-\w+ \S+ (?P<offset>\w+) \S+ \d+ *(?P<path>[^\n]*)"
    r".*?^Rss: +(?P<resident_kib>\d+)"
    r".*?^Anonymous: +(?P<anonymous_kib>\d+)",
    re.MULTILINE | re.DOTALL,
)
# Records [index of the current line, Unix time] for each change of the highlighted line.
LYRICS_OBSERVER_SCRIPT = """() => {
    window.lyricChanges = [];
    new MutationObserver(() => {
        const lines = [...document.querySelectorAll("#lyrics li")];
        lyricChanges.push([lines.findIndex((line) => line.hasAttribute("aria-current")), Date.now() / 1000]);
    }).observe(document.querySelector("#lyrics"), { subtree: true, attributeFilter: ["aria-current"] });
}"""


class LyricDelays(NamedTuple):
    """The time from each lyric line's arrival at the microphone to its display."""

    page_s: np.ndarray
    mqtt_s: np.ndarray


@dataclass(frozen=True)
class Deployment:
    """A running daemon with its sound server, an MQTT subscriber and a browser."""

    directory: Path
    daemon_pid: int
    page_url: str
    sound_server: PulseAudio
    subscriber: RoomSubscriber
    browser: Browser
    indexing_memory_mb: asyncio.Task[float]  # the peak while the music was indexed


@asynccontextmanager
async def start_deployment(extra_music_directories: Sequence[Path] = ()) -> AsyncIterator[Deployment]:
    """Start the daemon with a private sound server, broker and ListenBrainz mock. Yield once the music is indexed."""
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _write_input_files(directory)
        _compile_kernels()
        sound_server = PulseAudio(directory, DEVICE_CHANNEL_COUNT)
        broker = Mosquitto(directory)
        for server in sound_server, broker:
            stack.callback(server.stop)
            server.start()
        listenbrainz = await stack.enter_async_context(_create_listenbrainz_mock())

        page_url = f"http://127.0.0.1:{find_free_port()}"
        environment = {
            **os.environ,
            **sound_server.environment,
            "HOME": str(directory),  # for .asoundrc
            "EARMARK_ROOM": "kitchen",
            "EARMARK_STATE": str(directory / "state"),
            "EARMARK_BROKER": broker.url,
            "EARMARK_WEB": page_url,
            "EARMARK_LISTENBRAINZ_URL": str(listenbrainz.make_url("")),
            "EARMARK_LISTENBRAINZ_TOKEN": "mock",
        }
        music_directories = [directory / MUSIC_DIRECTORY_NAME, *extra_music_directories]
        command = build_earmark_command(directory / "library", "listen", *music_directories)
        daemon = await stack.enter_async_context(_run_process(*command, environment=environment))
        subscriber = await stack.enter_async_context(broker.subscribe_to_room("kitchen"))
        indexing_task = asyncio.create_task(_wait_until_indexed(subscriber))
        memory_task = asyncio.create_task(_measure_peak_memory_mb(daemon.pid, indexing_task))
        await indexing_task

        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield Deployment(directory, daemon.pid, page_url, sound_server, subscriber, browser, memory_task)


async def measure_lyric_delays(deployment: Deployment, page: Page, duration_s: float) -> LyricDelays:
    """Start the playback, and observe it for `duration_s`. The first line, which comes with the track, is excluded."""
    await page.goto(deployment.page_url)
    await page.evaluate(LYRICS_OBSERVER_SCRIPT)
    mqtt_delays_s = []
    async with _start_playback(deployment) as onset_time_s:
        while time.time() < onset_time_s + duration_s:
            line = (await deployment.subscriber.wait_for_message("lyric")).decode()
            if line in LYRIC_LINES:
                occurrence_times_s = LYRIC_START_TIMES_S[LYRIC_LINES.index(line) :: len(LYRIC_LINES)]
                mqtt_delays_s.append(min(time.time() - onset_time_s - occurrence_times_s, key=abs))
    page_delays_s = [
        change_time_s - onset_time_s - LYRIC_START_TIMES_S[line_index]
        for line_index, change_time_s in await page.evaluate("lyricChanges")
        if line_index >= 0
    ]
    return LyricDelays(np.array(page_delays_s[1:]), np.array(mqtt_delays_s[1:]))


async def measure_page_overhead(deployment: Deployment) -> tuple[float, float]:
    """Return the daemon's median CPU load without and with a client of the page's feed. The two cases alternate."""
    pid = get_command_pid(deployment.daemon_pid)

    async def measure_cpu_load() -> float:
        initial_cpu_time_s = get_cpu_time_s(pid)
        await asyncio.sleep(CPU_ROUND_DURATION_S)
        return (get_cpu_time_s(pid) - initial_cpu_time_s) / CPU_ROUND_DURATION_S

    closed_loads = []
    open_loads = []
    async with aiohttp.ClientSession() as session:
        for _ in range(CPU_ROUND_COUNT):
            closed_loads.append(await measure_cpu_load())
            async with session.get(f"{deployment.page_url}/api/feed"):
                open_loads.append(await measure_cpu_load())
    return float(np.median(closed_loads)), float(np.median(open_loads))


def measure_memory_mb(root_pid: int) -> float:
    """Return the PSS that a process tree would have if no other process shared its files, without the library's map."""
    anonymous_kib = 0
    file_backed_kib: Counter[tuple[str, str]] = Counter()  # by path and offset, so that a shared mapping counts once
    for pid in list_process_tree(root_pid):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just exited
            for mapping in SMAPS_ENTRY_PATTERN.finditer(Path(f"/proc/{pid}/smaps").read_text()):
                anonymous_kib += int(mapping["anonymous_kib"])
                if not mapping["path"].endswith("data.mdb"):
                    key = (mapping["path"], mapping["offset"])
                    size_kib = int(mapping["resident_kib"]) - int(mapping["anonymous_kib"])
                    file_backed_kib[key] = max(file_backed_kib[key], size_kib)
    return (anonymous_kib + file_backed_kib.total()) * 1024 / 1e6


def simulate_plane_wave(samples: np.ndarray, azimuth_deg: float) -> np.ndarray:
    """Return a far-field source at the array's microphones, with the shape (samples, 4)."""
    array = next(array for array in load_microphone_arrays() if array.device_name_substring == ARRAY_DEVICE_NAME)
    azimuth = np.radians(azimuth_deg)
    advances_s = np.array(array.geometry)[:, :2] @ [np.cos(azimuth), np.sin(azimuth)] / SPEED_OF_SOUND_M_S
    frequencies_hz = np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE_HZ)
    steering_vectors = np.exp(2j * np.pi * np.outer(frequencies_hz, advances_s))
    return np.fft.irfft(np.fft.rfft(samples)[:, None] * steering_vectors, len(samples), axis=0)


def synthesize_sentence() -> np.ndarray:
    """Return SPOKEN_SENTENCE from eSpeak NG, at SAMPLE_RATE_HZ."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as wav_file:
        subprocess.run(["espeak-ng", "-w", wav_file.name, SPOKEN_SENTENCE], check=True)
        samples, sample_rate_hz = soundfile.read(wav_file.name)
    return soxr.resample(samples, sample_rate_hz, SAMPLE_RATE_HZ)


def _render_cover() -> bytes:
    """Return the PNG cover for the screenshots: four lanterns on a vertical gradient."""
    y, x = np.mgrid[0:1:600j, 0:1:600j]
    pixels = np.array([24, 30, 86]) + y[..., None] ** 2 * [190, 60, 10]
    lanterns = [(0.32, 0.36, 0.17), (0.68, 0.55, 0.12), (0.46, 0.76, 0.075), (0.79, 0.2, 0.055)]
    for center_x, center_y, radius in lanterns:
        distance = np.hypot(x - center_x, (y - center_y) / 1.15)[..., None] / radius
        body_opacity = np.clip(40 * (1 - distance), 0, 1) * (1 - 0.25 * distance**2)
        halo_opacity = 0.2 * np.exp(-(distance**2) / 3)
        pixels += (body_opacity + halo_opacity).clip(0, 1) * ([255, 190, 90] - pixels)
    encoded = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(encoded, "PNG")
    return encoded.getvalue()


def _write_input_files(directory: Path) -> None:
    """Write the track with its lyrics, the signal of the virtual device, and the device's ALSA definition."""
    music = generate_music(2, TRACK_DURATION_S)
    lrc_lines = [
        f"[{start_s // 60:02.0f}:{start_s % 60:05.2f}]{LYRIC_LINES[line_index % len(LYRIC_LINES)]}"
        for line_index, start_s in enumerate(LYRIC_START_TIMES_S)
    ]
    write_audio(
        directory / MUSIC_DIRECTORY_NAME / "lanterns.flac",
        music,
        title="Paper Lanterns",
        artist="Earmark",
        album="Made-up Evenings",
        lyrics="\n".join(lrc_lines),
        cover=_render_cover(),
    )

    speech = np.resize(synthesize_sentence(), len(music))
    speech *= SPEECH_GAIN * music.std() / speech.std()
    mixture = simulate_plane_wave(music, MUSIC_AZIMUTH_DEG) + simulate_plane_wave(speech, SPEECH_AZIMUTH_DEG)
    mixture += SENSOR_NOISE_RMS * np.random.default_rng(0).standard_normal(mixture.shape)
    resampled = soxr.resample(mixture, SAMPLE_RATE_HZ, DEVICE_SAMPLE_RATE_HZ)
    device_signal = np.pad(resampled, ((0, 0), (DEVICE_CHANNEL_COUNT - mixture.shape[1], 0)))
    soundfile.write(directory / DEVICE_SIGNAL_FILE_NAME, device_signal, DEVICE_SAMPLE_RATE_HZ)
    (directory / ".asoundrc").write_text(f"pcm.{ARRAY_DEVICE_NAME} {{ type pulse }}")


def _compile_kernels() -> None:
    """Fill numba's cache in another process, so that the daemon's memory does not include the compiler's."""
    program = "from earmark.daemon.runtime.warm_up import warm_up_kernels; warm_up_kernels()"
    subprocess.run([sys.executable, "-c", program], check=True)


def _create_listenbrainz_mock() -> TestServer:
    async def accept_listens(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    application = web.Application()
    application.router.add_post("/1/submit-listens", accept_listens)
    return TestServer(application)


async def _wait_until_indexed(subscriber: RoomSubscriber) -> None:
    while True:
        health = json.loads(await subscriber.wait_for_message("health"))
        if health["tracks"] and not health["indexing"]:
            return


async def _measure_peak_memory_mb(root_pid: int, observed_task: asyncio.Task[None]) -> float:
    peak_memory_mb = 0.0
    while not observed_task.done():
        peak_memory_mb = max(peak_memory_mb, await asyncio.to_thread(measure_memory_mb, root_pid))
        await asyncio.sleep(MEMORY_POLL_INTERVAL_S)
    return peak_memory_mb


@asynccontextmanager
async def _start_playback(deployment: Deployment) -> AsyncIterator[float]:
    """Play the device signal, which continues until the sound server stops.

    Yields:
        The Unix time at which its first sample reached the virtual microphone, as a second recorder observes it.
    """
    sample_bytes = np.dtype(np.int16).itemsize
    command = ["parec", "--raw", "--format=s16le", "--channels=1", f"--rate={DEVICE_SAMPLE_RATE_HZ}"]
    environment = os.environ | deployment.sound_server.environment
    async with _run_process(*command, "--latency-msec=10", environment=environment, capture_output=True) as recorder:
        assert recorder.stdout is not None
        await recorder.stdout.readexactly(DEVICE_SAMPLE_RATE_HZ * sample_bytes)  # the recorder has settled
        await deployment.sound_server.play_file(deployment.directory / DEVICE_SIGNAL_FILE_NAME)

        onset_estimates_s = []
        elapsed_samples = 0  # since the first nonzero sample
        while elapsed_samples < ONSET_MEASUREMENT_SAMPLES:
            block = np.frombuffer(await recorder.stdout.readexactly(ONSET_BLOCK_LENGTH * sample_bytes), np.int16)
            elapsed_samples += len(block) if elapsed_samples else len(np.trim_zeros(block, "f"))
            if elapsed_samples:
                onset_estimates_s.append(time.time() - elapsed_samples / DEVICE_SAMPLE_RATE_HZ)

        # The recorder keeps running, so that the sound server's latency does not change during the measurement.
        drain_task = asyncio.create_task(_drain_stream(recorder.stdout))
        try:
            yield min(onset_estimates_s)  # scheduling can only delay an estimate
        finally:
            drain_task.cancel()
            await asyncio.wait([drain_task])


@asynccontextmanager
async def _run_process(
    *command: str | Path, environment: Mapping[str, str], capture_output: bool = False
) -> AsyncIterator[asyncio.subprocess.Process]:
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if capture_output else None,
        env=environment,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        process.terminate()
        await process.communicate()


async def _drain_stream(stream: asyncio.StreamReader) -> None:
    while await stream.read(1 << 16):
        pass


async def _save_screenshots(page: Page, output_directory: Path) -> None:
    """Capture the desktop and the phone layout, each after its transitions have ended."""
    await asyncio.sleep(1)
    await page.screenshot(path=output_directory / "page.png")
    await page.set_viewport_size({"width": 390, "height": 844})
    await asyncio.sleep(0.7)
    await page.screenshot(path=output_directory / "phone.png", full_page=True)


async def run_benchmark(extra_music_directories: Sequence[Path], screenshot_directory: Path | None) -> None:
    async with start_deployment(extra_music_directories) as deployment:
        page = await deployment.browser.new_page(viewport={"width": 1600, "height": 900})
        delays = await measure_lyric_delays(deployment, page, LYRICS_MEASUREMENT_DURATION_S)
        for output_name, delays_s in ("the page", delays.page_s), ("MQTT", delays.mqtt_s):
            print(
                f"{len(delays_s)} lyric lines on {output_name}: delay {delays_s.min():+.3f} to {delays_s.max():+.3f} s"
            )
        if screenshot_directory:
            await _save_screenshots(page, screenshot_directory)
        memory_mb = measure_memory_mb(deployment.daemon_pid)
        print(
            f"memory: {memory_mb:.0f} MB; peak while indexing {await deployment.indexing_memory_mb:.0f} MB", flush=True
        )

        await deployment.browser.close()
        closed_load, open_load = await measure_page_overhead(deployment)
        print(f"CPU: {closed_load:.2%} of a core; {open_load:.2%} with the page open")
        print(f"final memory: {measure_memory_mb(deployment.daemon_pid):.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--screenshots", type=Path, metavar="DIRECTORY")
    parser.add_argument("--music", type=Path, nargs="*", default=[], metavar="DIRECTORY", help="more music to index")
    options = parser.parse_args()
    asyncio.run(run_benchmark(options.music, options.screenshots))


if __name__ == "__main__":
    main()

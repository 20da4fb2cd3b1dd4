"""Soak test: simulated days of a four-microphone room through the daemon, faster than real time, with injected faults.

    python -m benchmarks.soak [--days 7]

The daemon runs in this process with a real broker, the page, the history and a watched directory. Only the capture
device and its ring buffer are omitted. Each day begins with an active hour of known music, a talker, unknown music and
faults. The other hours are idle, except for a refrigerator's hum and a few words. The run ends with one more active
hour. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import dataclasses
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from enum import Enum, auto
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import aiohttp
import numpy as np

from benchmarks.end_to_end import MUSIC_AZIMUTH_DEG, SPEECH_AZIMUTH_DEG, simulate_plane_wave, synthesize_sentence
from earmark.config.loader import load_settings
from earmark.config.settings import Settings
from earmark.daemon.application.inputs import create_switch_storage
from earmark.daemon.application.outputs import create_outputs
from earmark.daemon.application.runner import RoomPipeline, run_rooms
from earmark.daemon.control.server import ControlServer
from earmark.daemon.engine_runner import EngineRunner
from earmark.daemon.inputs.protocols import AudioConsumer
from earmark.daemon.maintenance.directory_watcher import DirectoryWatcher
from earmark.daemon.outputs.history.store import HistoryStore
from earmark.daemon.runtime.clock import get_monotonic_time
from earmark.daemon.runtime.signals import handle_termination_signals
from earmark.daemon.runtime.warm_up import warm_up_kernels
from earmark.daemon.state.messages import TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from earmark.engine.events import Event, Moved, Started
from earmark.engine.parameters import SeparationOptions
from earmark.index.ingest.add import add
from earmark.index.ingest.remove import remove
from earmark.index.library import Library
from earmark.index.storage.integrity import find_integrity_errors
from tests.support.audio_files import generate_png, write_audio
from tests.support.servers import Mosquitto, find_free_port

MICROPHONE_COUNT = 4
KNOWN_TRACK_COUNT = 6
TRACK_DURATION_S = 180
SCENE_DURATION_S = 200  # 18 scenes per hour
BLOCK_DURATION_S = 4
BLOCK_LENGTH = BLOCK_DURATION_S * SAMPLE_RATE_HZ
SENSOR_NOISE_RMS = 1e-3
SENSOR_NOISE_DURATION_S = 120
SPEECH_GAIN = 0.3
SPEECH_PAUSE_S = 6
UTTERANCE_DURATION_S = 8
HUM_AMPLITUDE = 2e-3
HUM_FREQUENCY_HZ = 150
HUM_AZIMUTH_DEG = 310

OVERRUN_BLOCK_INDICES = range(10, 25)  # in the scene: one minute
FAULT_BLOCK_INDEX = 20  # in the scene, for the other faults
PAGE_PATHS = ("/api/feed", "/api/history", "/api/cover", "/metrics")
PAGE_VISIT_COUNT = 5

# The targets. Resources are compared with the second day, and the accuracy with the first hour.
MAX_LATENCY_INCREASE_S = 0.5
MAX_POSITION_ERROR_S = 0.1
MAX_MEMORY_GROWTH_MB = 10
MAX_DESCRIPTOR_GROWTH = 2
MAX_LIBRARY_GROWTH_RATIO = 1.1
MAX_IDLE_WRITE_BYTES_PER_DAY = 1e6


class Fault(Enum):
    """The faults of an active hour, one in each of its first scenes, in this order."""

    OVERRUN = auto()
    BROKER_STOP = auto()
    INVALID_SAMPLES = auto()
    BROKER_RESTART = auto()
    LIBRARY_UPDATE = auto()
    PAGE_VISITS = auto()
    DEAD_CHANNEL = auto()
    CLIPPING = auto()


class Scene(NamedTuple):
    samples: np.ndarray  # (samples, MICROPHONE_COUNT), float16; silence follows until SCENE_DURATION_S
    expected_title: str | None = None


@dataclass(frozen=True)
class Checkpoint:
    """The state after an active hour. The first three metrics after `elapsed_hours` cover only that hour."""

    elapsed_hours: int
    detected_count: int
    median_latency_s: float
    max_position_error_s: float
    false_event_count: int
    memory_mb: float
    descriptor_count: int
    thread_count: int
    library_size_kb: int
    idle_write_bytes: int
    cpu_time_s: int


class SceneGenerator:
    """Renders all scenes once, so that the benchmark's own memory stays constant, and writes the known tracks."""

    def __init__(self, music_directory: Path) -> None:
        sentence = np.pad(synthesize_sentence(), (0, SPEECH_PAUSE_S * SAMPLE_RATE_HZ))
        dry_speech = np.resize(sentence, TRACK_DURATION_S * SAMPLE_RATE_HZ)
        speech = SPEECH_GAIN * simulate_plane_wave(dry_speech, SPEECH_AZIMUTH_DEG)
        times_s = np.arange(SCENE_DURATION_S * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
        hum = simulate_plane_wave(HUM_AMPLITUDE * np.sin(2 * np.pi * HUM_FREQUENCY_HZ * times_s), HUM_AZIMUTH_DEG)

        def render_music_scene(seed: int, title: str | None) -> Scene:
            music = generate_music(seed, TRACK_DURATION_S)
            if title:
                path = music_directory / f"{title}.flac"
                write_audio(path, music, cover=generate_png(seed), lyrics="[00:10]La\n[01:00]Di")
            samples = simulate_plane_wave(music, MUSIC_AZIMUTH_DEG)
            if seed % 3 == 1:
                samples += speech
            return Scene(samples.astype(np.float16), title)

        known_scenes = [render_music_scene(seed, str(seed)) for seed in range(KNOWN_TRACK_COUNT)]
        unknown_scene = render_music_scene(KNOWN_TRACK_COUNT, None)
        silent_scene = Scene(np.zeros((0, MICROPHONE_COUNT), np.float16))
        hum_scene = Scene(hum.astype(np.float16))
        utterance_scene = Scene(speech[: UTTERANCE_DURATION_S * SAMPLE_RATE_HZ].astype(np.float16))
        self.active_hour = [*known_scenes * 2, *known_scenes[:4], unknown_scene, silent_scene]
        self.idle_hour = [silent_scene] * 8 + [hum_scene] * 4 + [silent_scene] * 5 + [utterance_scene]

        self._rng = np.random.default_rng(0)
        noise_shape = (SENSOR_NOISE_DURATION_S * SAMPLE_RATE_HZ, MICROPHONE_COUNT)
        self._sensor_noise = SENSOR_NOISE_RMS * self._rng.standard_normal(noise_shape, np.float32)

    def generate_blocks(self, scene: Scene) -> Iterator[Samples]:
        """Yield the blocks of `scene`. Each has sensor noise from a random offset, so that it is not periodic."""
        for start_sample in range(0, SCENE_DURATION_S * SAMPLE_RATE_HZ, BLOCK_LENGTH):
            noise_offset = self._rng.integers(len(self._sensor_noise) - BLOCK_LENGTH)
            block = self._sensor_noise[noise_offset : noise_offset + BLOCK_LENGTH].copy()
            samples = scene.samples[start_sample : start_sample + BLOCK_LENGTH]
            block[: len(samples)] += samples
            yield block


class FaultInjector:
    def __init__(self, broker: Mosquitto, library: Library, settings: Settings) -> None:
        self._broker = broker
        self._library = library
        self._settings = settings

    async def inject_fault(self, fault: Fault, block: Samples) -> None:
        """Act on the environment, or corrupt `block` in place. An overrun is the input's job."""
        match fault:
            case Fault.BROKER_STOP:
                self._broker.stop()
            case Fault.INVALID_SAMPLES:
                block[:800] = np.nan
                block[800:1600, 1] = np.inf
                block[1600:2400, 2] = 1e30
            case Fault.BROKER_RESTART:
                await asyncio.to_thread(self._broker.start)
            case Fault.LIBRARY_UPDATE:
                await asyncio.to_thread(self._add_and_remove_track)
            case Fault.PAGE_VISITS:
                await self._visit_page()
            case Fault.DEAD_CHANNEL:
                block[:, -1] = 0
            case Fault.CLIPPING:
                np.clip(100 * block, -1, 1, out=block)

    def _add_and_remove_track(self) -> None:
        path = write_audio(self._settings.state / "temporary.flac", generate_music(seed=99, duration_s=30))
        (outcome,) = add(self._library, path)
        assert outcome.track is not None
        remove(self._library, outcome.track.id)

    async def _visit_page(self) -> None:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{self._settings.web.port}") as session:
            for path in PAGE_PATHS * PAGE_VISIT_COUNT:
                async with session.get(path) as response:
                    await response.content.read(1)


class EventScorer:
    """Compares the room's events with the current scene. Each known track must start once, and never move."""

    def __init__(self, room: Room) -> None:
        self.play_count = 0
        self.false_event_count = 0
        self.latencies_s: list[float] = []
        self.position_errors_s: list[float] = []
        self._pending_title: str | None = None  # of a play that has not been detected yet
        self._scene_start_s = 0.0
        self._scene_dropped_s = 0.0
        room.bus.subscribe(TimestampedEvent, self._score_event)

    def begin_scene(self, scene: Scene, start_s: float) -> None:
        """Expect `scene` from `start_s`, on the time base of the events' `at`."""
        self._pending_title = scene.expected_title
        self._scene_start_s = start_s
        self._scene_dropped_s = 0.0
        if scene.expected_title:
            self.play_count += 1

    def record_dropout(self, duration_s: float) -> None:
        self._scene_dropped_s += duration_s

    def _score_event(self, message: TimestampedEvent[Event]) -> None:
        event = message.event
        if not isinstance(event, Started | Moved):
            return
        elapsed_s = event.at - self._scene_start_s
        if isinstance(event, Started) and event.track.title == self._pending_title:
            self._pending_title = None
            self.latencies_s.append(elapsed_s)
            self.position_errors_s.append(abs(event.position - elapsed_s - self._scene_dropped_s))
        else:
            self.false_event_count += 1
            print(f"false event {elapsed_s:.1f} s into a scene: {event}", file=sys.stderr)


class SoakInput:
    """The `AudioInput` that plays the schedule, and takes a checkpoint after each active hour."""

    def __init__(
        self, scenes: SceneGenerator, injector: FaultInjector, scorer: EventScorer, library: Library, hour_count: int
    ) -> None:
        self.checkpoints: list[Checkpoint] = []
        self.idle_write_bytes = 0
        self.idle_hour_count = 0
        self.is_finished = False
        self._scenes = scenes
        self._injector = injector
        self._scorer = scorer
        self._library = library
        self._hour_count = hour_count
        self._delivered_s = 0.0
        self._capture_time_s = get_monotonic_time()  # simulated; it also advances during an overrun

    async def run(self, consumer: AudioConsumer) -> None:
        for hour_index in range(self._hour_count + 1):
            if hour_index % 24 == 0 or hour_index == self._hour_count:
                await self._play_active_hour(consumer, hour_index)
            else:
                await self._play_idle_hour(consumer, hour_index)
        self.is_finished = True

    async def _play_active_hour(self, consumer: AudioConsumer, hour_index: int) -> None:
        for scene, fault in zip_longest(self._scenes.active_hour, Fault):
            await self._play_scene(consumer, scene, fault)
        checkpoint = self._take_checkpoint(elapsed_hours=hour_index + 1)
        self.checkpoints.append(checkpoint)
        print(json.dumps(dataclasses.asdict(checkpoint)), file=sys.__stdout__, flush=True)  # sys.stdout is the log

    async def _play_idle_hour(self, consumer: AudioConsumer, hour_index: int) -> None:
        initial_write_bytes = _get_write_bytes()
        for scene in self._scenes.idle_hour:
            await self._play_scene(consumer, scene, fault=None)
        self.idle_write_bytes += _get_write_bytes() - initial_write_bytes
        self.idle_hour_count += 1
        print(f"hour {hour_index + 1}: {self.idle_write_bytes} bytes written while idle", end="\r", file=sys.stderr)

    async def _play_scene(self, consumer: AudioConsumer, scene: Scene, fault: Fault | None) -> None:
        self._scorer.begin_scene(scene, self._delivered_s)
        for block_index, block in enumerate(self._scenes.generate_blocks(scene)):
            self._capture_time_s += BLOCK_DURATION_S
            if fault is Fault.OVERRUN and block_index in OVERRUN_BLOCK_INDICES:
                self._scorer.record_dropout(BLOCK_DURATION_S)
                continue
            if fault and block_index == FAULT_BLOCK_INDEX:
                await self._injector.inject_fault(fault, block)
            self._delivered_s += BLOCK_DURATION_S
            await consumer.process_block(block, SAMPLE_RATE_HZ, self._capture_time_s)

    def _take_checkpoint(self, elapsed_hours: int) -> Checkpoint:
        scorer = self._scorer
        checkpoint = Checkpoint(
            elapsed_hours=elapsed_hours,
            detected_count=len(scorer.latencies_s),
            median_latency_s=round(float(np.median(scorer.latencies_s)), 2),
            max_position_error_s=round(max(scorer.position_errors_s), 3),
            false_event_count=scorer.false_event_count,
            memory_mb=round(_read_process_counter("status", "RssAnon") * 1024 / 1e6, 1),
            descriptor_count=len(os.listdir("/proc/self/fd")),
            thread_count=_read_process_counter("status", "Threads"),
            library_size_kb=self._library.size_bytes // 1000,
            idle_write_bytes=self.idle_write_bytes,
            cpu_time_s=round(time.process_time()),
        )
        scorer.latencies_s.clear()
        scorer.position_errors_s.clear()
        return checkpoint


def find_missed_targets(soak_input: SoakInput, scorer: EventScorer, library: Library, settings: Settings) -> list[str]:
    if not soak_input.is_finished:
        return ["completion"]
    checkpoints = soak_input.checkpoints
    first = checkpoints[0]
    baseline = checkpoints[min(1, len(checkpoints) - 1)]  # caches and buffers fill during the first day
    last = checkpoints[-1]
    idle_day_count = soak_input.idle_hour_count / 24
    targets = {
        "false events": scorer.false_event_count == 0,
        "detections": last.detected_count >= first.detected_count,
        "latency": last.median_latency_s < first.median_latency_s + MAX_LATENCY_INCREASE_S,
        "position error": last.max_position_error_s < MAX_POSITION_ERROR_S,
        "memory": last.memory_mb < baseline.memory_mb + MAX_MEMORY_GROWTH_MB,
        "descriptors": last.descriptor_count <= baseline.descriptor_count + MAX_DESCRIPTOR_GROWTH,
        "library size": last.library_size_kb <= MAX_LIBRARY_GROWTH_RATIO * baseline.library_size_kb,
        "library integrity": not any(find_integrity_errors(library)),
        "idle writes": soak_input.idle_write_bytes <= MAX_IDLE_WRITE_BYTES_PER_DAY * idle_day_count,
        "history": len(list(HistoryStore(settings.history_path).search_plays())) == scorer.play_count,
    }
    return [name for name, is_met in targets.items() if not is_met]


async def run_soak_test(working_directory: Path, hour_count: int) -> list[str]:
    """Return the names of the missed targets."""
    music_directory = working_directory / "music"
    scenes = SceneGenerator(music_directory)
    broker = Mosquitto(working_directory)
    flags = {
        "library": str(working_directory / "library"),
        "state": str(working_directory / "state"),
        "web": f"127.0.0.1:{find_free_port()}",
        "broker": broker.url,
    }
    settings = load_settings(Path(os.devnull), {}, flags)
    warm_up_kernels()
    with ExitStack() as stack:
        stack.callback(broker.stop)
        broker.start()
        log_file = stack.enter_context((working_directory / "log").open("w"))
        stack.enter_context(redirect_stdout(log_file))
        library = stack.enter_context(Library(settings.library))
        add(library, music_directory)

        room = Room("kitchen", create_switch_storage(settings))
        scorer = EventScorer(room)
        soak_input = SoakInput(scenes, FaultInjector(broker, library, settings), scorer, library, hour_count)
        services = [
            *create_outputs(RoomGroup([room]), settings, library, json_output=False, is_live=True).services,
            ControlServer(RoomGroup([room]), settings.control_socket_path),
            DirectoryWatcher(room.health, [music_directory], settings.library),
        ]
        # With a constant clock, no load is shed, so other work on this machine cannot change the results.
        engine_runner = EngineRunner(room, library, SeparationOptions(), get_time=lambda: 0.0)
        with handle_termination_signals() as terminated:
            await run_rooms([RoomPipeline(room, soak_input, engine_runner)], library, services, terminated=terminated)
        return find_missed_targets(soak_input, scorer, library, settings)


def _get_write_bytes() -> int:
    """Return the bytes that this process has written to storage, in whole pages. That includes the daemon's log."""
    return _read_process_counter("io", "write_bytes")


def _read_process_counter(file_name: str, field_name: str) -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self", file_name).read_text().splitlines())
    return int(fields[field_name].split()[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--days", type=float, default=7)
    options = parser.parse_args()
    # /tmp may be a tmpfs, whose writes are not counted.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as working_directory:
        missed_targets = asyncio.run(run_soak_test(Path(working_directory), round(24 * options.days)))
    print(f"Missed targets: {', '.join(missed_targets)}." if missed_targets else "All targets are met.")
    return 1 if missed_targets else 0


if __name__ == "__main__":
    sys.exit(main())

"""Compare many rooms and a few shards, as processes on a loopback Mosquitto, with one local library.

    python -m benchmarks.multi_room CORPUS UNKNOWN LIBRARY [--rooms 20] [--shards 3] [--snr 0]

CORPUS, from `training.data.download`, supplies speech and sound effects. UNKNOWN is music that LIBRARY does not hold.
Each room starts with an empty library, and needs about 200 MB of memory.
"""

import argparse
import asyncio
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import aiomqtt
import msgspec
import numpy as np
import soundfile
from numpy.random import Generator

from benchmarks.accuracy.score import LATE_DETECTION_TOLERANCE_S, EventJson
from benchmarks.distractors import decode_mono, is_distractor
from benchmarks.resource_usage import build_earmark_command, get_command_pid, get_cpu_time_s
from earmark.daemon.shards.protocol import (
    RESPONSE_TOPIC_PREFIX,
    STATUS_TOPIC_PREFIX,
    SearchResponse,
    decode_request,
    decode_response,
)
from earmark.daemon.shards.transport import get_correlation_id
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from earmark.engine.events import Started
from earmark.engine.pipeline import Controls, Pipeline
from earmark.index.ingest.partitioning import assign_part
from earmark.index.ingest.scanner import scan_paths
from earmark.index.library import Library
from tests.support.servers import Mosquitto
from training.data.clip_simulation import draw_passage
from training.data.corpus import Corpus, load_corpus, normalize_power
from training.data.noise_generators import generate_colored_noise, generate_effect, generate_impacts, generate_talker
from training.data.room_simulation import add_reverberation, simulate_loudspeaker

KNOWN_PLAY_COUNT = 5  # in each room, which also has one play of unknown music
PLAY_DURATION_S = 15
PAUSE_DURATIONS_S = (0, 3)
RT60_RANGE_S = (0.25, 0.6)
RECORDING_RMS = 0.05
CAFE_NOISE_GENERATORS = (*[generate_talker] * 5, generate_effect, generate_impacts, generate_colored_noise)
STARTUP_POLL_INTERVAL_S = 0.1


class TrackStart(NamedTuple):
    """The beginning of a play, or a `started` event."""

    path: str
    time_s: float


class TrafficMonitor:
    """Statistics of the shard protocol's messages, as a third client of the broker receives them."""

    def __init__(self) -> None:
        self.message_counts: Counter[str] = Counter()  # by message type
        self.status_topics: set[str] = set()
        self._payload_bytes: Counter[str] = Counter()
        self._request_times_s: dict[bytes, float] = {}  # by correlation id
        self._search_latencies_s: list[float] = []

    async def record_messages(self, client: aiomqtt.Client) -> None:
        async for message in client.messages:
            topic = message.topic.value
            if topic.startswith(STATUS_TOPIC_PREFIX):
                self.status_topics.add(topic)
            elif correlation_id := get_correlation_id(message):
                is_response = topic.startswith(RESPONSE_TOPIC_PREFIX)
                body = decode_response(message.payload).body if is_response else decode_request(message.payload)
                self.message_counts[type(body).__name__] += 1
                self._payload_bytes[type(body).__name__] += len(message.payload)
                request_time_s = self._request_times_s.setdefault(correlation_id, time.monotonic())
                if isinstance(body, SearchResponse):
                    self._search_latencies_s.append(time.monotonic() - request_time_s)

    def print_report(self, audio_duration_s: float) -> None:
        """Print the traffic per second of `audio_duration_s`, which is the sum over all rooms."""
        for message_type, message_count in self.message_counts.items():
            size_bytes = self._payload_bytes[message_type]
            print(
                f"  {message_type}: {message_count} of {size_bytes / message_count:.0f} bytes;",
                f"{size_bytes / audio_duration_s:.0f} bytes per second and room",
            )
        median_ms, tail_ms = 1e3 * np.percentile(self._search_latencies_s, [50, 95])
        print(f"  search latency: {median_ms:.0f} ms (median), {tail_ms:.0f} ms (95th percentile)")


def list_music_paths(library: Library) -> list[str]:
    """Return the paths of the tracks that are not distractors, and long enough to draw a play from."""
    return [
        track.path
        for track in library.tracks().values()
        if track.path and not is_distractor(track) and track.duration > 2 * PLAY_DURATION_S
    ]


def simulate_playback(corpus: Corpus, path: str, rng: Generator, duration_s: int) -> Samples:
    """Return a random passage of the track at `path`, through a small loudspeaker, at unit RMS."""
    passage = draw_passage(replace(corpus, music=[decode_mono(path)]), rng, duration_s * SAMPLE_RATE_HZ)
    return normalize_power(simulate_loudspeaker(passage.samples, rng))


def add_cafe_noise(corpus: Corpus, music: Samples, rng: Generator, snr_db: float) -> Samples:
    """Reverberate `music`, and mix it with café noise. `snr_db` applies to the samples outside its pauses."""
    rt60_s = rng.uniform(*RT60_RANGE_S)
    dry_noise = np.sum([generate_noise(corpus, rng, len(music)) for generate_noise in CAFE_NOISE_GENERATORS], axis=0)
    noise = add_reverberation(dry_noise, rng, rt60_s)
    active_fraction = np.mean(music != 0)
    music_image = add_reverberation(music, rng, rt60_s) * active_fraction**0.5
    return RECORDING_RMS * normalize_power(music_image + noise / 10 ** (snr_db / 20))


def simulate_room(
    corpus: Corpus, known_paths: Sequence[str], unknown_paths: Sequence[str], room_index: int, snr_db: float
) -> tuple[Samples, list[TrackStart]]:
    """Return one room's recording, and its plays of known tracks."""
    rng = np.random.default_rng([6, room_index])
    playlist = [*rng.choice(known_paths, KNOWN_PLAY_COUNT, replace=False), rng.choice(unknown_paths)]
    plays = []
    segments: list[Samples] = []
    for path in rng.permutation(playlist):
        if path in known_paths:
            plays.append(TrackStart(str(path), sum(map(len, segments)) / SAMPLE_RATE_HZ))
        segments.append(simulate_playback(corpus, path, rng, PLAY_DURATION_S))
        segments.append(np.zeros(rng.choice(PAUSE_DURATIONS_S) * SAMPLE_RATE_HZ, np.float32))
    return add_cafe_noise(corpus, np.concatenate(segments), rng, snr_db), plays


def write_missing_recordings(recording_paths: Sequence[Path], library: Library, options: argparse.Namespace) -> None:
    """Write each room's recording, with its plays in a JSON file beside it."""
    corpus = load_corpus(options.corpus)
    known_paths = list_music_paths(library)
    unknown_paths = scan_paths([options.unknown]).files
    for room_index, path in enumerate(recording_paths):
        if not path.exists():
            samples, plays = simulate_room(corpus, known_paths, unknown_paths, room_index, options.snr)
            path.with_suffix(".json").write_bytes(msgspec.json.encode(plays))
            soundfile.write(path, samples, SAMPLE_RATE_HZ, "FLOAT")


def partition_library(library: Library, parent_directory: Path, shard_count: int) -> list[Path]:
    """Create the libraries that `add --part` would, without decoding again. Return their directories, in order."""
    directories = [parent_directory / f"part-{part_number}" for part_number in range(1, shard_count + 1)]
    with library.open_snapshot() as snapshot:
        for part_number, directory in enumerate(directories, start=1):
            with Library(directory) as shard_library, shard_library.begin_write() as transaction:
                for track_key, track in library.tracks().items():
                    if track.path and assign_part(track.path, shard_count) == part_number:
                        shard_track_key = transaction.add_peaks(snapshot.get_peaks(track_key).tobytes())
                        transaction.put_metadata(shard_track_key, replace(track, cover=None, lyrics=None))
                transaction.update_segments()
    return directories


def recognize_locally(library: Library, recording_path: Path) -> list[TrackStart]:
    samples = soundfile.read(recording_path, dtype="float32", always_2d=True)[0]
    with library.open_snapshot() as snapshot, closing(Pipeline(SAMPLE_RATE_HZ, 1)) as pipeline:
        events = pipeline.process_block(samples, Controls(snapshot)).events
    return [TrackStart(str(event.track.path), event.at) for event in events if isinstance(event, Started)]


async def recognize_with_shards(
    working_directory: Path,
    shard_directories: Sequence[Path],
    recording_paths: Sequence[Path],
    *,
    realtime: bool,
    kill_shard: bool,
) -> list[list[TrackStart]]:
    """Run all rooms at once. Print the traffic and the CPU time, and return each room's `started` events."""
    broker = Mosquitto(working_directory)
    traffic = TrafficMonitor()

    def start_earmark(name: str, *arguments: str | Path) -> subprocess.Popen[bytes]:
        command = build_earmark_command(working_directory / name, *arguments, "--broker", broker.url)
        with (working_directory / f"{name}.log").open("w") as log_file:
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        broker.start("allow_anonymous true", "set_tcp_nodelay true")
        stack.callback(broker.stop)
        async with aiomqtt.Client("127.0.0.1", broker.port, protocol=aiomqtt.ProtocolVersion.V5) as client:
            await client.subscribe("earmark-shards/#")
            monitor_task = asyncio.create_task(traffic.record_messages(client))
            shards = [start_earmark(path.name, "serve", "--shard-name", path.name) for path in shard_directories]
            while len(traffic.status_topics) < len(shards):
                if any(shard.poll() is not None for shard in shards):
                    raise RuntimeError("a shard exited before it published its status")
                await asyncio.sleep(STARTUP_POLL_INTERVAL_S)
            if kill_shard:
                shards.pop().kill()
            shard_pids = [get_command_pid(shard.pid) for shard in shards]
            initial_cpu_time_s = sum(map(get_cpu_time_s, shard_pids))

            listen_arguments = ["listen", "--shards", "--json", *(["--realtime"] if realtime else [])]
            rooms = [
                start_earmark(path.stem, *listen_arguments, "--input", path, "--room", path.stem)
                for path in recording_paths
            ]
            outputs = [(await asyncio.to_thread(room.communicate))[0] for room in rooms]
            if any(room.returncode for room in rooms):
                raise RuntimeError(f"a room failed; the exit statuses are {[room.returncode for room in rooms]}")
            monitor_task.cancel()

        traffic.print_report(sum(soundfile.info(path).duration for path in recording_paths))
        shard_cpu_time_s = sum(map(get_cpu_time_s, shard_pids)) - initial_cpu_time_s
        shard_ms = 1e3 * shard_cpu_time_s / traffic.message_counts[SearchResponse.__name__]
        assert broker.process is not None
        broker_ms = 1e3 * get_cpu_time_s(broker.process.pid) / traffic.message_counts.total()
        print(f"  CPU: {shard_ms:.1f} ms per search on a shard, {broker_ms:.2f} ms per message on the broker")
    _print_room_warnings(working_directory)
    return [_parse_started_events(output) for output in outputs]


def print_score(
    label: str, detections_by_room: Sequence[list[TrackStart]], plays_by_room: Sequence[list[TrackStart]]
) -> None:
    """Print the number of detected plays, their median latency and the false alarms."""

    def is_during_play(detection: TrackStart, play: TrackStart, tolerance_s: float = 0.0) -> bool:
        return detection.path == play.path and 0 <= detection.time_s - play.time_s <= PLAY_DURATION_S + tolerance_s

    latencies_s = []
    false_alarm_names = []
    for detections, plays in zip(detections_by_room, plays_by_room, strict=True):
        for play in plays:
            times_s = [detection.time_s for detection in detections if is_during_play(detection, play)]
            latencies_s.append(min(times_s, default=np.inf) - play.time_s)
        for detection in detections:
            if not any(is_during_play(detection, play, LATE_DETECTION_TOLERANCE_S) for play in plays):
                false_alarm_names.append(Path(detection.path).name)
    print(
        f"{label}: {np.isfinite(latencies_s).sum()} of {len(latencies_s)} plays detected,",
        f"median latency {np.median(latencies_s):.2f} s, {len(false_alarm_names)} false alarms",
        *false_alarm_names,
        flush=True,
    )


def run_benchmark(library: Library, options: argparse.Namespace, working_directory: Path) -> None:
    recording_directory = options.recordings or working_directory
    recording_paths = [recording_directory / f"room-{index}-{options.snr}dB.wav" for index in range(options.rooms)]
    write_missing_recordings(recording_paths, library, options)
    plays_by_room = [
        msgspec.json.decode(path.with_suffix(".json").read_bytes(), type=list[TrackStart]) for path in recording_paths
    ]
    local_detections = [recognize_locally(library, path) for path in recording_paths]
    print_score(f"One library of {len(library)} tracks", local_detections, plays_by_room)

    shard_directories = partition_library(library, working_directory, options.shards)
    detections = asyncio.run(
        recognize_with_shards(
            working_directory,
            shard_directories,
            recording_paths,
            realtime=options.realtime,
            kill_shard=options.kill_shard,
        )
    )
    print_score(f"{options.rooms} rooms, {options.shards} shards", detections, plays_by_room)
    if options.kill_shard:
        available_plays = [
            [play for play in plays if assign_part(play.path, options.shards) != options.shards]
            for plays in plays_by_room
        ]
        print_score("Only the remaining shards' tracks", detections, available_plays)


def _parse_started_events(output: bytes) -> list[TrackStart]:
    events = msgspec.json.Decoder(EventJson).decode_lines(output)
    return [
        TrackStart(event.track.path, event.time_s) for event in events if event.event_type == "started" and event.track
    ]


def _print_room_warnings(working_directory: Path) -> None:
    lines = [line for path in working_directory.glob("room-*.log") for line in path.read_text().splitlines()]
    for line, room_count in Counter(line for line in lines if "warning" in line).items():
        print(f"  {room_count} rooms logged {line}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("unknown", type=Path)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rooms", type=int, default=20)
    parser.add_argument("--shards", type=int, default=3)
    parser.add_argument("--snr", type=int, default=0, help="music to noise, in dB")
    parser.add_argument("--realtime", action="store_true", help="do not wait for responses, like a live room")
    parser.add_argument("--kill-shard", action="store_true", help="kill the last shard before the rooms start")
    parser.add_argument("--recordings", type=Path, help="directory in which to keep the recordings for later runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as working_directory, Library(options.library) as library:
        run_benchmark(library, options, Path(working_directory))


if __name__ == "__main__":
    main()

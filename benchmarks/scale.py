"""Measure every interface as the library grows, optionally beside Olaf. docs/benchmarks.md explains the figures."""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import numpy as np
import soundfile
from matplotlib.figure import Figure

from benchmarks.accuracy.corpus import (
    DEFAULT_DATA_DIRECTORY,
    INDEXED_MUSIC_DIRECTORY_NAME,
    SCORING_CORPUS_PATH,
    load_corpus,
)
from benchmarks.distractors import (
    MAX_AUDIO_TRACK_COUNT,
    PLACEHOLDER_DIRECTORY_NAME,
    decode_directory,
    find_placeholder_directories,
    generate_passages,
    grow_library,
)
from benchmarks.olaf import Olaf
from benchmarks.recordings import write_recordings
from benchmarks.resource_usage import (
    EARMARK_COMMAND,
    build_earmark_command,
    measure_command,
    measure_earmark,
    measure_median,
    measure_replay_load,
)
from earmark.daemon.runtime.warm_up import warm_up_kernels
from earmark.dsp.constants import HOP_S, SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from earmark.engine.identification import identify_recording
from earmark.index.library import Library
from earmark.index.media.decoder import open_audio
from tests.support.servers import find_free_port

AVAILABLE_CORES = sorted(os.sched_getaffinity(0))
MUSIC_RECORDING_NAMES = ("tracking", "album")  # Olaf is measured on these too
OLAF_TRACKS_PER_RUN = 100
PAGE_LOAD_COUNT = 9
PAGE_POLL_INTERVAL_S = 0.5

LOAD_UNIT = "% of a core"
PLOTTED_UNITS = ("s", "ms", LOAD_UNIT, "MB")


class Measurement(NamedTuple):
    name: str
    unit: str
    value: float


def measure_indexing(music: Sequence[Samples], olaf: Olaf | None, working_directory: Path) -> None:
    """Print the speed of indexing decoded PCM on one core, through each program's command line."""
    pcm_directory = working_directory / "pcm"
    pcm_directory.mkdir()
    for track_index, samples in enumerate(music):
        soundfile.write(pcm_directory / f"{track_index}.wav", samples, SAMPLE_RATE_HZ, "FLOAT")
    duration_s = sum(map(len, music)) / SAMPLE_RATE_HZ
    duration_hours = duration_s / 3600
    one_core = AVAILABLE_CORES[:1]

    usage = measure_earmark(working_directory / "pcm-library", "add", pcm_directory, cpu_affinity=one_core)
    print(f"indexing {duration_hours:.1f} hours of PCM: {duration_s / usage.wall_time_s:,.0f} times real time")
    if olaf is not None:
        speed = duration_s / olaf.store_tracks(music, cpu_affinity=one_core).wall_time_s
        print(f"Olaf: {speed:,.0f} times real time, {olaf.size_bytes / 1e6 / duration_hours:.2f} MB per hour")


def measure_updates(library_directory: Path, music_directory: Path, working_directory: Path) -> Iterator[Measurement]:
    """Add a second copy of the music to a copy of the library, and remove one track."""
    library_copy = working_directory / "library-copy"
    music_copy = working_directory / "music-copy"
    _copy_library(library_directory, library_copy)
    shutil.copytree(music_directory, music_copy)
    os.sync()

    decoding_time_s = _measure_wall_time_s(partial(_decode_and_discard, music_copy))
    usage = measure_earmark(library_copy, "add", music_copy)
    yield Measurement("add", "s", usage.wall_time_s)
    yield Measurement("add, relative to decoding", "ratio", usage.wall_time_s / decoding_time_s)
    yield Measurement("add", "MB", usage.peak_rss_mb)
    yield Measurement("remove", "s", measure_earmark(library_copy, "remove", next(music_copy.iterdir())).wall_time_s)
    shutil.rmtree(library_copy)
    shutil.rmtree(music_copy)


def measure_queries(library_directory: Path, music_directory: Path, recording_directory: Path) -> Iterator[Measurement]:
    """Measure the commands that leave the library unchanged, and identification with the library already open."""
    with Library(library_directory) as library:
        placeholder_directories = find_placeholder_directories(library)
    commands: dict[str, list[str | Path]] = {
        "add, nothing changed": ["add", music_directory, *placeholder_directories],
        "list": ["list"],
        "identify": ["identify", recording_directory / "clip-0.wav"],
    }
    for name, arguments in commands.items():
        usage = measure_median(partial(measure_earmark, library_directory, *arguments))
        yield Measurement(name, "s", usage.wall_time_s)

    mixture_path = recording_directory / "mixture.wav"
    usage = measure_earmark(library_directory, "separate", mixture_path, "--out", recording_directory / "streams")
    yield Measurement("separate, one minute", "s", usage.wall_time_s)

    clip_paths = recording_directory.glob("clip-*.wav")
    clips = [soundfile.read(path, dtype="float32", always_2d=True)[0] for path in clip_paths]
    with Library(library_directory) as library, library.open_snapshot() as snapshot:
        times_s = [
            _measure_wall_time_s(partial(identify_recording, snapshot, [clip], SAMPLE_RATE_HZ)) for clip in clips
        ]
        yield Measurement("identify, library open", "ms", 1e3 * float(np.median(times_s)))
        yield Measurement("disk", "MB per hour", library.size_bytes / 1e6 / (snapshot.frame_count * HOP_S / 3600))


def measure_listening(library_directory: Path, recording_directory: Path) -> Iterator[Measurement]:
    """Measure the start-up of `listen --input`, and its CPU load without the start-up."""
    measure_replay = partial(measure_earmark, library_directory, "listen", "--input")
    startup = measure_median(partial(measure_replay, recording_directory / "startup.wav"))
    yield Measurement("start-up", "s", startup.wall_time_s)
    for name in "silence", "searching":
        path = recording_directory / f"{name}.wav"
        usage = measure_replay(path)
        load = (usage.cpu_time_s - startup.cpu_time_s) / soundfile.info(path).duration
        yield Measurement(name, LOAD_UNIT, 100 * load)
        yield Measurement(name, "MB", usage.peak_rss_mb)
    for name in MUSIC_RECORDING_NAMES:
        load = measure_median(partial(measure_replay_load, library_directory, recording_directory / f"{name}.wav"))
        yield Measurement(name, LOAD_UNIT, 100 * load)


def measure_page_load(library_directory: Path, recording_directory: Path) -> Iterator[Measurement]:
    """Measure the time to fetch the page and the first line of its event stream."""
    address = f"127.0.0.1:{find_free_port()}"

    def load_page() -> None:
        with urlopen(f"http://{address}/") as page:
            page.read()
        with urlopen(f"http://{address}/api/feed") as feed:
            feed.readline()

    recording_path = recording_directory / "tracking.wav"
    command = build_earmark_command(library_directory, "listen", "--input", recording_path, "--realtime")
    with subprocess.Popen([*command, "--web", address], stdout=subprocess.DEVNULL) as daemon:
        while daemon.poll() is None:
            try:
                times_s = [_measure_wall_time_s(load_page) for _ in range(PAGE_LOAD_COUNT)]
            except OSError:  # the server is not listening yet
                time.sleep(PAGE_POLL_INTERVAL_S)
            else:
                daemon.terminate()
                yield Measurement("page load", "ms", 1e3 * float(np.median(times_s)))
                return


def measure_olaf(olaf: Olaf, recording_directory: Path) -> Iterator[Measurement]:
    for name in MUSIC_RECORDING_NAMES:
        samples = soundfile.read(recording_directory / f"{name}.wav")[0]
        cpu_time_s = measure_median(partial(olaf.query_recording, samples)).cpu_time_s
        yield Measurement(f"{name}, Olaf", LOAD_UNIT, 100 * cpu_time_s / (len(samples) / SAMPLE_RATE_HZ))


def grow_olaf(olaf: Olaf, music: Sequence[Samples], track_count: int) -> None:
    """Store the same music and distractors as in Earmark's library. Tracks from earlier runs are kept."""
    if olaf.track_count == 0:
        olaf.store_tracks(music)
    for first_seed in range(olaf.track_count, track_count, OLAF_TRACKS_PER_RUN):
        seeds = range(first_seed, min(first_seed + OLAF_TRACKS_PER_RUN, track_count))
        olaf.store_tracks([np.concatenate(list(generate_passages(music, seed))) for seed in seeds])


def plot_results(results: dict[tuple[str, str], dict[int, float]], output_path: Path) -> None:
    """Plot one panel for each unit. `results` maps (name, unit) to the value at each track count."""
    figure = Figure((11, 7.5), layout="constrained")
    for axes, panel_unit in zip(figure.subplots(2, 2).flat, PLOTTED_UNITS, strict=True):
        for (name, unit), values in results.items():
            if unit == panel_unit:
                axes.loglog(list(values), list(values.values()), "o-", label=name)
        axes.set(xlabel="tracks", ylabel=panel_unit)
        axes.legend(fontsize="small")
    figure.savefig(output_path, dpi=80)


def run_benchmark(options: argparse.Namespace, working_directory: Path) -> None:
    music_directory = options.data_directory / INDEXED_MUSIC_DIRECTORY_NAME
    recording_directory = working_directory / "recordings"
    recording_directory.mkdir()
    write_recordings(load_corpus(options.corpus, options.data_directory), recording_directory)
    warm_up_kernels()
    music = decode_directory(music_directory)
    measure_indexing(music, Olaf(options.olaf, working_directory / "olaf") if options.olaf else None, working_directory)
    help_usage = measure_median(partial(measure_command, *EARMARK_COMMAND, "--help"))
    print(f"--help: {help_usage.wall_time_s:.2f} s", flush=True)

    results: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    previous_library_directory = None
    for track_count in options.tracks:
        library_directory = options.data_directory / f"library-{track_count}"  # kept for later runs
        if previous_library_directory and not library_directory.exists():
            _copy_library(previous_library_directory, library_directory)
        previous_library_directory = library_directory
        measure_earmark(library_directory, "add", music_directory)
        with Library(library_directory) as library:
            grow_library(library, music, track_count)

        measurements = [
            measure_queries(library_directory, music_directory, recording_directory),
            measure_listening(library_directory, recording_directory),
            measure_page_load(library_directory, recording_directory),
        ]
        if options.olaf and track_count <= options.olaf_tracks:
            olaf = Olaf(options.olaf, options.data_directory / f"olaf-{track_count}")
            grow_olaf(olaf, music, track_count)
            measurements.append(measure_olaf(olaf, recording_directory))
        measurements.append(measure_updates(library_directory, music_directory, working_directory))
        for name, unit, value in chain.from_iterable(measurements):
            results[name, unit][track_count] = value
            print(f"{track_count:>7,} tracks  {name:28}{value:9.3f} {unit}", flush=True)
    plot_results(results, options.plot)


def _copy_library(source_directory: Path, target_directory: Path) -> None:
    shutil.copytree(source_directory, target_directory, ignore=shutil.ignore_patterns(PLACEHOLDER_DIRECTORY_NAME))


def _decode_and_discard(music_directory: Path) -> None:
    """Decode and resample every file on all cores, which is the lower bound for the time of `add`."""

    def decode_file(path: Path) -> None:
        with open_audio(path) as decoder:
            for _ in decoder.iter_mono_blocks():
                pass

    with ThreadPoolExecutor(len(AVAILABLE_CORES)) as pool:
        list(pool.map(decode_file, music_directory.iterdir()))


def _measure_wall_time_s(function: Callable[[], object]) -> float:
    start_time_s = time.perf_counter()
    function()
    return time.perf_counter() - start_time_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=SCORING_CORPUS_PATH, help="TOML definition of the corpus")
    parser.add_argument("--data-directory", type=Path, default=DEFAULT_DATA_DIRECTORY)
    parser.add_argument("--tracks", type=int, nargs="+", default=[100, 1_000, 10_000, 100_000], help="library sizes")
    parser.add_argument("--olaf", type=Path, metavar="olaf_core")
    parser.add_argument("--olaf-tracks", type=int, default=MAX_AUDIO_TRACK_COUNT, help="largest library size for Olaf")
    parser.add_argument("--plot", type=Path, default="growth.png")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as working_directory:
        run_benchmark(options, Path(working_directory))


if __name__ == "__main__":
    main()

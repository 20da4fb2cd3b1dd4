"""Scoring of the test sets. Earmark runs as a black box, through its command line."""

import resource
import shutil
import subprocess
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import fast_bss_eval
import msgspec
import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment

from benchmarks.accuracy import versions
from benchmarks.accuracy.build import (
    EVENING_FILE_NAME,
    GROUND_TRUTH_FILE_NAME,
    LEARNED_DIRECTORY_NAME,
    SCENE_DURATION_S,
    SOUND_ONSETS_S,
    SOUND_RECORDING_FILE_NAME,
    SOURCE_IMAGES_SUFFIX,
    ClipSetTruth,
    EveningTruth,
    MixtureSetTruth,
    SoundSetTruth,
)

POSITION_TOLERANCE_S = 0.1
LATE_DETECTION_TOLERANCE_S = 3  # a detection this soon after the end of a play is late, but not a false alarm
MAX_STREAM_COUNT = 4
CONVERGENCE_TIME_S = 5  # excluded from the start of each mixture
DITHER_AMPLITUDE = 1e-7  # keeps the metrics of a silent stream finite

Metrics = dict[str, float]
Decoded = TypeVar("Decoded")


class TrackJson(msgspec.Struct):
    path: str | None
    title: str
    kind: str

    @property
    def file_name(self) -> str:
        return Path(self.path or "").name


class MatchJson(msgspec.Struct):
    track: TrackJson
    position_s: float = msgspec.field(name="position")
    speed: float
    pitch: float


class IdentificationJson(msgspec.Struct):
    """The scored fields of one line of `earmark identify --json`."""

    file: str
    match: MatchJson | None


class EventJson(msgspec.Struct):
    """The scored fields of one line of `earmark listen --json`."""

    event_type: str = msgspec.field(name="event")
    time_s: float = msgspec.field(name="at")
    track: TrackJson | None = None


class CommandResult(NamedTuple):
    output: str
    cpu_time_s: float  # including start-up


@dataclass
class SystemUnderTest:
    command: list[str]
    music_directory: Path
    working_directory: Path
    existing_library: Path | None
    cancel_known_music: bool

    @cached_property
    def library_directory(self) -> Path:
        """The existing library, or a new one of `music_directory`, which is indexed on first use."""
        if self.existing_library:
            return self.existing_library
        directory = self.working_directory / "library"
        self.run_command("add", self.music_directory, "--library", directory)
        return directory

    def run_command(self, *arguments: str | Path) -> CommandResult:
        """Run a subcommand with default settings."""
        empty_config_path = self.working_directory / "defaults.toml"
        empty_config_path.touch()
        command = [*self.command, *arguments, "--config", empty_config_path]
        start_cpu_time_s = _get_children_cpu_time_s()
        process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
        return CommandResult(process.stdout, _get_children_cpu_time_s() - start_cpu_time_s)

    def run_json_command(self, line_type: type[Decoded], *arguments: str | Path) -> tuple[list[Decoded], float]:
        """Run a subcommand on the library with `--json`. Return its decoded lines and its CPU time in seconds."""
        result = self.run_command(*arguments, "--library", self.library_directory, "--json")
        return msgspec.json.Decoder(line_type).decode_lines(result.output), result.cpu_time_s


def score_clips(system: SystemUnderTest, directory: Path) -> Metrics:
    """Return the identification rates, and the median position and warp errors of the correct matches."""
    ground_truth = read_ground_truth(directory, ClipSetTruth)
    clip_paths = [directory / file_name for file_name in ground_truth]
    identifications, cpu_time_s = system.run_json_command(IdentificationJson, "identify", *clip_paths)
    matches = {Path(identification.file).name: identification.match for identification in identifications}

    incorrect_count = 0
    position_errors_s = []
    warp_errors = []
    for file_name, expected in ground_truth.items():
        match = matches[file_name]
        if match is None:
            continue
        if expected is None or match.track.file_name != expected.track_name:
            incorrect_count += 1
        else:
            position_errors_s.append(abs(match.position_s - expected.position_s))
            warp_errors.append(max(abs(match.speed - expected.tempo), abs(match.pitch - expected.pitch)))

    clip_count = len(ground_truth)
    aligned_count = sum(error_s <= POSITION_TOLERANCE_S for error_s in position_errors_s)
    return {
        "correct%": 100 * len(position_errors_s) / clip_count,
        "incorrect%": 100 * incorrect_count / clip_count,
        "aligned%": 100 * aligned_count / clip_count,
        "position_error_ms": 1e3 * _compute_median(position_errors_s),
        "warp_error%": 100 * _compute_median(warp_errors),
        "cpu_ms": 1e3 * cpu_time_s / clip_count,
    }


def score_evening(system: SystemUnderTest, directory: Path) -> Metrics:
    """Return the detection rate, the median latencies of `started` and `stopped`, and the counts of extra starts."""
    recording_path = directory / EVENING_FILE_NAME
    duration_s = soundfile.info(recording_path).duration
    known_plays = [play for play in read_ground_truth(directory, EveningTruth) if play.track_name]
    events, cpu_time_s = system.run_json_command(EventJson, "listen", "--input", recording_path)

    start_latencies_s = []
    stop_errors_s = []
    true_start_count = 0
    duplicate_start_count = 0
    for play in known_plays:
        track_events = [event for event in events if event.track and event.track.file_name == play.track_name]
        start_times_s = [
            time_s
            for time_s in _get_event_times(track_events, "started")
            if play.start_s <= time_s <= play.end_s + LATE_DETECTION_TOLERANCE_S
        ]
        true_start_count += len(start_times_s)
        timely_start_times_s = [time_s for time_s in start_times_s if time_s <= play.end_s]
        if not timely_start_times_s:
            continue
        duplicate_start_count += len(timely_start_times_s) - 1
        start_latencies_s.append(timely_start_times_s[0] - play.start_s)
        stop_times_s = _get_event_times(track_events, "stopped")
        stop_time_s = min((time_s for time_s in stop_times_s if time_s >= timely_start_times_s[-1]), default=duration_s)
        stop_errors_s.append(abs(stop_time_s - play.end_s))

    missed_count = len(known_plays) - len(start_latencies_s)
    return {
        "detected%": 100 * len(start_latencies_s) / len(known_plays),
        "start_latency_s": _compute_median(start_latencies_s + [np.inf] * missed_count),
        "stop_latency_s": _compute_median(stop_errors_s),
        "false_alarms": len(_get_event_times(events, "started")) - true_start_count,
        "duplicate_starts": duplicate_start_count,
        "cpu%": 100 * cpu_time_s / duration_s,
    }


def score_mixtures(system: SystemUnderTest, directory: Path) -> Metrics:
    """Return the mean SDR and SIR improvements over microphone 0, in dB (BSS Eval)."""
    library_directory = system.working_directory / "empty-library"
    if system.cancel_known_music:
        library_directory = system.library_directory
    music_improvements_db = []
    speech_improvements_db: list[np.ndarray] = []
    cpu_time_s = 0.0
    duration_s = 0.0
    for file_name in read_ground_truth(directory, MixtureSetTruth):
        mixture_path = directory / file_name
        output_directory = system.working_directory / directory.name / file_name
        result = system.run_command("separate", mixture_path, "--out", output_directory, "--library", library_directory)
        cpu_time_s += result.cpu_time_s
        duration_s += soundfile.info(mixture_path).duration
        improvements_db = _score_streams(mixture_path, sorted(output_directory.glob("*.wav")))
        music_improvements_db.append(improvements_db[0])
        speech_improvements_db.extend(improvements_db[1:])

    music_sdr_db, music_sir_db = np.mean(music_improvements_db, axis=0)
    speech_sdr_db, speech_sir_db = np.mean(speech_improvements_db, axis=0)
    return {
        "music_sdr": music_sdr_db,
        "worst_music_sdr": min(sdr_db for sdr_db, _ in music_improvements_db),
        "music_sir": music_sir_db,
        "speech_sdr": speech_sdr_db,
        "speech_sir": speech_sir_db,
        "cpu%": 100 * cpu_time_s / duration_s,
    }


def score_versions(system: SystemUnderTest, directory: Path) -> Metrics:
    """Return how often the last `started` of a play names the right version, and its delay after the divergence."""
    working_directory = system.working_directory / directory.name
    working_directory.mkdir()
    music_directory = directory / versions.MUSIC_DIRECTORY_NAME
    system = replace(
        system, music_directory=music_directory, working_directory=working_directory, existing_library=None
    )
    events, _ = system.run_json_command(EventJson, "listen", "--input", directory / versions.RECORDING_FILE_NAME)
    ground_truth = read_ground_truth(directory, versions.VersionSetTruth)

    delays_s = []
    for play in ground_truth:
        starts = [
            event
            for event in events
            if event.event_type == "started"
            and -versions.DIVERGENCE_S <= event.time_s - play.divergence_s <= versions.EVALUATION_DELAY_S
        ]
        is_correct = starts and starts[-1].track and starts[-1].track.file_name == play.track_name
        delays_s.append(max(0.0, starts[-1].time_s - play.divergence_s) if is_correct else np.inf)
    return {
        "correct%": 100 * float(np.mean(np.isfinite(delays_s))),
        "within_5s%": 100 * float(np.mean(np.less_equal(delays_s, 5))),
        "delay_s": _compute_median(delays_s),
    }


def score_sounds(system: SystemUnderTest, directory: Path) -> Metrics:
    """Return the detection rate and median latency of learned sounds, and the counts of events that must not occur."""
    library_directory = shutil.copytree(system.library_directory, system.working_directory / directory.name)
    system = replace(system, existing_library=library_directory)
    for path in sorted((directory / LEARNED_DIRECTORY_NAME).iterdir()):
        system.run_command("learn", path.stem, "--input", path, "--library", library_directory)
    recording_path = directory / SOUND_RECORDING_FILE_NAME
    events, cpu_time_s = system.run_json_command(EventJson, "listen", "--input", recording_path)

    sound_events = [event for event in events if event.track and event.track.kind == "sound"]
    latencies_s = []
    for sound in read_ground_truth(directory, SoundSetTruth):
        own_events = [event for event in sound_events if event.track and event.track.title == sound.title]
        own_latencies_s = [
            time_s - sound.start_s
            for time_s in _get_event_times(own_events, "started")
            if sound.start_s <= time_s <= sound.end_s + LATE_DETECTION_TOLERANCE_S
        ]
        latencies_s.append(min(own_latencies_s, default=np.inf))
    detected_count = int(np.isfinite(latencies_s).sum())
    # A track ends with its scene, so it is stopped shortly after that, or at the end of the recording.
    track_stop_times_s = _get_event_times([event for event in events if event not in sound_events], "stopped")
    return {
        "detected%": 100 * detected_count / len(latencies_s),
        "start_latency_s": _compute_median(latencies_s),
        "false_alarms": len(_get_event_times(sound_events, "started")) - detected_count,
        "interrupted_tracks": sum(time_s % SCENE_DURATION_S > SOUND_ONSETS_S[0] for time_s in track_stop_times_s),
        "cpu%": 100 * cpu_time_s / soundfile.info(recording_path).duration,
    }


def read_ground_truth(directory: Path, truth_type: type[Decoded]) -> Decoded:
    return msgspec.json.decode((directory / GROUND_TRUTH_FILE_NAME).read_bytes(), type=truth_type)


def _score_streams(mixture_path: Path, stream_paths: list[Path]) -> np.ndarray:
    """Return the SDR and SIR improvements in dB, with the shape (sources, 2).

    Each source is assigned one stream for the whole file. A source without a stream scores 0 dB.
    """
    if not 1 <= len(stream_paths) <= MAX_STREAM_COUNT:
        raise SystemExit(f"{mixture_path}: expected 1 to {MAX_STREAM_COUNT} streams, got {len(stream_paths)}")
    sources = _read_after_convergence(mixture_path.with_suffix(SOURCE_IMAGES_SUFFIX))
    baseline_db = _compute_sdr_and_sir(sources, _read_after_convergence(mixture_path)[0])
    pairwise_improvements_db = np.stack(  # (streams, sources, 2)
        [_compute_sdr_and_sir(sources, _read_after_convergence(path)[0]) - baseline_db for path in stream_paths]
    )
    stream_indices, source_indices = linear_sum_assignment(pairwise_improvements_db[:, :, 0], maximize=True)
    improvements_db = np.zeros_like(baseline_db)
    improvements_db[source_indices] = pairwise_improvements_db[stream_indices, source_indices]
    return improvements_db


def _compute_sdr_and_sir(sources: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Return the SDR and SIR of `estimate` against each source, in dB, with the shape (sources, 2)."""
    dither = DITHER_AMPLITUDE * np.random.default_rng(0).standard_normal(len(estimate))
    estimates = np.tile(estimate + dither, (len(sources), 1))
    sdr_db, sir_db, _, _ = fast_bss_eval.bss_eval_sources(sources, estimates)
    return np.stack([sdr_db, sir_db], axis=1)


def _read_after_convergence(path: Path) -> np.ndarray:
    """Return the samples after CONVERGENCE_TIME_S, with the shape (channels, samples)."""
    samples, sample_rate_hz = soundfile.read(path, always_2d=True)
    return samples[CONVERGENCE_TIME_S * sample_rate_hz :].T


def _get_event_times(events: list[EventJson], event_type: str) -> list[float]:
    return [event.time_s for event in events if event.event_type == event_type]


def _compute_median(values: list[float]) -> float:
    return float(np.median(values)) if values else np.nan


def _get_children_cpu_time_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime

"""Measure the track boundaries that `earmark learn --music` finds on simulated sides of records.

    python -m benchmarks.record_sides MUSIC [--half tuning|scoring] [--seed N]

Each side has four of the files in MUSIC. In order of name, the even files are for tuning and the odd ones for scoring.
A track's true start and end are where its level crosses that of the hiss, and the file is cut there.
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import signal

from benchmarks.accuracy.acoustics import (
    LOUDSPEAKER_POSITION,
    Room,
    db_to_amplitude,
    generate_room,
    normalize_rms,
)
from benchmarks.accuracy.corpus import SAMPLE_RATE_HZ, decode_file
from earmark.dsp.constants import WINDOW_LENGTH
from earmark.dsp.types import Peaks
from earmark.index.ingest.enrollment import enroll_audio
from earmark.index.ingest.side_splitting import Segment, split_side

HALVES = ("tuning", "scoring")
TOLERANCE_S = 1.0
RT60_S = 0.4
MAX_PAUSE_S = 20  # as in `earmark learn --music`
TRACKS_PER_SIDE = 4
MIN_FILE_DURATION_S = 45
MAX_TRACK_DURATION_S = 150  # a longer file loses its middle
SIGNAL_GAIN = 0.05
ENVELOPE_FRAME_SAMPLES = SAMPLE_RATE_HZ // 10
REVOLUTION_SAMPLES = round(1.8 * SAMPLE_RATE_HZ)

RUN_IN_RANGE_S = (3, 12)
GAP_RANGE_S = (1.5, 5)
RUN_OUT_RANGE_S = (10, 40)
QUIET_PASSAGE_RANGE_S = (5, 15)
LEAD_SILENCE_S = 4  # before the stylus lands; the microphone's background is measured in it

# Relative to the RMS of the music.
TRACK_LEVEL_RANGE_DB = (-4, 4)
QUIET_PASSAGE_RANGE_DB = (-30, -15)
HISS_RANGE_DB = (-55, -40)
RUMBLE_RANGE_DB = (-40, -25)
HUM_RANGE_DB = (-65, -45)
CLICK_MEDIAN_RANGE_DB = (-36, -24)  # of the peak amplitude, which is log-normal
POP_RANGE_DB = (-10, 5)  # peak amplitude, once per revolution: in the run-out groove, and where a scratch is
ROOM_NOISE_RANGE_DB = (-45, -35)
CLICK_RATE_RANGE_HZ = (3, 40)
SCRATCH_PROBABILITY = 0.25


@dataclass(frozen=True)
class Side:
    samples: np.ndarray  # (samples,)
    track_times_s: np.ndarray  # (tracks, 2): start and end


def draw_gain(rng: Generator, range_db: tuple[float, float]) -> np.float32:
    return db_to_amplitude(rng.uniform(*range_db))


def draw_sample_count(rng: Generator, range_s: tuple[float, float]) -> int:
    return round(rng.uniform(*range_s) * SAMPLE_RATE_HZ)


def generate_noise(rng: Generator, sample_count: int, cutoff_hz: float, order: int = 1) -> np.ndarray:
    """Return low-pass noise at unit RMS."""
    low_pass = signal.butter(order, cutoff_hz, fs=SAMPLE_RATE_HZ, output="sos")
    return normalize_rms(signal.sosfilt(low_pass, rng.standard_normal(sample_count)).astype(np.float32))


def generate_surface_noise(rng: Generator, sample_count: int, run_out_start: int, hiss_gain: float) -> np.ndarray:
    """Return the sum of hiss, rumble, mains hum, crackle and pops."""
    noise = hiss_gain * generate_noise(rng, sample_count, 500)
    noise += draw_gain(rng, RUMBLE_RANGE_DB) * generate_noise(rng, sample_count, 30, order=2)
    phases = 2 * np.pi * rng.choice([50, 60]) * np.arange(SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
    hum = sum(np.sin(harmonic * phases) / harmonic for harmonic in range(1, 6))
    noise += draw_gain(rng, HUM_RANGE_DB) * np.resize(hum, sample_count)

    impulses = np.zeros(sample_count)
    click_count = round(rng.uniform(*CLICK_RATE_RANGE_HZ) * sample_count / SAMPLE_RATE_HZ)
    click_amplitudes = draw_gain(rng, CLICK_MEDIAN_RANGE_DB) * rng.lognormal(size=click_count)
    impulses[rng.integers(sample_count, size=click_count)] = rng.choice([-1, 1], click_count) * click_amplitudes
    first_pop = 0 if rng.random() < SCRATCH_PROBABILITY else run_out_start + REVOLUTION_SAMPLES
    impulses[first_pop::REVOLUTION_SAMPLES] += draw_gain(rng, POP_RANGE_DB)
    impulses[0] = 4  # the stylus lands
    return np.asarray(noise + signal.lfilter([1], [1, -0.75], impulses), np.float32)


def prepare_track(rng: Generator, music: np.ndarray, hiss_gain: float) -> np.ndarray:
    """Shorten `music`, attenuate one passage, and cut it where it sinks below the hiss."""
    half_count = MAX_TRACK_DURATION_S * SAMPLE_RATE_HZ // 2
    if len(music) > 2 * half_count:
        music = np.concatenate([music[:half_count], music[-half_count:]])
    music = normalize_rms(music) * draw_gain(rng, TRACK_LEVEL_RANGE_DB)
    frames = music[: len(music) // ENVELOPE_FRAME_SAMPLES * ENVELOPE_FRAME_SAMPLES].reshape(-1, ENVELOPE_FRAME_SAMPLES)
    audible_frames = np.flatnonzero(frames.std(axis=1) > hiss_gain)
    music = frames[audible_frames[0] : audible_frames[-1] + 1].ravel()

    passage_count = draw_sample_count(rng, QUIET_PASSAGE_RANGE_S)
    passage_start = rng.integers(len(music) // 4, len(music) // 2)
    attenuation = (1 - draw_gain(rng, QUIET_PASSAGE_RANGE_DB)) * signal.windows.tukey(passage_count, 0.2)
    music[passage_start : passage_start + passage_count] *= 1 - attenuation
    return music


def simulate_side(rng: Generator, pieces: Sequence[np.ndarray]) -> Side:
    hiss_gain = float(draw_gain(rng, HISS_RANGE_DB))
    parts = []
    for index, piece in enumerate(pieces):
        parts.append(np.zeros(draw_sample_count(rng, GAP_RANGE_S if index else RUN_IN_RANGE_S), np.float32))
        parts.append(prepare_track(rng, piece, hiss_gain))
    boundaries = np.cumsum([len(part) for part in parts])
    samples = np.concatenate([*parts, np.zeros(draw_sample_count(rng, RUN_OUT_RANGE_S), np.float32)])
    samples += generate_surface_noise(rng, len(samples), boundaries[-1], hiss_gain)
    return Side(samples, boundaries.reshape(-1, 2) / SAMPLE_RATE_HZ)


def enroll_side(rng: Generator, side: Side, room: Room | None) -> tuple[Peaks, np.ndarray]:
    """Return the fingerprint from a file or, with `room`, from a microphone, and the true times within it."""
    if room is None:
        return enroll_audio([SIGNAL_GAIN * side.samples], np.inf, np.inf, None).peaks, side.track_times_s
    samples = np.concatenate([np.zeros(LEAD_SILENCE_S * SAMPLE_RATE_HZ, np.float32), side.samples])
    samples = normalize_rms(room.render_source(samples, LOUDSPEAKER_POSITION, 1)[:, 0])
    samples += draw_gain(rng, ROOM_NOISE_RANGE_DB) * generate_noise(rng, len(samples), 200)
    blocks = np.array_split(SIGNAL_GAIN * samples, len(samples) // ENVELOPE_FRAME_SAMPLES)
    consumed_count = 0
    start_sample = 0

    def iterate_blocks() -> Iterator[np.ndarray]:
        nonlocal consumed_count
        for block in blocks:
            consumed_count += len(block)
            yield block

    def record_start(stage: str) -> None:
        nonlocal start_sample
        if stage == "recording":  # it began one chunk before the one that was just completed
            start_sample = (consumed_count // WINDOW_LENGTH - 2) * WINDOW_LENGTH

    peaks = enroll_audio(iterate_blocks(), np.inf, MAX_PAUSE_S, record_start).peaks
    return peaks, side.track_times_s + LEAD_SILENCE_S - start_sample / SAMPLE_RATE_HZ


def iterate_enrollments(paths: Sequence[Path], seed: int) -> Iterator[tuple[str, Peaks, np.ndarray]]:
    """Yield the name of the input, the fingerprint and the true times, for each side and both inputs."""
    rng = np.random.default_rng(seed)
    room = generate_room(rng, RT60_S)
    decoded_files = (decode_file(paths[index]) for index in rng.permutation(len(paths)))
    pieces = (piece for piece in decoded_files if len(piece) >= MIN_FILE_DURATION_S * SAMPLE_RATE_HZ)
    while side_pieces := list(islice(pieces, TRACKS_PER_SIDE)):
        side = simulate_side(rng, side_pieces)
        yield "line", *enroll_side(rng, side, None)
        yield "microphone", *enroll_side(rng, side, room)


def count_results(segments: Sequence[Segment], true_times_s: np.ndarray) -> np.ndarray:
    """Return the counts of true tracks, found tracks, correct starts and correct ends."""
    found_times_s = np.array([(segment.start_s, segment.end_s) for segment in segments])
    errors_s = np.abs(true_times_s[:, None] - found_times_s).min(axis=1)
    return np.array([len(true_times_s), len(segments), *(errors_s <= TOLERANCE_S).sum(axis=0)])


def print_scores(enrollments: Iterable[tuple[str, Peaks, np.ndarray]]) -> None:
    totals: dict[tuple[str, str], np.ndarray] = {}
    for input_name, peaks, true_times_s in enrollments:
        for titles, track_count in ("without", None), ("with", len(true_times_s)):
            counts = count_results(split_side(peaks, track_count), true_times_s)
            totals[input_name, titles] = totals.get((input_name, titles), 0) + counts
    for (input_name, titles), (true_count, found_count, start_count, end_count) in totals.items():
        print(
            f"{input_name}, {titles} titles: {found_count} tracks for {true_count}; "
            f"within {TOLERANCE_S:g} s: {start_count} starts, {end_count} ends"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("music_directory", type=Path)
    parser.add_argument("--half", choices=HALVES, default="scoring")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    paths = sorted(arguments.music_directory.iterdir())[HALVES.index(arguments.half) :: 2]
    print_scores(iterate_enrollments(paths, arguments.seed))


if __name__ == "__main__":
    main()

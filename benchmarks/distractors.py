"""Grow a library with distractor tracks that have the statistics of real music.

    python -m benchmarks.distractors MUSIC LIBRARY TRACK_COUNT

Up to MAX_AUDIO_TRACK_COUNT tracks, a distractor is audio: passages of the music, resampled by over 15%, half of them
reversed, and concatenated. Further distractors are spliced from those distractors' stored peaks, shifted in pitch by
up to 3%.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soxr
from rich.progress import track as show_progress

from earmark.dsp.constants import FRAMES_PER_GROUP, HOP_S, PEAKS_PER_GROUP, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.fingerprint.peaks import BAND_SHIFT, get_peak_band
from earmark.dsp.spectral.filterbank import get_shifted_bands
from earmark.dsp.types import Peaks, Samples
from earmark.index.ingest.scanner import scan_paths
from earmark.index.library import Library
from earmark.index.media.decoder import open_audio
from earmark.index.media.sidecar_files import SidecarFinder
from earmark.index.storage.records import FileIdentity
from earmark.index.track import Track

DISTRACTOR_ARTIST = "Distractor"
PLACEHOLDER_DIRECTORY_NAME = "distractors"  # in the library's directory
TRACKS_PER_ALBUM = 12
TRACKS_PER_TRANSACTION = 250

MAX_AUDIO_TRACK_COUNT = 10_000
TRACK_DURATION_S = 240
PASSAGE_DURATION_S = 8
PASSAGES_PER_TRACK = TRACK_DURATION_S // PASSAGE_DURATION_S
GROUPS_PER_PASSAGE = round(PASSAGE_DURATION_S / HOP_S / FRAMES_PER_GROUP)
MIN_SHIFT_SEMITONES = 3  # beyond the warps that the search covers, so that a distractor is no match for its source
MAX_SHIFT_SEMITONES = 8
PITCH_STEPS_PER_UNIT = 2000
MAX_PITCH_STEPS = 60  # 3%


def decode_mono(path: str | Path) -> Samples:
    """Decode a file with Earmark's decoder, to mono at SAMPLE_RATE_HZ."""
    with open_audio(path) as decoder:
        return np.concatenate(list(decoder.iter_mono_blocks()))


def decode_directory(music_directory: Path) -> list[Samples]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(decode_mono, scan_paths([music_directory]).files))


def generate_passages(music: Sequence[Samples], seed: int) -> Iterator[Samples]:
    """Yield the audio of one distractor.

    Half of the passages are shifted by whole semitones, because the peaks of real tracks also cluster on common notes.
    """
    rng = np.random.default_rng(seed)
    for _ in range(PASSAGES_PER_TRACK):
        if rng.random() < 0.5:
            shift_semitones = rng.uniform(MIN_SHIFT_SEMITONES, MAX_SHIFT_SEMITONES)
        else:
            shift_semitones = int(rng.integers(MIN_SHIFT_SEMITONES, MAX_SHIFT_SEMITONES + 1))
        speed = 2 ** (rng.choice([-1, 1]) * shift_semitones / 12)
        source = music[int(rng.integers(len(music)))]
        sample_count = round(PASSAGE_DURATION_S * SAMPLE_RATE_HZ * speed)
        start_sample = rng.integers(max(1, len(source) - sample_count))
        direction = rng.choice([-1, 1])
        passage = source[start_sample : start_sample + sample_count][::direction]
        yield soxr.resample(passage, SAMPLE_RATE_HZ * speed, SAMPLE_RATE_HZ, "QQ")


def splice_peaks(source_peaks: Sequence[Peaks], seed: int) -> Peaks:
    """Return one distractor's peaks, spliced from pitch-shifted passages of `source_peaks`."""
    rng = np.random.default_rng(seed)
    passages = []
    for _ in range(PASSAGES_PER_TRACK):
        peaks = source_peaks[int(rng.integers(len(source_peaks)))]
        start_group = rng.integers(len(peaks) - GROUPS_PER_PASSAGE)
        pitch = 1 + rng.integers(-MAX_PITCH_STEPS, MAX_PITCH_STEPS + 1) / PITCH_STEPS_PER_UNIT
        passages.append(_shift_pitch(peaks[start_group : start_group + GROUPS_PER_PASSAGE], pitch))
    return np.concatenate(passages)


def grow_library(library: Library, music: Sequence[Samples], track_count: int) -> None:
    """Add distractors until `library` has `track_count` tracks. A distractor's seed is its index in the library."""

    def extract_distractor_peaks(seed: int) -> Peaks:
        return extract_peaks(generate_passages(music, seed))

    source_peaks: list[Peaks] = []
    first_seeds = range(len(library), track_count, TRACKS_PER_TRANSACTION)
    for first_seed in show_progress(first_seeds, f"Growing to {track_count:,} tracks"):
        seeds = range(first_seed, min(first_seed + TRACKS_PER_TRANSACTION, track_count))
        if first_seed < MAX_AUDIO_TRACK_COUNT:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                batch_peaks = list(pool.map(extract_distractor_peaks, seeds))
        else:
            source_peaks = source_peaks or _read_distractor_peaks(library)
            batch_peaks = [splice_peaks(source_peaks, seed) for seed in seeds]
        _store_distractors(library, seeds, batch_peaks)
    with library.begin_write() as transaction:
        transaction.update_segments()


def find_placeholder_directories(library: Library) -> set[Path]:
    """Return the roots of the distractors' files. Those of a copied library are in the original's directory."""
    tracks = library.tracks().values()
    return {Path(track.path).parents[1] for track in tracks if track.path and is_distractor(track)}


def is_distractor(track: Track) -> bool:
    return track.artist == DISTRACTOR_ARTIST


def _shift_pitch(peaks: Peaks, pitch: float) -> Peaks:
    shifted = peaks.copy()
    packed_peaks = peaks[:, :PEAKS_PER_GROUP].astype(np.int64)
    bands = get_peak_band(packed_peaks)
    shifted[:, :PEAKS_PER_GROUP] = packed_peaks + ((get_shifted_bands(pitch)[bands] - bands) << BAND_SHIFT)
    return shifted


def _read_distractor_peaks(library: Library) -> list[Peaks]:
    track_keys = [track_key for track_key, track in library.tracks().items() if is_distractor(track)]
    with library.open_snapshot() as snapshot:
        return [snapshot.get_peaks(track_key).copy() for track_key in track_keys]


def _store_distractors(library: Library, seeds: range, batch_peaks: Sequence[Peaks]) -> None:
    """Store each distractor with an empty placeholder file, which a later `earmark add` finds unchanged."""
    root_directory = library.directory / PLACEHOLDER_DIRECTORY_NAME
    paths = [root_directory / str(seed // TRACKS_PER_ALBUM) / f"{seed}.ogg" for seed in seeds]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with library.begin_write() as transaction:
        for seed, path, peaks in zip(seeds, paths, batch_peaks, strict=True):
            track = Track(
                id=f"{seed:016x}",
                path=str(path),
                title=path.stem,
                artist=DISTRACTOR_ARTIST,
                album=path.parent.name,
                duration=TRACK_DURATION_S,
            )
            stat_signature = SidecarFinder().compute_stat_signature(str(path))
            assert stat_signature is not None
            identity = FileIdentity(stat_signature, partial_hash="", audio_hash=path.stem)
            transaction.put_metadata(transaction.add_peaks(peaks.tobytes()), track, identity=identity)
        transaction.update_segments(full_segments_only=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("music", type=Path, help="directory of the music from which the distractors are derived")
    parser.add_argument("library", type=Path)
    parser.add_argument("track_count", type=int, help="final size of the library, including its existing tracks")
    options = parser.parse_args()
    with Library(options.library.resolve()) as library:
        grow_library(library, decode_directory(options.music), options.track_count)


if __name__ == "__main__":
    main()

"""Compare two ways to retrieve a warped track: warp-invariant triplet hashes, and a grid search with pair hashes.

    python -m benchmarks.triplets LIBRARY CLIP_SET...

Both store the same number of hashes of the same peaks, and rank by votes alone. Each CLIP_SET is a directory that
`benchmarks.accuracy` built.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.build import ClipSetTruth
from benchmarks.accuracy.score import read_ground_truth
from earmark.dsp.constants import FRAMES_PER_BLOCK, FRAMES_PER_GROUP, PEAKS_PER_GROUP
from earmark.dsp.fingerprint.pair_hashes import CLASS_RANK_PENALTIES, MIN_HASH_BAND
from earmark.dsp.fingerprint.peaks import get_peak_band, get_peak_class, get_peak_frame
from earmark.dsp.spectral.filterbank import BAND_CENTER_BINS
from earmark.dsp.types import Peaks, QueryPeaks
from earmark.engine.identification import compute_clip_likelihood, compute_clip_spectra
from earmark.engine.parameters import DEFAULT_PARAMETERS
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.hash_search import HashQuery
from earmark.engine.retrieval.warp_grid import SMALL_RESAMPLING_WARPS, WIDE_WARPS
from earmark.index.library import Library
from earmark.index.media.decoder import open_audio

REFERENCE_PEAKS_PER_GROUP = 4
QUERY_DEPTH = 10  # peaks per frame block
MAX_TRIPLET_SPAN_FRAMES = 2 * FRAMES_PER_GROUP
LOG_BAND_CENTERS = np.log(BAND_CENTER_BINS + 1e-9)

# A hash packs two quantized log frequency ratios, and two quantized time differences relative to the triplet's span.
LOG_RATIO_STEP = 0.012
LOG_RATIO_MULTIPLIERS = (1 << 16, 1 << 6)
TIME_RATIO_STEP_COUNT = 2  # on each side of 0
TIME_RATIO_MULTIPLIERS = (8, 1)

# A histogram bin packs a track key, a time offset in frame groups, and a pitch offset.
LOG_PITCH_BIN_WIDTH = 0.01
MAX_LOG_PITCH = 0.11
BIN_BIAS = 99  # makes both offsets positive
TRACK_KEY_SHIFT = 32
TIME_BIN_SHIFT = 8


class TripletHashes(NamedTuple):
    """Arrays of shape (triplets,)."""

    hashes: np.ndarray
    mean_frames: np.ndarray
    mean_log_frequencies: np.ndarray


def compute_triplet_hashes(frames: np.ndarray, bands: np.ndarray) -> TripletHashes:
    """Hash triplets of peaks, given as arrays of shape (triplets, 3), invariantly to tempo and pitch."""
    order = bands.argsort(axis=1)
    frames = np.take_along_axis(frames, order, axis=1)
    log_frequencies = LOG_BAND_CENTERS[np.take_along_axis(bands, order, axis=1)]
    log_ratios = np.rint(np.diff(log_frequencies) / LOG_RATIO_STEP).astype(int)
    span_frames = np.maximum(1, np.ptp(frames, axis=1, keepdims=True))
    time_ratios = np.rint(TIME_RATIO_STEP_COUNT * np.diff(frames) / span_frames).astype(int) + TIME_RATIO_STEP_COUNT
    hashes = log_ratios @ LOG_RATIO_MULTIPLIERS + time_ratios @ TIME_RATIO_MULTIPLIERS
    return TripletHashes(hashes, frames.mean(axis=1), log_frequencies.mean(axis=1))


def hash_reference(peaks: Peaks) -> TripletHashes:
    """Combine each pair of a frame group's best peaks with each of the next group's best peaks."""
    packed_peaks = peaks[:, :PEAKS_PER_GROUP].astype(np.int64)
    ranks = np.arange(PEAKS_PER_GROUP) + CLASS_RANK_PENALTIES[get_peak_class(packed_peaks)]
    ranks += PEAKS_PER_GROUP * (get_peak_band(packed_peaks) < MIN_HASH_BAND)
    best_peaks = np.take_along_axis(packed_peaks, ranks.argsort(axis=1)[:, :REFERENCE_PEAKS_PER_GROUP], axis=1)
    column_triplets = [
        (first, second, REFERENCE_PEAKS_PER_GROUP + third)
        for first, second in combinations(range(REFERENCE_PEAKS_PER_GROUP), 2)
        for third in range(REFERENCE_PEAKS_PER_GROUP)
    ]

    def gather_triplets(values: np.ndarray) -> np.ndarray:
        return np.hstack([values[:-1], values[1:]])[:, column_triplets].reshape(-1, 3)

    frames = gather_triplets(get_peak_frame(best_peaks) + FRAMES_PER_GROUP * np.arange(len(best_peaks))[:, None])
    bands = gather_triplets(get_peak_band(best_peaks))
    is_complete = bands.all(axis=1)  # band 0 marks an empty entry
    return compute_triplet_hashes(frames[is_complete], bands[is_complete])


def hash_query(query_peaks: QueryPeaks) -> TripletHashes:
    """Combine all of the best query peaks that lie within MAX_TRIPLET_SPAN_FRAMES of one another."""
    bands, block_frames = np.divmod(query_peaks[:, :QUERY_DEPTH], FRAMES_PER_BLOCK)
    frames = (block_frames + FRAMES_PER_BLOCK * np.arange(len(query_peaks))[:, None]).ravel()
    order = frames.argsort()
    frames = frames[order]
    bands = bands.ravel()[order]
    is_pair = np.triu(frames - frames[:, None] < MAX_TRIPLET_SPAN_FRAMES, k=1)
    triplets = np.argwhere(is_pair[:, :, None] & is_pair[:, None, :] & is_pair[None, :, :])
    return compute_triplet_hashes(frames[triplets], bands[triplets])


class TripletIndex:
    """The triplet hashes of all tracks, sorted by hash."""

    def __init__(self, index: FingerprintIndex) -> None:
        tracks = [hash_reference(index.get_peaks(track_key)) for track_key in index.track_keys]
        postings = TripletHashes(*(np.concatenate(column) for column in zip(*tracks, strict=True)))
        order = postings.hashes.argsort()
        self._postings = TripletHashes(*(column[order] for column in postings))
        self._track_keys = np.repeat(index.track_keys, [len(track.hashes) for track in tracks])[order]

    def find_best_track(self, query_peaks: QueryPeaks) -> int:
        """Return the track key of the fullest bin in the histogram of time and pitch offsets."""
        query = hash_query(query_peaks)
        starts = self._postings.hashes.searchsorted(query.hashes, "left")
        ends = self._postings.hashes.searchsorted(query.hashes, "right")
        # One vote for each pair of a query hash and a posting with that hash.
        query_indices = np.repeat(np.arange(len(query.hashes)), ends - starts)
        posting_indices = (ends - np.cumsum(ends - starts))[query_indices] + np.arange(len(query_indices))

        log_pitches = query.mean_log_frequencies[query_indices] - self._postings.mean_log_frequencies[posting_indices]
        offsets_frames = self._postings.mean_frames[posting_indices] - query.mean_frames[query_indices]
        time_bins = (offsets_frames // FRAMES_PER_GROUP + BIN_BIAS).astype(int)
        pitch_bins = (log_pitches // LOG_PITCH_BIN_WIDTH + BIN_BIAS).astype(int)
        votes = self._track_keys[posting_indices] << TRACK_KEY_SHIFT | time_bins << TIME_BIN_SHIFT | pitch_bins
        bins, vote_counts = np.unique(votes[np.abs(log_pitches) < MAX_LOG_PITCH], return_counts=True)
        return int(bins[vote_counts.argmax()] >> TRACK_KEY_SHIFT)


def search_warp_grid(index: FingerprintIndex, query_peaks: QueryPeaks) -> int:
    """Return the track key of the candidate with the most pair-hash votes at any warp."""
    candidates = []
    for warp in SMALL_RESAMPLING_WARPS + WIDE_WARPS:
        query = HashQuery(query_peaks, 0, warp, DEFAULT_PARAMETERS.retrieval.deep_depth)
        candidates += query.find_candidates(index.segments, max_count=1).candidates
    return max(candidates, key=lambda candidate: candidate.vote_count).track_key


def read_query_peaks(clip_path: Path) -> QueryPeaks:
    with open_audio(clip_path) as decoder:
        spectra = compute_clip_spectra(list(decoder), decoder.sample_rate_hz)
    return compute_clip_likelihood(spectra).get_query_peaks(0)


def compare_methods(library: Library, clip_set_directories: Sequence[Path]) -> None:
    file_names = {track_key: Path(track.path).name for track_key, track in library.tracks().items() if track.path}
    with library.open_snapshot() as snapshot:
        methods: dict[str, Callable[[QueryPeaks], int]] = {
            "triplets": TripletIndex(snapshot).find_best_track,
            "warp grid": partial(search_warp_grid, snapshot),
        }
        for directory in clip_set_directories:
            clips = [
                (read_query_peaks(directory / file_name), clip_truth.track_name)
                for file_name, clip_truth in read_ground_truth(directory, ClipSetTruth).items()
                if clip_truth is not None
            ]
            for method_name, find_best_track in methods.items():
                start_time_s = time.process_time()
                is_correct = [file_names.get(find_best_track(peaks)) == expected for peaks, expected in clips]
                cpu_time_ms = 1e3 * (time.process_time() - start_time_s) / len(clips)
                result = f"top-1 accuracy {np.mean(is_correct):6.1%}, {cpu_time_ms:.0f} ms per clip"
                print(f"{directory.name:10}{method_name:11}{result}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("clip_sets", type=Path, nargs="+")
    options = parser.parse_args()
    with Library(options.library) as library:
        compare_methods(library, options.clip_sets)


if __name__ == "__main__":
    main()

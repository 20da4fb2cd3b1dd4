"""The cost of one search on a shard, and a comparison of partitioning a library by track and by hash prefix.

    python -m benchmarks.shards CORPUS LIBRARY [--snr 0] [--queries 100]

CORPUS, from `training.data.download`, supplies speech and sound effects. Each query covers 4 s of music in a simulated
café.
"""

import argparse
import math
import tempfile
import time
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from benchmarks.multi_room import add_cafe_noise, list_music_paths, partition_library, simulate_playback
from earmark.daemon.shards.protocol import SearchRequest, SearchResponse, encode_query_peaks
from earmark.daemon.shards.request_handler import RequestHandler
from earmark.dsp.constants import FRAMES_PER_BLOCK, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.hash_table import HASH_BITS, MAX_SEGMENT_FRAMES, HashSegment, Offsets, look_up_offsets
from earmark.dsp.fingerprint.offset_histogram import find_offset_peaks
from earmark.dsp.fingerprint.pair_hashes import MAX_PAIR_GAP_FRAMES, compute_query_hashes
from earmark.dsp.spectral.filterbank import get_shifted_bands
from earmark.engine.identification import compute_clip_likelihood, compute_clip_spectra
from earmark.engine.parameters import DEFAULT_PARAMETERS
from earmark.engine.retrieval.hash_search import MAX_POSTINGS_PER_HASH, MAX_SEGMENT_SHARE
from earmark.engine.verification.remote_candidates import MAX_QUERY_BLOCKS
from earmark.index.library import Library
from training.data.corpus import Corpus, load_corpus

SHARD_COUNT = 3
CLIP_DURATION_S = 5  # the query is its last MAX_QUERY_BLOCKS frame blocks
OFFSETS_PER_SEGMENT = DEFAULT_PARAMETERS.retrieval.live_offsets_per_segment

Result = TypeVar("Result")


class LabeledQuery(NamedTuple):
    request: SearchRequest
    expected_path: str


def generate_queries(corpus: Corpus, library: Library, query_count: int, snr_db: float) -> Iterator[LabeledQuery]:
    rng = np.random.default_rng(6)
    for sequence_number, path in enumerate(rng.choice(list_music_paths(library), query_count)):
        samples = add_cafe_noise(corpus, simulate_playback(corpus, path, rng, CLIP_DURATION_S), rng, snr_db)
        likelihood = compute_clip_likelihood(compute_clip_spectra([samples[:, None]], SAMPLE_RATE_HZ))
        encoded_peaks = encode_query_peaks(likelihood.get_query_peaks(0)[-MAX_QUERY_BLOCKS:])
        yield LabeledQuery(SearchRequest(encoded_peaks, sequence_number=sequence_number), str(path))


def evaluate_track_partitioning(
    label: str, libraries: Sequence[Library], queries: Sequence[LabeledQuery], *, hashes_only: bool
) -> None:
    """Print the CPU time and the response size per query of all shards together, and the recall of their candidates."""
    with ExitStack() as stack:
        handlers = [stack.enter_context(closing(RequestHandler(library))) for library in libraries]
        responses, cpu_time_ms = _time_queries(
            lambda request: [handler.handle_request(request, is_overloaded=hashes_only) for handler in handlers],
            queries,
        )

    tracks_by_shard = [library.tracks() for library in libraries]
    is_retrieved = np.zeros((len(queries), len(libraries)), bool)
    total_size_bytes = 0
    for query_index, shard_index in np.ndindex(is_retrieved.shape):
        response = responses[query_index][shard_index]
        assert isinstance(response, SearchResponse)
        paths = {tracks_by_shard[shard_index][excerpt.track_key].path for excerpt in response.excerpts}
        is_retrieved[query_index, shard_index] = queries[query_index].expected_path in paths
        total_size_bytes += len(msgspec.msgpack.encode(response))

    recall = is_retrieved.any(axis=1).mean()
    result = f"{label}: {cpu_time_ms:.1f} ms, {total_size_bytes / len(queries) / 1e3:.1f} kB, recall {recall:.0%}"
    if len(libraries) > 1:
        result += f", {recall - is_retrieved.mean():.0%} with one shard lost"
    print(result)


def evaluate_prefix_partitioning(library: Library, queries: Sequence[LabeledQuery]) -> None:
    """Print the same figures for shards that each hold one range of the hashes.

    No such shard can build the offset histogram alone, so each must send all its votes to the room.
    """
    tracks = library.tracks()
    with library.open_snapshot() as snapshot:
        segments = snapshot.segments

        def compute_recall(shard_indices: Sequence[int]) -> float:
            retrieved_count = 0
            for request, expected_path in queries:
                votes = look_up_prefix_votes(segments, request, shard_indices)
                track_keys = rank_voted_tracks(segments, votes, len(request.query_peaks) * FRAMES_PER_BLOCK)
                retrieved_count += any(tracks[track_key].path == expected_path for track_key in track_keys)
            return retrieved_count / len(queries)

        def look_up_on_each_shard(request: SearchRequest) -> list[Offsets]:
            return [votes for index in range(SHARD_COUNT) for votes in look_up_prefix_votes(segments, request, [index])]

        votes_by_query, cpu_time_ms = _time_queries(look_up_on_each_shard, queries)
        size_bytes = np.mean([sum(votes.nbytes for votes in query_votes) for query_votes in votes_by_query])
        recall = compute_recall(range(SHARD_COUNT))
        degraded_recall = compute_recall(range(1, SHARD_COUNT))
    print(
        f"{SHARD_COUNT} shards by hash prefix, lookups only: {cpu_time_ms:.1f} ms, {size_bytes / 1e3:.1f} kB of votes,"
    )
    print(f"  recall {recall:.0%} at {OFFSETS_PER_SEGMENT} candidates per segment,", end=" ")
    print(f"{degraded_recall:.0%} with one shard lost")


def look_up_prefix_votes(
    segments: Sequence[HashSegment], request: SearchRequest, shard_indices: Sequence[int]
) -> list[Offsets]:
    """Return each segment's votes for those hashes of the unwarped query that lie in the given shards' ranges."""
    depth = DEFAULT_PARAMETERS.retrieval.deep_depth
    hashes, frames = compute_query_hashes(request.query_peaks, depth, 1.0, get_shifted_bands(1.0))
    is_in_range = np.isin((hashes.astype(np.int64) * SHARD_COUNT) >> HASH_BITS, shard_indices)
    hashes = hashes[is_in_range]
    query_frames = np.rint(frames[is_in_range]).astype(np.int64)
    return [look_up_offsets(segment.table, hashes, query_frames, MAX_POSTINGS_PER_HASH) for segment in segments]


def rank_voted_tracks(segments: Sequence[HashSegment], votes: Sequence[Offsets], query_frame_count: int) -> list[int]:
    """Return the track keys of the highest histogram peaks, as a room would have to compute them from the votes."""
    max_count = OFFSETS_PER_SEGMENT * len(segments)
    count_per_segment = min(max_count, MAX_SEGMENT_SHARE * math.ceil(max_count / len(segments)))
    histogram_peaks = []
    for segment, segment_votes in zip(segments, votes, strict=True):
        for vote_count, offset in zip(*find_offset_peaks(segment_votes, count_per_segment), strict=True):
            # As in `HashQuery`, an offset belongs to the track that lies at the end of the query.
            segment_frame = (int(offset) + query_frame_count) % MAX_SEGMENT_FRAMES - MAX_PAIR_GAP_FRAMES
            track_index = max(0, bisect(segment.start_frames, segment_frame) - 1)
            histogram_peaks.append((int(vote_count), segment.track_keys[track_index]))
    histogram_peaks.sort(key=lambda peak: -peak[0])
    return [track_key for vote_count, track_key in histogram_peaks[:max_count] if vote_count > 0]


def _time_queries(
    handle_request: Callable[[SearchRequest], Result], queries: Sequence[LabeledQuery]
) -> tuple[list[Result], float]:
    """Return the results, and the mean CPU milliseconds of a second pass, for which the library is in memory."""
    results = [handle_request(query.request) for query in queries]
    start_time_s = time.process_time()
    for query in queries:
        handle_request(query.request)
    return results, 1e3 * (time.process_time() - start_time_s) / len(queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("library", type=Path)
    parser.add_argument("--snr", type=int, default=0, help="music to noise, in dB")
    parser.add_argument("--queries", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as working_directory, ExitStack() as stack:
        library = stack.enter_context(Library(options.library))
        queries = list(generate_queries(load_corpus(options.corpus), library, options.queries, options.snr))
        print(f"{len(library)} tracks, {library.size_bytes / 1e6:.0f} MB. Per query, for all shards together:")
        shard_directories = partition_library(library, Path(working_directory), SHARD_COUNT)
        shard_libraries = [stack.enter_context(Library(directory)) for directory in shard_directories]
        for mode, hashes_only in ("full search", False), ("hashes only", True):
            for name, libraries in ("1 shard", [library]), (f"{SHARD_COUNT} shards by track", shard_libraries):
                evaluate_track_partitioning(f"{name}, {mode}", libraries, queries, hashes_only=hashes_only)
        evaluate_prefix_partitioning(library, queries)


if __name__ == "__main__":
    main()

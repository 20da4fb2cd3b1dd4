"""A room and a shard, connected by function calls."""

from itertools import pairwise

import numpy as np
import pytest

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.engine.pipeline import Controls, Pipeline
from earmark.engine.protocols import EmptyIndex
from earmark.engine.shard_search import ShardSearch
from earmark.engine.verification.remote_candidates import RemoteCandidate
from tests.support.audio_files import get_excerpt
from tests.support.recognition import collect_events

BLOCK_LENGTH = SAMPLE_RATE_HZ // 10


class CachedTrackIndex(EmptyIndex):
    """The room's index after it has fetched one track."""

    def __init__(self, shard_index, track_key):
        self.track_keys = [track_key]
        self.get_track = shard_index.get_track
        self.get_peaks = shard_index.get_peaks

    def find_track_version(self, remote_track_key, version):
        return remote_track_key if remote_track_key in self.track_keys else None


def answer_query(shard_index, query):
    search = ShardSearch(shard_index)
    scored = search.find_candidates(query.query_peaks, query.expected_warp, query.sequence_number, hashes_only=False)
    return [
        RemoteCandidate(query, "shard", track_key, "version", 0, shard_index.get_peaks(track_key), alignment)
        for _, track_key, alignment, _ in scored[:4]
    ]


def run_room(library, samples):
    pipeline = Pipeline(SAMPLE_RATE_HZ, 1)
    results = []
    with library.open_snapshot() as shard_index:
        room_index = EmptyIndex()
        candidates = []
        for block in np.split(add_noise(samples, snr_db=5)[:, None], len(samples) // BLOCK_LENGTH):
            controls = Controls(room_index, remote_frame_count=shard_index.frame_count)
            results.append(result := pipeline.process_block(block, controls, candidates))
            candidates = answer_query(shard_index, result.remote_query) if result.remote_query else []
            for request in result.fetch_requests[:1]:
                room_index = CachedTrackIndex(shard_index, request.track_key)
    return results


def test_room_fetches_a_remote_track_and_then_stops_querying(library):
    results = run_room(library, get_excerpt("Second", 5, 8))
    (started,) = collect_events(results)
    assert started.track.title == "Second"
    assert started.position == pytest.approx(started.at + 5, abs=0.05)
    assert not [result for result in results if result.remote_query and result.consumed_s > started.at]


def test_unknown_music_is_queried_twice_a_second_and_starts_no_play(library):
    results = run_room(library, generate_music(99, 8))
    query_times_s = [result.consumed_s for result in results if result.remote_query]
    assert len(query_times_s) > 10
    assert all(later - earlier == pytest.approx(0.512) for earlier, later in pairwise(query_times_s))
    assert collect_events(results) == []

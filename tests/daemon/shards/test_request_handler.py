from contextlib import closing

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from earmark.daemon.shards.protocol import (
    FetchRequest,
    Invalidation,
    Response,
    SearchRequest,
    TrackPayload,
    ValidationRequest,
    decode_response,
    encode_message,
    encode_query_peaks,
)
from earmark.daemon.shards.request_handler import RequestHandler
from earmark.daemon.shards.track_cache import TrackCache
from earmark.dsp.constants import (
    BAND_COUNT,
    FRAMES_PER_BLOCK,
    FRAMES_PER_GROUP,
    HOP_S,
    QUERY_PEAKS_PER_BLOCK,
    SAMPLE_RATE_HZ,
)
from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP
from earmark.engine.identification import compute_clip_likelihood, compute_clip_spectra
from earmark.engine.verification.remote_candidates import MAX_QUERY_BLOCKS
from earmark.index.ingest.remove import remove
from earmark.index.storage.records import compute_track_version, encode_track
from earmark.index.track import Track
from tests.support.audio_files import get_excerpt

QUERY_PEAK_LIMIT = BAND_COUNT * FRAMES_PER_BLOCK


@pytest.fixture
def handler(library):
    with closing(RequestHandler(library)) as handler:
        yield handler


def test_search_returns_aligned_excerpt_of_matching_track(library, handler):
    start_s = 15
    spectra = compute_clip_spectra([get_excerpt("Second", start_s, 4)[:, None]], SAMPLE_RATE_HZ)
    query_peaks = compute_clip_likelihood(spectra).get_query_peaks(0)[:MAX_QUERY_BLOCKS]

    response = handler.handle_request(SearchRequest(encode_query_peaks(query_peaks), max_candidate_count=1))

    (excerpt,) = response.excerpts
    track = library.tracks()[excerpt.track_key]
    assert (track.title, excerpt.version) == ("Second", compute_track_version(track))
    start_frame = excerpt.start_group * FRAMES_PER_GROUP + excerpt.alignment.get_reference_frame(0)
    assert start_frame * HOP_S == pytest.approx(start_s, abs=2 * HOP_S)
    with library.open_snapshot() as snapshot:
        expected_peaks = snapshot.get_peaks(excerpt.track_key)[excerpt.start_group :][:24].copy()
    np.testing.assert_array_equal(excerpt.peaks, expected_peaks)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    block_count=st.integers(1, MAX_QUERY_BLOCKS),
    distinct_peak_count=st.sampled_from([1, 2, 200, QUERY_PEAK_LIMIT]),
    speed=st.floats(0.9, 1.1),
    sequence_number=st.integers(0, (1 << 32) - 1),
)
def test_every_valid_search_gets_valid_response(handler, block_count, distinct_peak_count, speed, sequence_number):
    rng = np.random.default_rng(sequence_number)
    # Negation covers both ends of the range: 0, and the highest bands.
    query_peaks = -rng.integers(distinct_peak_count, size=(block_count, QUERY_PEAKS_PER_BLOCK)) % QUERY_PEAK_LIMIT

    body = handler.handle_request(SearchRequest(encode_query_peaks(query_peaks), speed, 2 - speed, sequence_number))

    assert decode_response(encode_message(Response("east", body))).body == body


def test_fetch_returns_track_with_cover(library, handler):
    track = library.tracks()[1]

    payload = handler.handle_request(FetchRequest(1, compute_track_version(track)))

    assert (payload.track, payload.cover) == (track, library.cover(track))


def test_fetch_of_track_removed_after_snapshot_is_invalidated(library, handler):
    tracks = library.tracks()
    version = compute_track_version(tracks[1])
    remove(library, *(track.id for track in tracks.values()))

    assert handler.handle_request(FetchRequest(1, version)) == Invalidation([version])


def test_validation_reports_removed_track_after_refresh(library, handler):
    tracks = library.tracks()
    request = ValidationRequest({compute_track_version(track): track_key for track_key, track in tracks.items()})
    assert handler.handle_request(request) == Invalidation([])
    remove(library, tracks[2].id)

    status = handler.refresh_status()

    assert (status.track_count, status.revision) == (len(tracks) - 1, library.revision)
    assert handler.handle_request(request) == Invalidation([compute_track_version(tracks[2])])


def test_cached_track_is_not_served(empty_library):
    track = Track("a", "/music/a", "a")
    version = compute_track_version(track)
    payload = TrackPayload(encode_track(track), bytes(PEAK_BYTES_PER_GROUP))
    TrackCache(empty_library).put_track("east", 1, payload, now_s=0)

    with closing(RequestHandler(empty_library)) as handler:
        assert handler.refresh_status().track_count == 0
        assert handler.handle_request(FetchRequest(1, version)) == Invalidation([version])

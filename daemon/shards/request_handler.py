"""A shard's response to each request. It keeps no state about rooms, so any replica can handle any request."""

import numpy as np

from earmark.daemon.shards.protocol import (
    CandidateExcerpt,
    FetchRequest,
    Invalidation,
    Request,
    ResponseBody,
    SearchRequest,
    SearchResponse,
    ShardStatus,
    TrackPayload,
    ValidationRequest,
    encode_query_peaks,
)
from earmark.dsp.constants import FRAMES_PER_BLOCK, FRAMES_PER_GROUP, QUERY_PEAKS_PER_BLOCK
from earmark.engine.retrieval.candidate import Warp
from earmark.engine.shard_search import ShardSearch
from earmark.engine.verification.remote_candidates import MAX_QUERY_BLOCKS
from earmark.engine.verification.scorer import ScoredCandidate
from earmark.index.library import Library
from earmark.index.storage.records import compute_track_version, encode_lyrics, encode_track
from earmark.index.track import Track

# The span of an excerpt around the end of the query, in frame groups of 0.5 s.
EXCERPT_LOOKBACK_GROUPS = 20
EXCERPT_LOOKAHEAD_GROUPS = 4  # covers the audio that the room captures before the response arrives


class RequestHandler:
    """Handles requests on a snapshot of `library`, which only `refresh_status` renews. It is not thread-safe."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._open_snapshot()

    def close(self) -> None:
        self._snapshot.close()

    def warm_up_kernels(self) -> None:
        """Compile or load the search kernels now, so that the first request is not delayed."""
        query_peaks = np.arange(MAX_QUERY_BLOCKS * QUERY_PEAKS_PER_BLOCK, dtype=np.int32)
        self.handle_request(SearchRequest(encode_query_peaks(query_peaks)))

    def refresh_status(self) -> ShardStatus:
        """Reopen the snapshot if the library has changed, and return the status that describes it."""
        if self._library.revision != self._revision:
            self._snapshot.close()
            self._open_snapshot()
        return ShardStatus(
            is_online=True,
            track_count=len(self._snapshot) - len(self._snapshot.cache_entries),
            frame_count=self._snapshot.frame_count,
            revision=self._revision,
        )

    def handle_request(self, request: Request, *, is_overloaded: bool = False) -> ResponseBody:
        """Return the response body. If `is_overloaded`, a search that cannot wait gets only a hash lookup."""
        match request:
            case SearchRequest():
                return self._search_index(request, hashes_only=is_overloaded and not request.can_wait)
            case FetchRequest():
                return self._build_payload(request) or Invalidation([request.version])
            case ValidationRequest():
                return self._validate_versions(request)

    def _open_snapshot(self) -> None:
        self._revision = self._library.revision
        self._snapshot = self._library.open_snapshot()
        self._search = ShardSearch(self._snapshot)

    def _search_index(self, request: SearchRequest, *, hashes_only: bool) -> SearchResponse:
        query_peaks = request.query_peaks
        expected_warp = Warp(request.expected_speed, request.expected_pitch)
        candidates = self._search.find_candidates(
            query_peaks, expected_warp, request.sequence_number, hashes_only=hashes_only
        )
        excerpts: dict[int, CandidateExcerpt] = {}  # the best of each track
        for candidate in candidates:
            if candidate.track_key in excerpts:
                continue
            if excerpt := self._build_excerpt(candidate, len(query_peaks) * FRAMES_PER_BLOCK):
                excerpts[candidate.track_key] = excerpt
            if len(excerpts) == request.max_candidate_count:
                break
        return SearchResponse(list(excerpts.values()))

    def _build_excerpt(self, candidate: ScoredCandidate, query_frame_count: int) -> CandidateExcerpt | None:
        """Return None if the track is not served, or the alignment lies outside it."""
        current_group = int(candidate.alignment.get_reference_frame(query_frame_count) // FRAMES_PER_GROUP)
        start_group = max(0, current_group - EXCERPT_LOOKBACK_GROUPS)
        end_group = max(0, current_group + EXCERPT_LOOKAHEAD_GROUPS)
        peaks = self._snapshot.get_peaks(candidate.track_key)[start_group:end_group]
        track = self._get_served_track(candidate.track_key)
        if len(peaks) == 0 or track is None:
            return None
        alignment = candidate.alignment.shift_offset(-start_group * FRAMES_PER_GROUP)
        return CandidateExcerpt(
            track_key=candidate.track_key,
            version=compute_track_version(track),
            start_group=start_group,
            encoded_peaks=peaks.tobytes(),
            offset_frames=alignment.offset_frames,
            speed=alignment.speed,
            pitch=alignment.pitch,
        )

    def _build_payload(self, request: FetchRequest) -> TrackPayload | None:
        track = self._get_unchanged_track(request.track_key, request.version)
        if track is None:
            return None
        encoded_peaks = self._snapshot.get_peaks(request.track_key).tobytes()
        cover = self._library.cover(track) or b""
        lyrics_record = encode_lyrics(self._library.get_lyrics(track)) or b""
        try:
            return TrackPayload(encode_track(track), encoded_peaks, cover, lyrics_record)
        except ValueError:  # the cover or the lyrics were removed after the snapshot was opened
            return None

    def _validate_versions(self, request: ValidationRequest) -> Invalidation:
        invalid_versions = [
            version
            for version, track_key in request.track_keys.items()
            if self._get_unchanged_track(track_key, version) is None
        ]
        return Invalidation(invalid_versions)

    def _get_unchanged_track(self, track_key: int, version: str) -> Track | None:
        """Return the served track `track_key` if it still has `version`."""
        track = self._get_served_track(track_key)
        return track if track and compute_track_version(track) == version else None

    def _get_served_track(self, track_key: int) -> Track | None:
        """Return a track unless it is cached: two hosts that served each other's copies could never delete one."""
        return None if track_key in self._snapshot.cache_entries else self._snapshot.get_track(track_key)

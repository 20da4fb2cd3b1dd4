"""Tracks of a library that hold the same recording or share part of one, found from the stored fingerprints alone.

Passages of each track are looked up in the hash index. A pair that this suggests is then compared over its whole
length, at each time offset that was found.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from earmark.dsp.constants import FRAMES_PER_GROUP, HOP_S
from earmark.dsp.fingerprint.peaks import is_featureless
from earmark.dsp.types import Peaks
from earmark.engine.parameters import DEFAULT_PARAMETERS, EngineParameters
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.verification.versions import Alternative, ReferenceComparison, search_versions
from earmark.index.track import Track

GROUP_DURATION_S = FRAMES_PER_GROUP * HOP_S

Relation = Literal["identical", "overlap"]


class DuplicateGroup(NamedTuple):
    relation: Relation
    tracks: list[Track]  # in the order in which they were added
    shared_duration_s: float | None = None  # only for an overlap


class DuplicateFinder:
    """Collects the relations of the music tracks of `index`. Call `compare_track` for each key, then `list_groups`."""

    def __init__(self, index: FingerprintIndex, parameters: EngineParameters = DEFAULT_PARAMETERS) -> None:
        self._index = index
        self._parameters = parameters.duplicate
        self._version_parameters = replace(
            parameters.version,
            query_groups=self._parameters.passage_groups,
            query_depth=self._parameters.query_depth,
            smoothing_groups=self._parameters.smoothing_groups,
            min_exclusive_ratio=self._parameters.max_exclusive_ratio,
        )
        self._recordings = DisjointSet(index.track_keys)  # each subset holds the copies of one recording
        self._shared_group_counts: dict[tuple[int, int], int] = {}  # by the keys of two overlapping tracks

    def compare_track(self, track_key: int) -> None:
        """Find the tracks that contain a passage of this one, and record how they relate to it."""
        if self._get_track(track_key).kind != "music":
            return
        params = self._parameters
        offset_counts_by_key: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for version in self._search_passages(track_key):
            offset_counts_by_key[version.track_key][version.offset_frames] += 1
        for other_key, offset_counts in offset_counts_by_key.items():
            if offset_counts.total() >= params.min_hit_count and not self._recordings.connected(track_key, other_key):
                offsets_frames = [offset for offset, _ in offset_counts.most_common(params.max_offset_count)]
                self._compare_pair(track_key, other_key, offsets_frames)

    def list_groups(self) -> list[DuplicateGroup]:
        """Return each set of identical tracks, and then each pair of overlapping recordings.

        In such a pair, the track that was added first stands for all copies of its recording.
        """
        copies = sorted(sorted(keys) for keys in self._recordings.subsets() if len(keys) > 1)
        first_keys = {track_key: keys[0] for keys in copies for track_key in keys}
        overlaps: dict[tuple[int, int], int] = {}
        for pair, group_count in self._shared_group_counts.items():
            first_key, second_key = sorted(first_keys.get(track_key, track_key) for track_key in pair)
            if first_key != second_key:
                overlaps[first_key, second_key] = max(group_count, overlaps.get((first_key, second_key), 0))
        groups = [DuplicateGroup("identical", list(map(self._get_track, keys))) for keys in copies]
        for pair, group_count in sorted(overlaps.items()):
            groups.append(DuplicateGroup("overlap", list(map(self._get_track, pair)), group_count * GROUP_DURATION_S))
        return groups

    def _search_passages(self, track_key: int) -> Iterator[Alternative]:
        """Yield the other tracks that contain each of several evenly spaced passages."""
        params = self._parameters
        group_count = len(self._index.get_peaks(track_key))
        passage_count = max(params.min_passage_count, round(group_count / params.passage_interval_groups))
        last_start_group = max(0, group_count - params.passage_groups)
        for passage_index in range(passage_count):
            start_group = round(last_start_group * (passage_index + 0.5) / passage_count)
            yield from search_versions(self._index, track_key, start_group, self._version_parameters)

    def _compare_pair(self, track_key: int, other_key: int, offsets_frames: list[int]) -> None:
        """Compare whole tracks. An edit has one offset for each of its parts, and a copy one for all of it."""
        peaks = self._index.get_peaks(track_key)
        other_peaks = self._index.get_peaks(other_key)
        version_parameters = replace(self._version_parameters, horizon_groups=len(peaks) + len(other_peaks))
        shared_groups = np.empty(0, np.intp)
        for offset_frames in offsets_frames:
            start_group = min(0, -offset_frames // FRAMES_PER_GROUP)  # where the earlier of the two begins
            comparison = ReferenceComparison(peaks, other_peaks, offset_frames, start_group, version_parameters)
            if self._is_copy(comparison) and self._has_same_extent(peaks, other_peaks, offset_frames):
                self._recordings.merge(track_key, other_key)
                return
            shared_groups = np.union1d(shared_groups, comparison.list_shared_groups())
        shorter_group_count = min(len(peaks), len(other_peaks))
        if len(shared_groups) >= min(self._parameters.min_overlap_groups, shorter_group_count / 2):
            # A passage that one track repeats must not count for more than the length of the other.
            self._shared_group_counts[track_key, other_key] = min(len(shared_groups), shorter_group_count)

    def _is_copy(self, comparison: ReferenceComparison) -> bool:
        """Apply a stricter test than recognition does, since the owner may delete a copy."""
        return not comparison.has_difference and comparison.measure_local_excess() <= self._parameters.max_local_excess

    def _has_same_extent(self, peaks: Peaks, other_peaks: Peaks, offset_frames: int) -> bool:
        """Return whether each track has only silence or hiss beyond the other's ends, however quiet its intro is."""
        margin_frames = self._parameters.max_overhang_frames
        for own, other, start_frame in (peaks, other_peaks, -offset_frames), (other_peaks, peaks, offset_frames):
            overhangs = (
                (0, start_frame - margin_frames),
                (start_frame + len(other) * FRAMES_PER_GROUP + margin_frames, len(own) * FRAMES_PER_GROUP),
            )
            if any(start < end and not is_featureless(own, start, end) for start, end in overhangs):
                return False
        return True

    def _get_track(self, track_key: int) -> Track:
        track = self._index.get_track(track_key)
        assert track  # the key is from the same index
        return track

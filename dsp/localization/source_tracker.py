"""Online clustering of TDOA estimates, and the assignment of the clusters to the separator's source indices.

Each estimate is a weighted vote for the nearest cluster. Music, speech and other sounds always have one source index
each; `EXTRA_SOURCE_INDEX` goes to a second talker or loudspeaker.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from earmark.dsp.constants import HOP_S
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.localization.gcc_phat import TdoaEstimate
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, SOURCE_KINDS, SourceKind
from earmark.dsp.types import FloatArray

EXTRA_SOURCE_INDEX = MAX_SOURCE_COUNT - 1

UPDATE_INTERVAL_FRAMES = 2
UPDATE_INTERVAL_S = UPDATE_INTERVAL_FRAMES * HOP_S
VOTE_FORGETTING_FACTOR = 1 - UPDATE_INTERVAL_S / 5  # time constant of 5 s
KIND_FORGETTING_FACTOR = 1 - UPDATE_INTERVAL_S / 20  # time constant of 20 s

# The weight of a vote rises linearly between these two values of `TdoaEstimate.coherence`.
MIN_COHERENCE = 0.15
FULL_WEIGHT_COHERENCE = 0.3
NEGLIGIBLE_VOTES = 0.03  # a weaker estimate is ignored, and a weaker unassigned cluster is deleted

# Clustering.
MAX_CLUSTER_COUNT = 10
ASSOCIATION_DISTANCE_SAMPLES = 0.4  # an estimate farther than this from every cluster starts a new one
MIN_SOURCE_DISTANCE_SAMPLES = 0.55  # closer clusters are one source
REFLECTION_COSINE = 0.95  # between the centered TDOAs of a source and of its floor or ceiling reflection
CENTROID_MEMORY_VOTES = 4  # votes over which a cluster's TDOAs are averaged
CONFIRMED_VOTES = 0.5  # one or two stray estimates also start a cluster, but stay below this

# A vote marks its cluster as active if it exceeds ACTIVE_WEIGHT, which is scaled down below FULL_ACTIVITY_VOTES.
ACTIVE_WEIGHT = 0.3
FULL_ACTIVITY_VOTES = 10

# Music votes per speech vote above which a cluster is music, by its current kind. The difference is hysteresis.
MUSIC_VOTE_RATIOS: dict[SourceKind, float] = {"speech": 0.8, "music": 0.5}

# Replacing an assigned cluster.
ESTABLISHED_VOTES = 1.0  # a challenger needs this many votes, or EARLY_REPLACEMENT_RATIO times the incumbent's
EARLY_REPLACEMENT_RATIO = 2
CONCURRENT_REPLACEMENT_RATIO = 1.5  # required in addition while the incumbent is still active

# Adding a second source of a kind. Reflections in a reverberant room also collect votes, but fewer.
SECOND_SOURCE_VOTES: dict[SourceKind, float] = {"speech": 0.5, "music": 3.0}  # required of both clusters
SECOND_SOURCE_VOTE_RATIO = 0.15  # of the first source's votes

# Releasing the extra source.
PROBATION_S = 3.0  # a source that was active for less is spurious, and is released below SPURIOUS_VOTES
SPURIOUS_VOTES = 0.2
INACTIVITY_TIMEOUT_S = 20.0


@dataclass(eq=False)
class TrackedSource:
    """A cluster of TDOA estimates.

    Attributes:
        kind: The class by all recent votes, since drums and singers are often misclassified in single frames.
        tdoas: The centroid, in samples relative to channel 0, shape `(channels,)`.
        start_time_s: Time of the first vote.
        last_active_time_s: Time of the last substantial vote.
        votes: Sum of the votes' weights, with `VOTE_FORGETTING_FACTOR`.
        music_votes: Sum of the music votes' weights, with `KIND_FORGETTING_FACTOR`.
        speech_votes: The same for speech.
        is_confirmed: Whether `votes` has ever exceeded `CONFIRMED_VOTES`.
    """

    kind: SourceKind
    tdoas: FloatArray
    start_time_s: float
    last_active_time_s: float = 0.0
    votes: float = 0.0
    music_votes: float = 0.0
    speech_votes: float = 0.0
    is_confirmed: bool = False

    def add_vote(self, kind: SourceKind, tdoas: FloatArray, weight: float, time_s: float) -> None:
        """Update the cluster with one estimate of music or speech."""
        self.votes += weight
        if self.votes > CONFIRMED_VOTES:
            self.is_confirmed = True
        if kind == "music":
            self.music_votes += weight
        else:
            self.speech_votes += weight
        self.kind = "music" if self.music_votes > MUSIC_VOTE_RATIOS[self.kind] * self.speech_votes else "speech"
        step_size = np.float32(weight / min(self.votes, CENTROID_MEMORY_VOTES))
        self.tdoas = self.tdoas + step_size * (tdoas - self.tdoas)
        if weight > ACTIVE_WEIGHT * min(1.0, self.votes / FULL_ACTIVITY_VOTES):
            self.last_active_time_s = time_s

    def decay_votes(self) -> None:
        """Apply the forgetting factors of one update."""
        self.votes *= VOTE_FORGETTING_FACTOR
        self.music_votes *= KIND_FORGETTING_FACTOR
        self.speech_votes *= KIND_FORGETTING_FACTOR


class SourceTracker:
    """Clusters TDOA estimates, and assigns at most one cluster to each source index."""

    def __init__(self) -> None:
        self._kinds: list[SourceKind] = list(SOURCE_KINDS)
        self._assignments: list[TrackedSource | None] = [None] * len(SOURCE_KINDS)
        self._clusters: list[TrackedSource] = []
        self._time_s = 0.0

    @property
    def kinds(self) -> tuple[SourceKind, ...]:
        """The kind of each source index in use."""
        return tuple(self._kinds)

    @property
    def assignments(self) -> tuple[TrackedSource | None, ...]:
        """The cluster of each source index in use, or None where there is none."""
        return tuple(self._assignments)

    def update_sources(self, estimates: Mapping[SourceKind, TdoaEstimate]) -> list[int]:
        """Advance by `UPDATE_INTERVAL_FRAMES`, with at most one estimate for music and one for speech.

        Returns:
            The source indices whose previous location no longer applies. When a second source of a kind is added,
            these are the index of the first source and `EXTRA_SOURCE_INDEX`, in that order.
        """
        self._time_s += UPDATE_INTERVAL_S
        for cluster in self._clusters:
            cluster.decay_votes()
        self._clusters = [
            cluster for cluster in self._clusters if cluster in self._assignments or cluster.votes > NEGLIGIBLE_VOTES
        ]
        voted_clusters = [self._associate_estimate(kind, estimate) for kind, estimate in estimates.items()]

        changed_indices = self._release_invalid_source()
        for voted_cluster in voted_clusters:
            if voted_cluster is not None and not changed_indices:
                changed_indices = self._assign_cluster(voted_cluster)
        return changed_indices

    def _associate_estimate(self, kind: SourceKind, estimate: TdoaEstimate) -> TrackedSource | None:
        """Add `estimate` to the nearest cluster or a new one, and return that. Return None if it is negligible."""
        coherence_weight = min(1.0, (estimate.coherence - MIN_COHERENCE) / (FULL_WEIGHT_COHERENCE - MIN_COHERENCE))
        weight = coherence_weight * estimate.spectral_coverage**0.5
        if weight < NEGLIGIBLE_VOTES:
            return None
        distances = [compute_tdoa_distance(cluster.tdoas, estimate.tdoas) for cluster in self._clusters]
        if distances and min(distances) <= ASSOCIATION_DISTANCE_SAMPLES:
            cluster = self._clusters[distances.index(min(distances))]
        else:
            cluster = self._create_cluster(kind, estimate.tdoas)
        cluster.add_vote(kind, estimate.tdoas, weight, self._time_s)
        return cluster

    def _create_cluster(self, kind: SourceKind, tdoas: FloatArray) -> TrackedSource:
        if len(self._clusters) == MAX_CLUSTER_COUNT:
            weakest = min(self._clusters, key=lambda cluster: (cluster in self._assignments, cluster.votes))
            self._clusters.remove(weakest)
        self._clusters.append(TrackedSource(kind, tdoas, self._time_s))
        return self._clusters[-1]

    def _assign_cluster(self, challenger: TrackedSource) -> list[int]:
        """Give `challenger` a source index if it qualifies. Return the changed indices."""
        if challenger in self._assignments or self._is_duplicate(challenger):
            return []
        indices_of_kind = [index for index, kind in enumerate(self._kinds) if kind == challenger.kind]
        source_index = min(indices_of_kind, key=self._get_last_active_time_s)
        incumbent = self._assignments[source_index]
        if incumbent is None:
            self._assignments[source_index] = challenger
            return []
        if challenger.votes < min(ESTABLISHED_VOTES, EARLY_REPLACEMENT_RATIO * incumbent.votes):
            return []

        # If the incumbent has been active since the challenger appeared, they are two sources, not one that moved.
        if incumbent.last_active_time_s > challenger.start_time_s:
            has_free_index = len(self._kinds) < MAX_SOURCE_COUNT
            if has_free_index and min(incumbent.votes, challenger.votes) > SECOND_SOURCE_VOTES[challenger.kind]:
                if challenger.votes <= SECOND_SOURCE_VOTE_RATIO * incumbent.votes:
                    return []
                return self._add_second_source(source_index, incumbent, challenger)
            if incumbent.votes > challenger.votes / CONCURRENT_REPLACEMENT_RATIO:
                return []
        self._assignments[source_index] = challenger
        incumbent.votes = min(incumbent.votes, CONFIRMED_VOTES)
        return [source_index]

    def _get_last_active_time_s(self, source_index: int) -> float:
        cluster = self._assignments[source_index]
        return 0.0 if cluster is None else cluster.last_active_time_s

    def _add_second_source(self, source_index: int, incumbent: TrackedSource, challenger: TrackedSource) -> list[int]:
        older, newer = sorted((incumbent, challenger), key=lambda cluster: cluster.start_time_s)
        self._assignments[source_index] = older
        self._assignments.append(newer)
        self._kinds.append(newer.kind)
        return [source_index, EXTRA_SOURCE_INDEX]

    def _release_invalid_source(self) -> list[int]:
        """Release the first cluster that changed kind, duplicates another or has expired. Return changed indices."""
        for source_index, cluster in enumerate(self._assignments):
            if cluster is None:
                continue
            has_expired = source_index == EXTRA_SOURCE_INDEX and self._has_expired(cluster)
            if cluster.kind != self._kinds[source_index] or self._is_duplicate(cluster) or has_expired:
                return self._release_source(source_index)
        return []

    def _release_source(self, source_index: int) -> list[int]:
        """Clear `source_index`. Of two sources of a kind, the remaining one gets the lower index."""
        if len(self._kinds) < MAX_SOURCE_COUNT or self._kinds[EXTRA_SOURCE_INDEX] != self._kinds[source_index]:
            self._assignments[source_index] = None
            return [source_index]
        self._kinds.pop()
        extra_cluster = self._assignments.pop()
        if source_index == EXTRA_SOURCE_INDEX:
            return []
        self._assignments[source_index] = extra_cluster
        return [source_index]

    def _is_duplicate(self, cluster: TrackedSource) -> bool:
        """Return whether `cluster` coincides with, or is a reflection of, an assigned cluster with more votes."""
        return any(
            compute_tdoa_distance(other.tdoas, cluster.tdoas) < MIN_SOURCE_DISTANCE_SAMPLES
            or _is_reflection(cluster.tdoas, other.tdoas)
            for other in self._assignments
            if other is not None and other.votes > cluster.votes
        )

    def _has_expired(self, cluster: TrackedSource) -> bool:
        active_duration_s = cluster.last_active_time_s - cluster.start_time_s
        is_spurious = active_duration_s < PROBATION_S and cluster.votes < SPURIOUS_VOTES
        return is_spurious or self._time_s - cluster.last_active_time_s > INACTIVITY_TIMEOUT_S


@compile_kernel
def compute_tdoa_distance(first_tdoas: FloatArray, second_tdoas: FloatArray) -> float:
    """Return the root mean square difference of the TDOAs over all pairs of channels, in samples."""
    channel_count = len(first_tdoas)
    return math.sqrt(2 * np.var(first_tdoas - second_tdoas) * channel_count / (channel_count - 1))


def _is_reflection(tdoas: FloatArray, direct_tdoas: FloatArray) -> bool:
    """Return whether `tdoas` have the azimuth of `direct_tdoas` at a steeper elevation. Needs three channels."""
    if len(tdoas) < 3:
        return False
    centered = _subtract_mean(tdoas)
    direct_centered = _subtract_mean(direct_tdoas)
    norm = math.hypot(*centered)
    direct_norm = math.hypot(*direct_centered)
    dot_product = sum(first * second for first, second in zip(centered, direct_centered, strict=True))
    return norm < direct_norm and dot_product > REFLECTION_COSINE * norm * direct_norm


def _subtract_mean(tdoas: FloatArray) -> list[float]:
    values = tdoas.tolist()  # for so few elements, NumPy is ten times slower
    mean = sum(values) / len(values)
    return [value - mean for value in values]

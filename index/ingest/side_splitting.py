"""Finding the tracks of a record's side in its fingerprint, so that no audio has to be kept.

A frame group is part of a *gap* if it has no tone, and its level is near that of the surface noise. Neither test
suffices alone: a quiet passage is no louder than crackle but is tonal, and a drum solo is not tonal but is loud.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import BAND_COUNT, FRAMES_PER_GROUP, HOP_S, SAMPLE_RATE_HZ, WINDOW_LENGTH
from earmark.dsp.fingerprint.peaks import MIN_LEVEL, PROMINENT, get_group_levels, unpack_peaks
from earmark.dsp.types import IndexArray, Peaks

GROUP_DURATION_S = FRAMES_PER_GROUP * HOP_S
# The first ten harmonics of 50 and 60 Hz. Below 2 kHz, a band is one bin.
MAINS_BANDS = np.rint(np.outer([50, 60], range(1, 11)).ravel() * WINDOW_LENGTH / SAMPLE_RATE_HZ).astype(np.int64)

# Levels are in nepers. The values marked * were chosen on the tuning half of `benchmarks.record_sides`.
LOUD_PERCENTILE = 75  # of the tonal groups' levels: the music's level
MIN_DYNAMIC_RANGE = 1.0  # * from surface noise up to the music's level
MODE_WIDTH = 0.3  # the spread of surface noise's level
NOISE_MARGIN = 0.5  # * above surface noise's level
NOISE_ANALYSIS_RADIUS = 16  # groups: 8 s
MIN_TONAL_BAND = 20  # * 78 Hz; rumble lies below it
MIN_RECURRENCE_COUNT = 20  # * 1% of the groups of surface noise reach it
HUM_ANALYSIS_GROUP_COUNT = 20
MIN_HUM_PEAK_COUNT = 10  # * in one band, among that many of the quietest groups
MIN_MAINS_PEAK_COUNT = 18  # * the same among the quietest tonal groups, where a held note must not count as hum
MIN_GAP_GROUP_COUNT = 2  # * all that a gap of 1.5 s is sure to cover
MIN_SOUND_GROUP_COUNT = 3  # * a shorter sound without a tonal peak is a pop
MAX_STRAY_SOUND_S = 3.0  # a shorter sound that is farther from the first or the last track is the tonearm's
MIN_TRACK_DURATION_S = 15.0  # * a shorter part is an introduction or a false ending
CUE_TOLERANCE_S = 5.0  # between a cue sheet's time and a gap; covers a speed error of 1% over 8 minutes

_Mask = NDArray[np.bool_]  # (groups,)
_GroupValues = NDArray[np.float64]  # (groups,)


class _PeakTable(NamedTuple):
    """The peaks that are neither rumble nor hum, each field as `(peaks,)`."""

    groups: IndexArray
    bands: IndexArray
    is_prominent: NDArray[np.bool_]


class Segment(NamedTuple):
    """The frame groups from `start_group` up to `end_group`."""

    start_group: int
    end_group: int

    @property
    def start_s(self) -> float:
        return self.start_group * GROUP_DURATION_S

    @property
    def end_s(self) -> float:
        return self.end_group * GROUP_DURATION_S

    @property
    def duration_s(self) -> float:
        return round((self.end_group - self.start_group) * GROUP_DURATION_S, 3)


def split_side(peaks: Peaks, track_count: int | None = None) -> list[Segment]:
    """Return at least one track, without the run-in groove, the gaps and the run-out groove.

    Args:
        track_count: If it is known, only the longest gaps separate tracks. The result has fewer tracks if there are
            too few gaps.
    """
    segments = _find_sounds(peaks)
    if track_count is None or len(segments) > track_count:
        segments = _merge_short_segments(segments, min_count=track_count or 1)
    while track_count is not None and len(segments) > track_count:
        _merge_across_shortest_gap(segments, range(len(segments) - 1))
    return segments


def split_side_at_times(peaks: Peaks, start_times_s: Sequence[float]) -> list[Segment] | None:
    """Return one track for each of a cue sheet's ascending times, or None if they do not describe this side.

    A time moves to a gap within `CUE_TOLERANCE_S`, and stays where there is none, as on a live album. The times count
    from the start of the music or of the recording, whichever finds more gaps.
    """
    sounds = _find_sounds(peaks)
    origins_s = (sounds[0].start_s - start_times_s[0], 0.0)
    splits = [_split_at_times(sounds, start_times_s[1:], origin_s) for origin_s in origins_s]
    segments = max(splits, key=_count_gaps)
    if any(segment.end_group <= segment.start_group for segment in segments):
        return None
    has_ignored_all_gaps = len(segments) > 1 and not _count_gaps(segments) and len(split_side(peaks)) > 2
    return None if has_ignored_all_gaps else segments


def _split_at_times(sounds: Sequence[Segment], times_s: Sequence[float], origin_s: float) -> list[Segment]:
    segments = []
    start_group = sounds[0].start_group
    for time_s in times_s:
        end_group = next_start_group = round((origin_s + time_s) / GROUP_DURATION_S)
        distances_s = [
            (max(before.end_s - origin_s - time_s, origin_s + time_s - after.start_s), before, after)
            for before, after in pairwise(sounds)
            if before.end_group > start_group
        ]
        if distances_s and min(distances_s)[0] <= CUE_TOLERANCE_S:
            _, before, after = min(distances_s)
            end_group = before.end_group
            next_start_group = after.start_group
            origin_s = after.start_s - time_s  # a turntable's speed error must not accumulate
        segments.append(Segment(start_group, end_group))
        start_group = next_start_group
    return [*segments, Segment(start_group, sounds[-1].end_group)]


def _count_gaps(segments: Sequence[Segment]) -> int:
    return sum(before.end_group < after.start_group for before, after in pairwise(segments))


def _merge_short_segments(segments: Sequence[Segment], min_count: int) -> list[Segment]:
    """Join each segment that is too short for a track to its nearer neighbor, while more than `min_count` remain."""
    merged = list(segments)
    while len(merged) > min_count:
        gap_indices = [
            index
            for index, (before, after) in enumerate(pairwise(merged))
            if min(before.duration_s, after.duration_s) < MIN_TRACK_DURATION_S
        ]
        if not gap_indices:
            break
        _merge_across_shortest_gap(merged, gap_indices)
    return merged


def _merge_across_shortest_gap(segments: list[Segment], gap_indices: Sequence[int]) -> None:
    """Remove one of `gap_indices` in place. Gap `n` follows segment `n`."""
    index = min(gap_indices, key=lambda index: segments[index + 1].start_group - segments[index].end_group)
    segments[index : index + 2] = [Segment(segments[index].start_group, segments[index + 1].end_group)]


def _find_sounds(peaks: Peaks) -> list[Segment]:
    """Return the segments between the gaps, or the whole recording if nothing in it is tonal."""
    levels = get_group_levels(peaks)
    table = _build_peak_table(peaks, levels)
    is_tonal = np.bincount(table.groups[table.is_prominent], minlength=len(peaks)) > 0
    if not is_tonal.any():
        return [Segment(0, len(peaks))]
    is_sound = is_tonal | ~_find_noise_groups(table, levels, is_tonal)
    for start, end in _find_runs(is_sound):
        if end - start < MIN_SOUND_GROUP_COUNT and not is_tonal[start:end].any():
            is_sound[start:end] = False
    for start, end in _find_runs(~is_sound):
        if end - start < MIN_GAP_GROUP_COUNT and start > 0 and end < len(peaks):
            is_sound[start:end] = True
    sounds = _find_runs(is_sound)
    # The stylus landing and the tonearm returning are loud, but brief or not tonal.
    for outer_index, inner_index in (0, 1), (-1, -2):
        while len(sounds) > 1:
            outer = sounds[outer_index]
            before, after = sorted((outer, sounds[inner_index]))
            is_stray = outer.duration_s < MAX_STRAY_SOUND_S < after.start_s - before.end_s
            is_track = outer.duration_s >= MIN_TRACK_DURATION_S
            if is_track or (is_tonal[outer.start_group : outer.end_group].any() and not is_stray):
                break
            del sounds[outer_index]
    return sounds


def _build_peak_table(peaks: Peaks, levels: _GroupValues) -> _PeakTable:
    frames, bands, classes, _ = unpack_peaks(peaks)
    groups = frames // FRAMES_PER_GROUP
    is_prominent = classes & PROMINENT > 0

    def count_quiet_peaks(candidate_groups: IndexArray) -> IndexArray:
        quietest_groups = candidate_groups[np.argsort(levels[candidate_groups])[:HUM_ANALYSIS_GROUP_COUNT]]
        return np.bincount(bands[np.isin(groups, quietest_groups)], minlength=BAND_COUNT)

    is_hum = count_quiet_peaks(np.flatnonzero(levels > MIN_LEVEL)) >= MIN_HUM_PEAK_COUNT
    # The quietest groups lack hum that the cartridge picks up only while it is over the platter.
    is_hum[MAINS_BANDS] |= count_quiet_peaks(np.unique(groups[is_prominent]))[MAINS_BANDS] >= MIN_MAINS_PEAK_COUNT
    is_kept = ~_dilate_mask(is_hum, radius=1)[bands] & (bands >= MIN_TONAL_BAND)
    return _PeakTable(groups[is_kept], bands[is_kept], is_prominent[is_kept])


def _find_noise_groups(table: _PeakTable, levels: _GroupValues, is_tonal: _Mask) -> _Mask:
    """Return which groups are no louder than the surface noise, and have no tone that is too faint to be prominent.

    Surface noise is stationary, so its level is a mode of the groups that are not tonal. Groups far from the music
    are left out of the estimate, since the stylus may not be in the groove there.
    """
    max_level = np.percentile(levels[is_tonal], LOUD_PERCENTILE) - MIN_DYNAMIC_RANGE
    is_candidate = (
        _dilate_mask(is_tonal, NOISE_ANALYSIS_RADIUS) & ~is_tonal & (levels > MIN_LEVEL) & (levels < max_level)
    )
    if not is_candidate.any():
        return levels < max_level
    candidate_levels = np.sort(levels[is_candidate])
    counts = np.searchsorted(candidate_levels, candidate_levels + MODE_WIDTH) - np.arange(len(candidate_levels))
    noise_level = candidate_levels[counts.argmax() + counts.max() // 2]
    has_faint_tone = _count_recurrences(table, len(levels)) >= MIN_RECURRENCE_COUNT
    return np.asarray((levels < noise_level + NOISE_MARGIN) & ~has_faint_tone)


def _count_recurrences(table: _PeakTable, group_count: int) -> _GroupValues:
    """Return, for each group, the number of pairs of its peaks with peaks in the same band of an adjacent group."""
    cells = table.groups * BAND_COUNT + table.bands
    sorted_cells = np.sort(cells)
    pair_counts = np.zeros(len(cells))
    for neighbors in cells - BAND_COUNT, cells + BAND_COUNT:
        pair_counts += np.searchsorted(sorted_cells, neighbors, "right") - np.searchsorted(sorted_cells, neighbors)
    return np.asarray(np.bincount(table.groups, pair_counts, minlength=group_count), np.float64)


def _dilate_mask(mask: _Mask, radius: int) -> _Mask:
    return np.convolve(mask, np.ones(2 * radius + 1))[radius:-radius] > 0


def _find_runs(mask: _Mask) -> list[Segment]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [Segment(start, end) for start, end in edges.reshape(-1, 2).tolist()]

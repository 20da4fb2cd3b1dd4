"""Frame scores: how well one track, at one alignment, explains each frame of the query."""

from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import BAND_COUNT, HOP_S, PEAKS_PER_GROUP
from earmark.dsp.fingerprint.peaks import get_peak_band, get_peak_class
from earmark.dsp.kernels.jit import compile_kernel, register_helpers
from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.likelihood.network import load_network_weights
from earmark.dsp.matching.alignment import (
    WARP_DECIMALS,
    Alignment,
    find_group_range,
    list_visible_peaks,
    project_peak_frame,
)
from earmark.dsp.spectral.filterbank import BAND_CENTERS_HZ, get_shifted_bands
from earmark.dsp.types import FloatArray, FrameScores, IndexArray, Llrs, Peaks

register_helpers(get_peak_band, get_peak_class)


class AlignedReference(NamedTuple):
    """A fingerprint and its alignment with a span of the query, in the form that kernels take."""

    peaks: Peaks
    rank_weights: FloatArray  # (PEAKS_PER_GROUP,)
    query_bands: IndexArray  # for each reference band
    speed: float
    reference_start: float  # the reference frame at the span's first frame


class ProjectedPeak(NamedTuple):
    """A reference peak in the query's time and frequency."""

    time_s: float
    frequency_hz: float
    is_matched: bool  # its LLR is positive


def align_reference(start_frame: int, peaks: Peaks, alignment: Alignment) -> AlignedReference:
    """Prepare `peaks` for scoring against the query frames from `start_frame`."""
    return AlignedReference(
        peaks,
        load_network_weights()["rank_weights"],
        get_shifted_bands(round(alignment.pitch, WARP_DECIMALS)),
        float(alignment.speed),
        float(alignment.get_reference_frame(start_frame)),
    )


def compute_frame_scores(
    likelihood: LikelihoodMap, start_frame: int, peaks: Peaks, alignment: Alignment
) -> FrameScores:
    """Return, for each frame from `start_frame`, the weighted LLRs at the track's peaks minus the frame bias."""
    reference = align_reference(start_frame, peaks, alignment)
    llr_sums = sum_peak_llrs(likelihood.get_llrs(start_frame), reference, 0.0, 0.0, 0.0)
    return llr_sums - likelihood.get_frame_biases(start_frame)


def project_peaks(
    likelihood: LikelihoodMap, start_frame: int, peaks: Peaks, alignment: Alignment
) -> list[ProjectedPeak]:
    """Return every reference peak that falls on the query frames from `start_frame`."""
    llrs = likelihood.get_llrs(start_frame)
    reference = align_reference(start_frame, peaks, alignment)
    frames, values = list_visible_peaks(peaks, reference.reference_start, reference.speed, len(llrs))
    bands = reference.query_bands[get_peak_band(values)]
    times_s = (start_frame + frames) * HOP_S
    is_matched = llrs[frames, get_peak_class(values) * BAND_COUNT + bands] > 0
    return list(map(ProjectedPeak, times_s.tolist(), BAND_CENTERS_HZ[bands].tolist(), is_matched.tolist()))


@compile_kernel
def sum_peak_llrs(
    llrs: Llrs, reference: AlignedReference, shift_frames: float, missing_peak_penalty: float, missing_peak_llr: float
) -> FrameScores:
    """Sum, for each frame, the LLRs at the reference's peaks, weighted by rank and normalized for speed.

    Args:
        llrs: The span of the query.
        reference: The track and its alignment.
        shift_frames: Added to `reference.reference_start`.
        missing_peak_penalty: Multiplies a peak's shortfall below `missing_peak_llr`, which is deducted too.
        missing_peak_llr: The LLR below which a peak counts as missing.
    """
    peaks = reference.peaks
    reference_start = reference.reference_start + shift_frames
    inverse_speed = 1 / reference.speed
    sums = np.zeros(len(llrs), np.float32)
    start_group, end_group = find_group_range(reference_start, reference.speed, len(llrs), len(peaks))
    for group in range(start_group, end_group):
        for rank in range(PEAKS_PER_GROUP):
            peak = peaks[group, rank]
            frame = project_peak_frame(group, peak, reference_start, inverse_speed)
            if peak and 0 <= frame < len(llrs):
                llr = llrs[frame, get_peak_class(peak) * BAND_COUNT + reference.query_bands[get_peak_band(peak)]]
                penalty = missing_peak_penalty * min(0.0, llr - missing_peak_llr)
                sums[frame] += reference.rank_weights[rank] * inverse_speed * (llr + penalty)
    return sums

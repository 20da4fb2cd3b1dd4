"""An approximate likelihood map from the query peaks alone, which are all that a shard receives."""

import numpy as np

from earmark.dsp.constants import BAND_COUNT, FRAMES_PER_BLOCK, PEAK_CLASS_COUNT, QUERY_PEAKS_PER_BLOCK
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.types import FloatArray, Llrs, QueryPeaks

# Chosen for the rate of correct candidates in loud noise, which is insensitive to them.
LLRS_BY_RANK = np.geomspace(2.0, 0.6, QUERY_PEAKS_PER_BLOCK, dtype=np.float32)
NEIGHBOR_WEIGHT = 0.4  # fraction of a query peak's LLR at a distance of one band or one frame


class SparseLikelihoodMap:
    """A `LikelihoodMap` from frame 0. It is accurate enough to find and rank candidates, but not to accept one."""

    start_frame = 0
    musicness = 0.0

    def __init__(self, query_peaks: QueryPeaks) -> None:
        self.end_frame = len(query_peaks) * FRAMES_PER_BLOCK
        self._query_peaks = query_peaks
        self._llrs = np.tile(_rasterize_peaks(query_peaks, LLRS_BY_RANK, NEIGHBOR_WEIGHT), PEAK_CLASS_COUNT)
        self._frame_biases = np.zeros(self.end_frame, np.float32)  # the match score's block penalty suffices

    def get_llrs(self, start_frame: int) -> Llrs:
        return self._llrs[start_frame:]

    def get_frame_biases(self, start_frame: int) -> FloatArray:
        return self._frame_biases[start_frame:]

    def get_query_peaks(self, start_frame: int) -> QueryPeaks:
        """Return the query peaks from the block that contains `start_frame`."""
        return self._query_peaks[start_frame // FRAMES_PER_BLOCK :]


@compile_kernel
def _rasterize_peaks(query_peaks: QueryPeaks, llrs_by_rank: FloatArray, neighbor_weight: float) -> FloatArray:
    """Return `(frames, BAND_COUNT)` with a 3 x 3 patch around each peak. Overlapping patches take the maximum."""
    llrs = np.zeros((len(query_peaks) * FRAMES_PER_BLOCK, BAND_COUNT), np.float32)
    for (block, rank), peak in np.ndenumerate(query_peaks):
        peak_frame = block * FRAMES_PER_BLOCK + int(peak) % FRAMES_PER_BLOCK
        peak_band = int(peak) // FRAMES_PER_BLOCK
        if peak_band <= 0:
            continue
        for frame in range(max(0, peak_frame - 1), min(len(llrs), peak_frame + 2)):
            for band in range(peak_band - 1, min(BAND_COUNT, peak_band + 2)):
                weight = neighbor_weight ** (abs(frame - peak_frame) + abs(band - peak_band))
                llrs[frame, band] = max(llrs[frame, band], weight * llrs_by_rank[rank])
    return llrs

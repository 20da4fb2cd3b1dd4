"""The cheap first stage: the correlation of each segment's envelopes with those of the same bands in the input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.sounds.envelopes import EnvelopeModel
from earmark.dsp.sounds.template import MAX_PARTIAL_COUNT, MAX_SEGMENT_FRAMES
from earmark.dsp.types import FloatArray, IndexArray

MIN_CORRELATION = 0.55  # about 97% of the training positives exceed it, and music does once in 90 s for each sound
VARIANCE_FLOOR = 0.05  # squared nepers per frame, so that a constant envelope correlates with nothing


class FilterPeaks(NamedTuple):
    """Local maxima of the correlation over time, each as `(peaks,)`."""

    segment_indices: IndexArray
    end_frames: IndexArray
    correlations: FloatArray


class MatchedFilterBank:
    def __init__(self, models: Sequence[EnvelopeModel]) -> None:
        self._shapes = np.array([model.levels.shape for model in models], np.int64).reshape(-1, 2)
        self._bands = np.zeros((len(models), MAX_PARTIAL_COUNT), np.int64)
        self._taps = np.zeros((len(models), MAX_PARTIAL_COUNT, MAX_SEGMENT_FRAMES), np.float32)
        for index, model in enumerate(models):
            partial_count, frame_count = model.levels.shape
            self._bands[index, :partial_count] = model.segment.bands
            self._taps[index, :partial_count, :frame_count] = model.importances[:, None] * model.unit_envelopes

    def find_peaks(self, dilated_levels: FloatArray, first_end_frame: int) -> FilterPeaks:
        """Return the peaks above `MIN_CORRELATION` among the alignments that end at `first_end_frame` or later.

        The alignment that ends with the last frame is not yet a known maximum, and is left to the next call.

        Args:
            dilated_levels: Contiguous `(BAND_COUNT, frames)`.
        """
        correlations = correlate_envelopes(dilated_levels, first_end_frame - 1, self._shapes, self._bands, self._taps)
        inner = correlations[:, 1:-1]
        is_peak = (inner > MIN_CORRELATION) & (inner > correlations[:, :-2]) & (inner >= correlations[:, 2:])
        segment_indices, offsets = np.nonzero(is_peak)
        return FilterPeaks(segment_indices, first_end_frame + offsets, inner[is_peak])


@compile_kernel
def correlate_envelopes(
    levels: FloatArray, first_end_frame: int, shapes: IndexArray, bands: IndexArray, taps: FloatArray
) -> FloatArray:
    """Return the weighted mean of the partials' Pearson correlations, as `(segments, end frames)`.

    Args:
        levels: `(BAND_COUNT, frames)`. An alignment that would begin before it has the correlation 0.
        shapes: `(segments, 2)`: the numbers of partials and of frames.
        bands: `(segments, partials)`.
        taps: `(segments, partials, frames)`, each with zero mean and its partial's weight as its norm.
    """
    correlations = np.zeros((len(shapes), levels.shape[1] + 1 - first_end_frame), np.float32)
    for segment, (partial_count, frame_count) in enumerate(shapes):
        for partial in range(partial_count):
            partial_taps = taps[segment, partial]
            for end_frame in range(max(first_end_frame, frame_count), levels.shape[1] + 1):
                envelope = levels[bands[segment, partial], end_frame - frame_count :]
                product_sum = level_sum = square_sum = np.float32(0)
                for frame in range(frame_count):
                    product_sum += envelope[frame] * partial_taps[frame]
                    level_sum += envelope[frame]
                    square_sum += envelope[frame] * envelope[frame]
                squared_norm = square_sum - level_sum * level_sum / frame_count + VARIANCE_FLOOR * frame_count
                correlations[segment, end_frame - first_end_frame] += product_sum / np.sqrt(squared_norm)
    return correlations

"""Cross-correlation of a query with a whole track: one vector addition per reference peak scores every offset."""

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import BAND_COUNT, FRAMES_PER_GROUP
from earmark.dsp.fingerprint.peaks import get_llr_column, get_peak_frame
from earmark.dsp.kernels.jit import compile_kernel, register_helpers
from earmark.dsp.spectral.filterbank import get_shifted_bands
from earmark.dsp.types import IndexArray, Llrs, Peaks

register_helpers(get_llr_column, get_peak_frame)

QueryTemplate = NDArray[np.int8]
"""`(LLR columns, lags)`: quantized LLRs, newest frame first, between zero margins of `FRAMES_PER_GROUP - 1` or more."""

CorrelationScores = NDArray[np.int16]
_QuantizedLlrs = NDArray[np.int8]  # (frames, LLR columns)

PEAKS_PER_PASS = 8  # added in one pass over the scores
_VECTOR_LENGTH = 32  # a loop over a whole number of vectors needs no scalar tail
_BYTES_PER_WORD = 8
_MAX_QUANTIZED_LLR = 127
_MAX_CORRELATION_SCORE = 28_000  # leaves headroom in 16 bits for speeds up to 1.17
_MIN_FULL_SCALE_LLR = 1e-3  # bounds the quantization gain for a query without positive LLRs


class QueryTemplateBuilder:
    """Quantizes a query's LLRs once, and resamples them into a template for any warp.

    Args:
        llrs: The query, with at least one frame.
        peaks_per_group: The number that `correlate_peaks` will use. It bounds the quantized values against overflow.
        pitch_tolerance: A template also matches pitches that differ by this ratio to either side.
    """

    def __init__(self, llrs: Llrs, peaks_per_group: int, pitch_tolerance: float = 0.0) -> None:
        max_peak_count = peaks_per_group * (len(llrs) // FRAMES_PER_GROUP + 2)
        max_value = min(_MAX_QUANTIZED_LLR, _MAX_CORRELATION_SCORE // max_peak_count)
        full_scale_llr = max(float(llrs.max()), _MIN_FULL_SCALE_LLR)
        self._quantized_llrs = _quantize_llrs(llrs, max_value / full_scale_llr, max_value)
        if pitch_tolerance:
            lower_bands = get_shifted_bands(1 - pitch_tolerance)
            upper_bands = get_shifted_bands(1 + pitch_tolerance)
            self._quantized_llrs = _apply_maximum_filter(self._quantized_llrs, lower_bands, upper_bands)

    def build_template(self, speed: float, pitch: float) -> QueryTemplate:
        """Return the query on the time and frequency axes of a reference that plays at `speed` and `pitch`."""
        newest_frame = len(self._quantized_llrs) - 1
        reference_lags = np.arange(int(newest_frame * speed) + 1)
        query_frames = (newest_frame - np.rint(reference_lags / speed)).astype(np.int64)
        return _transpose_llrs(self._quantized_llrs, get_shifted_bands(pitch), query_frames)


@compile_kernel
def correlate_peaks(template: QueryTemplate, peaks: Peaks, peaks_per_group: int) -> CorrelationScores:
    """Return a score for each reference frame that the query's newest frame may align with.

    Only the first `peaks_per_group` peaks of each group are used. That must be a multiple of `PEAKS_PER_PASS`.
    """
    lag_count = np.uint64(template.shape[1] - FRAMES_PER_GROUP)
    values = template.ravel()
    scores = np.zeros(len(peaks) * FRAMES_PER_GROUP + int(lag_count), np.int16)
    for group in range(len(peaks)):
        group_start = np.uint64(group * FRAMES_PER_GROUP)
        for rank in range(0, peaks_per_group, PEAKS_PER_PASS):
            # Unrolled, so that the offsets stay in registers and each score is stored once per pass.
            start_0 = _get_template_offset(template, peaks[group, rank])
            start_1 = _get_template_offset(template, peaks[group, rank + 1])
            start_2 = _get_template_offset(template, peaks[group, rank + 2])
            start_3 = _get_template_offset(template, peaks[group, rank + 3])
            start_4 = _get_template_offset(template, peaks[group, rank + 4])
            start_5 = _get_template_offset(template, peaks[group, rank + 5])
            start_6 = _get_template_offset(template, peaks[group, rank + 6])
            start_7 = _get_template_offset(template, peaks[group, rank + 7])
            for lag in range(lag_count):
                total = values[start_0 + lag] + values[start_1 + lag] + values[start_2 + lag] + values[start_3 + lag]
                total += values[start_4 + lag] + values[start_5 + lag] + values[start_6 + lag] + values[start_7 + lag]
                scores[group_start + lag] += total
    return scores


@compile_kernel
def find_maximum(scores: CorrelationScores) -> tuple[int, int]:
    """Return the highest of the non-empty `scores` and its first index. Unlike `argmax`, two loops vectorize."""
    maximum = scores[0]
    for index in range(len(scores)):
        maximum = max(maximum, scores[index])
    for index in range(len(scores)):
        if scores[index] == maximum:
            break
    return maximum, index


@compile_kernel
def _get_template_offset(template: QueryTemplate, peak: int) -> np.uint64:
    """Return the flat index of the value that `peak` adds to the score at its group's first frame."""
    return np.uint64(get_llr_column(peak) * template.shape[1] + FRAMES_PER_GROUP - 1 - get_peak_frame(peak))


@compile_kernel
def _quantize_llrs(llrs: Llrs, gain: float, max_value: int) -> _QuantizedLlrs:
    """Round `llrs * gain`, clipped from below at `-max_value`."""
    quantized = np.empty(llrs.shape, np.int8)
    min_value = np.float32(-max_value)
    for frame in range(len(llrs)):
        for column in range(llrs.shape[1]):
            quantized[frame, column] = np.rint(max(min_value, llrs[frame, column] * np.float32(gain)))
    return quantized


@compile_kernel
def _apply_maximum_filter(llrs: _QuantizedLlrs, lower_bands: IndexArray, upper_bands: IndexArray) -> _QuantizedLlrs:
    """Replace each band's value by the maximum from its lower to its upper band, inclusive."""
    filtered = llrs.copy()
    input_rows = llrs.reshape(-1, BAND_COUNT)
    output_rows = filtered.reshape(-1, BAND_COUNT)
    for row in range(len(input_rows)):
        for band in range(BAND_COUNT):
            for neighbor in range(lower_bands[band], upper_bands[band] + 1):
                output_rows[row, band] = max(output_rows[row, band], input_rows[row, neighbor])
    return filtered


@compile_kernel
def _transpose_llrs(llrs: _QuantizedLlrs, query_bands: IndexArray, query_frames: IndexArray) -> QueryTemplate:
    """Gather `query_frames` and `query_bands` into a template.

    Eight lags are first packed into one little-endian word, so that the transposition takes an eighth of the moves.
    """
    column_count = llrs.shape[1]
    margin = FRAMES_PER_GROUP - 1
    vector_count = (len(query_frames) + margin + _VECTOR_LENGTH - 1) // _VECTOR_LENGTH
    word_count = (FRAMES_PER_GROUP + vector_count * _VECTOR_LENGTH) // _BYTES_PER_WORD
    # One cache line of padding, because rows with a power-of-two length would share cache sets.
    words = np.zeros((word_count, column_count + 8), np.uint64)
    for lag, frame in enumerate(query_frames):
        word, byte = divmod(margin + lag, _BYTES_PER_WORD)
        for column in range(column_count):
            words[word, column] |= np.uint64(np.uint8(llrs[frame, column])) << np.uint64(8 * byte)

    template = np.zeros((column_count, word_count), np.uint64)
    for column in range(1, column_count):  # empty entries point to column 0, which stays zero
        band = column % BAND_COUNT
        query_column = np.uint64(column - band + query_bands[band])
        for word in range(word_count):
            template[column, word] = words[word, query_column]
    return template.view(np.int8)

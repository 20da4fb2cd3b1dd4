"""The match score: frame scores, corrected so that similar music does not accumulate them.

Other music shares drum samples, chords and drones with a track, but not for long.
"""

from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import FRAMES_PER_BLOCK
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.likelihood.buffer import LikelihoodMap
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.frame_scores import AlignedReference, align_reference, sum_peak_llrs
from earmark.dsp.parameters import DEFAULT_SCORE_PARAMETERS, ScoreParameters, SpanParameters
from earmark.dsp.types import FloatArray, FrameScores, Llrs, Peaks

BlockScores = FloatArray
"""The corrected score of each frame block, newest first."""

NO_SPAN_SCORE = -1e9  # of a query that is shorter than `min_span_frames`


class SpanScore(NamedTuple):
    """The match score of the query frames from `start_frame` to the end."""

    score: float
    start_frame: int


def score_whole_span(
    likelihood: LikelihoodMap,
    start_frame: int,
    peaks: Peaks,
    alignment: Alignment,
    explained_scores: FrameScores,
    parameters: ScoreParameters = DEFAULT_SCORE_PARAMETERS,
) -> SpanScore:
    """Score all frames from `start_frame`, as for a clip.

    `explained_scores` has one value for each of those frames: what another track accounts for, which is deducted.
    """
    score = _sum_whole_span(
        likelihood.get_llrs(start_frame),
        align_reference(start_frame, peaks, alignment),
        likelihood.get_frame_biases(start_frame),
        explained_scores,
        parameters,
    )
    return SpanScore(score, start_frame)


def score_latest_span(
    likelihood: LikelihoodMap,
    start_frame: int,
    peaks: Peaks,
    alignment: Alignment,
    explained_scores: FrameScores,
    parameters: ScoreParameters = DEFAULT_SCORE_PARAMETERS,
) -> SpanScore:
    """Score the best span that ends at the newest frame and begins at `start_frame` or later, as for a live stream.

    A stream can wait for more evidence, so this score is more conservative than that of `score_whole_span`.
    """
    score, block_count = _search_latest_span(
        likelihood.get_llrs(start_frame),
        align_reference(start_frame, peaks, alignment),
        likelihood.get_frame_biases(start_frame),
        explained_scores,
        parameters,
    )
    return SpanScore(score, max(start_frame, likelihood.end_frame - block_count * FRAMES_PER_BLOCK))


@compile_kernel
def find_best_span(block_scores: BlockScores, parameters: ScoreParameters) -> tuple[float, int]:
    """Return the score and the block count of the best prefix of `block_scores`.

    Each block pays `block_penalty`. The best block is left out, because two tracks may share one sound.
    """
    total = 0.0
    max_block_score = 0.0
    best_score = NO_SPAN_SCORE
    best_block_count = 0
    for index in range(len(block_scores)):
        total += block_scores[index] - parameters.block_penalty
        max_block_score = max(max_block_score, block_scores[index])
        is_long_enough = (index + 1) * FRAMES_PER_BLOCK >= parameters.min_span_frames
        if is_long_enough and total - max_block_score > best_score:
            best_score = total - max_block_score
            best_block_count = index + 1
    return best_score, best_block_count


@compile_kernel
def _sum_whole_span(
    llrs: Llrs, reference: AlignedReference, biases: FloatArray, explained: FrameScores, parameters: ScoreParameters
) -> float:
    return float(_score_blocks(llrs, reference, 0.0, biases, explained, parameters, parameters.whole_span).sum())


@compile_kernel
def _search_latest_span(
    llrs: Llrs, reference: AlignedReference, biases: FloatArray, explained: FrameScores, parameters: ScoreParameters
) -> tuple[float, int]:
    """Score chunks backwards in time until the running sum falls below `early_stop_score`."""
    block_scores = np.empty(0, np.float32)
    for end in range(len(llrs), 0, -parameters.chunk_frames):
        start = max(0, end - parameters.chunk_frames)
        chunk_scores = _score_blocks(
            llrs[start:end],
            reference,
            start * reference.speed,
            biases[start:end],
            explained[start:end],
            parameters,
            parameters.latest_span,
        )
        block_scores = np.append(block_scores, chunk_scores)
        if block_scores.sum() - parameters.block_penalty * len(block_scores) < parameters.early_stop_score:
            break
    return find_best_span(block_scores, parameters)


@compile_kernel
def _score_blocks(
    llrs: Llrs,
    reference: AlignedReference,
    shift_frames: float,
    biases: FloatArray,
    explained: FrameScores,
    parameters: ScoreParameters,
    span: SpanParameters,
) -> BlockScores:
    """Apply the per-frame and per-block corrections. The oldest block may be incomplete."""
    lag_frames = parameters.stationary_lag_frames
    aligned_sums = sum_peak_llrs(llrs, reference, shift_frames, span.missing_peak_penalty, parameters.missing_peak_llr)
    early_sums = sum_peak_llrs(llrs, reference, shift_frames - lag_frames, 0.0, 0.0)
    late_sums = sum_peak_llrs(llrs, reference, shift_frames + lag_frames, 0.0, 0.0)

    block_scores = np.empty((len(llrs) + FRAMES_PER_BLOCK - 1) // FRAMES_PER_BLOCK, np.float32)
    for block in range(len(block_scores)):
        end = len(llrs) - block * FRAMES_PER_BLOCK
        score = 0.0
        stationary_score = 0.0
        for frame in range(max(0, end - FRAMES_PER_BLOCK), end):
            penalty = parameters.bias_scale * max(0, biases[frame]) + parameters.frame_penalty
            score += aligned_sums[frame] - penalty - explained[frame]
            stationary_score += (early_sums[frame] + late_sums[frame]) / 2
        score -= max(0, stationary_score)
        if score > 0:
            block_scores[block] = span.compression_knee * np.arcsinh(score / span.compression_knee)
        else:
            block_scores[block] = parameters.negative_score_weight * score
    return block_scores

"""The tuned constants of matching and detection, as named tuples that compiled kernels accept.

A frame is 64 ms and a block is four frames. Scores are sums of log-likelihood ratios (LLRs).
"""

from typing import NamedTuple


class SpanParameters(NamedTuple):
    """The part of `ScoreParameters` that differs between a whole clip and a live stream."""

    # Multiplies a missing peak's shortfall. A track that shares one instrument with the query has others missing.
    missing_peak_penalty: float
    compression_knee: float  # block score beyond which growth is logarithmic


class ScoreParameters(NamedTuple):
    """The corrections that turn frame scores into a match score.

    They were tuned to keep the most true matches at a fixed false-alarm rate, on music that the benchmarks never score.
    """

    whole_span: SpanParameters = SpanParameters(missing_peak_penalty=0.4, compression_knee=2.0)
    latest_span: SpanParameters = SpanParameters(missing_peak_penalty=1.5, compression_knee=4.0)
    missing_peak_llr: float = -0.3  # below it, a peak is absent rather than masked by noise
    bias_scale: float = 2.5  # multiplies the frame bias, so that a clean query has to match closely
    frame_penalty: float = 0.05  # score per frame
    stationary_lag_frames: int = 4  # score that survives this misalignment comes from stationary tones
    negative_score_weight: float = 0.3  # of a block that contradicts the track, which noise may have masked
    block_penalty: float = 0.4  # score per block of a span whose start is free
    min_span_frames: int = 12  # a shorter span is a single note or drum hit
    chunk_frames: int = 32  # scored at once, going back in time; a multiple of FRAMES_PER_BLOCK
    early_stop_score: float = -3.0  # a running sum that earlier frames seldom make up for


class RefinementParameters(NamedTuple):
    """The step sizes of the alignment search, and the penalties that keep it from overfitting."""

    max_warp: float = 0.105  # deviation of speed or pitch from 1, slightly above the supported 10%
    pitch_steps: tuple[float, ...] = (0.002, 0.001, 0.0005)  # the first moves a partial at 2 kHz by one band
    speed_steps_frames: tuple[float, ...] = (1.0, 0.5)  # displacement of the span's ends by one speed step
    offset_steps_frames: tuple[float, ...] = (1.0, 0.5, 0.25)  # only the first is used at nominal speed
    iteration_count: int = 2  # rounds of coordinate ascent
    # Score per degree of warp complexity. Among hundreds of warps, one fits better by chance alone.
    warp_cost: float = 3.0
    # A warp moves peaks in and out at the span's ends, and may gain the score of this many frames by chance.
    boundary_frames: float = 1.5
    # Fraction of the score that is deducted per unit of distance from nominal speed or from pure resampling.
    speed_deviation_penalty: float = 2.0


class PresenceParameters(NamedTuple):
    """The CUSUM test on peak prominence. Prominence and presence, its mean over a block, run from 0 to 1."""

    noise_presence: float = 0.43  # the presence of any track in noise
    prior_peak_count: int = 3  # virtual peaks at `noise_presence`, so that a block with few peaks carries little weight
    fading_ratio: float = 0.55  # of the mean presence above `noise_presence`; a track with less is fading or absent
    min_presence: float = 0.51  # below it, the presence in one block is mostly chance
    smoothing_blocks: int = 32  # time constant of the mean presence
    cusum_drift: float = 0.02  # an alternative's lead in presence that is tolerated per block
    cusum_threshold: float = 0.4  # accumulated lead at which the check fails
    # Display only, not fitted: three times the background power, which noise reaches in about 7% of bins.
    min_matched_prominence: float = 0.75


class ChangeParameters(NamedTuple):
    """The test for a rise of short-term over long-term power in any bins."""

    short_term_blocks: int = 2  # time constant
    long_term_blocks: int = 32  # time constant
    rise_ratio: float = 4.0  # short-term over long-term power, which stationary noise reaches in one bin of 100,000
    change_threshold: float = 1.5  # excess over `rise_ratio`, summed over all bins


DEFAULT_SCORE_PARAMETERS = ScoreParameters()
DEFAULT_REFINEMENT_PARAMETERS = RefinementParameters()
DEFAULT_PRESENCE_PARAMETERS = PresenceParameters()
DEFAULT_CHANGE_PARAMETERS = ChangeParameters()

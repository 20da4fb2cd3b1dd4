"""The improvement of a separator over microphone 0, by BSS Eval (Vincent, Gribonval and Févotte 2006)."""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import fast_bss_eval
import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.accuracy.score import CONVERGENCE_TIME_S, DITHER_AMPLITUDE
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from earmark.engine.offline_separation import OfflineSeparation
from earmark.index.ingest.add import add
from earmark.index.library import Library
from earmark.index.media.reference_reader import FileReferenceReader

CONVERGED_SPAN = slice(CONVERGENCE_TIME_S * SAMPLE_RATE_HZ, None)
BLOCK_LENGTH = 3 * SAMPLE_RATE_HZ
MIN_ENERGY_RATIO = 1e-12  # keeps the metrics finite


class SeparationResult(NamedTuple):
    streams: Samples  # (streams, samples): what `earmark separate` would write
    cpu_time_s: float


class Improvements(NamedTuple):
    """One value for each source."""

    sdr_db: np.ndarray
    sir_db: np.ndarray


def separate_mixture(mixture: Samples, *, known_track: Path | None = None, method: str = "wiener") -> SeparationResult:
    """Separate `mixture`, of shape (samples, channels), with a library that is empty or holds `known_track`."""
    blocks = np.array_split(mixture.astype(np.float32), max(1, len(mixture) // BLOCK_LENGTH))
    channel_count = mixture.shape[1]
    with tempfile.TemporaryDirectory() as library_directory, Library(library_directory) as library:
        if known_track:
            add(library, known_track)
        with library.open_snapshot() as snapshot:
            start_cpu_time_s = time.process_time()
            separation = OfflineSeparation(snapshot, blocks, SAMPLE_RATE_HZ, channel_count, method, FileReferenceReader)
            outputs = np.concatenate(list(separation)).T
            streams = outputs[list(separation.source_kinds)]
            return SeparationResult(streams, time.process_time() - start_cpu_time_s)


def compute_improvements(
    sources: Samples, mixture: Samples, streams: Samples, span: slice = CONVERGED_SPAN
) -> Improvements:
    """Assign each source one stream for the whole `span`, and score it. A source without a stream scores 0 dB.

    Args:
        sources: Source images at microphone 0, with the shape (sources, samples).
        mixture: Shape (samples, channels).
        streams: Shape (streams, samples).
    """
    estimates = np.concatenate([mixture.T[:1], streams])[:, span]  # the first is the baseline
    estimates = estimates + DITHER_AMPLITUDE * np.random.default_rng(0).standard_normal(estimates.shape[1])
    # The fractions of each estimate's energy in the subspace of one source, and of all: (sources, estimates) each.
    energy_ratios = fast_bss_eval.numpy.metrics.square_cosine_metrics(sources[:, span].astype(float), estimates)
    target_ratio, total_ratio = np.clip(energy_ratios, MIN_ENERGY_RATIO, 1 - MIN_ENERGY_RATIO)
    sdr_db = 10 * np.log10(target_ratio / (1 - target_ratio))
    sir_db = 10 * np.log10(target_ratio / np.abs(total_ratio - target_ratio + MIN_ENERGY_RATIO))

    source_indices, stream_indices = linear_sum_assignment(sdr_db[:, 1:] - sdr_db[:, :1], maximize=True)
    improvements = Improvements(sdr_db=np.zeros(len(sources)), sir_db=np.zeros(len(sources)))
    for improvement_db, metric_db in zip(improvements, (sdr_db, sir_db), strict=True):
        improvement_db[source_indices] = metric_db[source_indices, stream_indices + 1] - metric_db[source_indices, 0]
    return improvements

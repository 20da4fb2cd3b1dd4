"""Compiling or loading every numba kernel ahead of its first use, so that none stalls live recognition."""

import tempfile
from contextlib import closing

import numpy as np

from earmark.dsp.constants import BAND_COUNT, BIN_COUNT, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.matching.cross_correlation import QueryTemplateBuilder
from earmark.dsp.separation import registry
from earmark.dsp.sounds.matcher import SoundMatcher
from earmark.dsp.types import Samples
from earmark.engine.pipeline import Controls, Pipeline
from earmark.index.library import Library
from earmark.index.track import Track

TRACK_DURATION_S = 6  # long enough for the engine to find the track, follow it and reach the cheap presence check
TEMPORARY_ROOT = "/dev/shm"  # the disk may be full


def warm_up_kernels() -> None:
    """Run every kernel once. This fills numba's cache on disk, or loads from it."""
    noise = np.random.default_rng(0).standard_normal((TRACK_DURATION_S * SAMPLE_RATE_HZ, 1), np.float32)
    # A real library is needed: to numba, its read-only arrays are types of their own.
    with tempfile.TemporaryDirectory(dir=TEMPORARY_ROOT) as directory, Library(directory) as library:
        _add_track(library, noise)
        with library.open_snapshot() as snapshot, closing(Pipeline(SAMPLE_RATE_HZ, 1)) as pipeline:
            pipeline.process_block(noise, Controls(snapshot, report_matched_peaks=True))
            pipeline.finish_stream()
    # Only the search for clips uses a pitch tolerance.
    QueryTemplateBuilder(np.zeros((1, BAND_COUNT), np.float32), peaks_per_group=1, pitch_tolerance=0.01)
    SoundMatcher(()).push(np.zeros((1, BIN_COUNT), np.complex64))  # a sound can be learned at any time
    registry.warm_up_kernels()


def _add_track(library: Library, samples: Samples) -> None:
    peaks = extract_peaks([samples[:, 0]])
    with library.begin_write() as transaction:
        track_key = transaction.add_peaks(peaks.tobytes())
        transaction.put_metadata(track_key, Track(id="", path=None, title=""))
        transaction.update_segments()

"""An in-memory index, and a driver for the pipeline, for tests of the engine."""

import numpy as np

from earmark.dsp.constants import FRAMES_PER_GROUP, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.engine.events import Moved, Started, Stopped
from earmark.engine.identification import compute_clip_likelihood, compute_clip_spectra
from earmark.engine.pipeline import Controls, Pipeline
from earmark.engine.protocols import EmptyIndex
from earmark.index.track import Track


class UnhashedIndex(EmptyIndex):
    """A `FingerprintIndex` without hash tables. Keys count from 1, in the order of `add_track`."""

    def __init__(self):
        self.track_keys = []
        self._tracks = {}
        self._peaks = {}

    def add_track(self, title, samples, album=None):
        track_key = len(self.track_keys) + 1
        self.track_keys.append(track_key)
        self._tracks[track_key] = create_track(title, samples, album)
        self._peaks[track_key] = extract_peaks([samples])
        self.frame_count += len(self._peaks[track_key]) * FRAMES_PER_GROUP
        return track_key

    def get_track(self, track_key):
        return self._tracks.get(track_key)

    def get_peaks(self, track_key):
        return self._peaks.get(track_key, super().get_peaks(track_key))


def create_track(title, samples, album=None):
    return Track(f"{title} {album}", f"/{album}/{title}", title, album=album, duration=len(samples) / SAMPLE_RATE_HZ)


def store_track(library, title, samples, album=None):
    with library.begin_write() as transaction:
        track_key = transaction.add_peaks(extract_peaks([samples]).tobytes())
        transaction.put_metadata(track_key, create_track(title, samples, album))
        transaction.update_segments()


def compute_likelihood(samples):
    return compute_clip_likelihood(compute_clip_spectra([samples[:, None]], SAMPLE_RATE_HZ))


def run_pipeline(library, samples, *, split_indices=(), sample_rate_hz=SAMPLE_RATE_HZ, controls=None, **options):
    """Return the `BlockResult` of each part of `(samples, channels)`, and that of the end of the stream."""
    with library.open_snapshot() as snapshot:
        pipeline = Pipeline(sample_rate_hz, samples.shape[1], **options)
        block_controls = Controls(snapshot, **(controls or {}))
        results = [pipeline.process_block(block, block_controls) for block in np.split(samples, split_indices)]
        return [*results, pipeline.finish_stream()]


def collect_events(results):
    return [event for result in results for event in result.events]


def summarize_plays(events):
    """Return the public play events as text, such as "Started First, Stopped First"."""
    play_events = (event for event in events if isinstance(event, Started | Moved | Stopped))
    return ", ".join(f"{type(event).__name__} {event.track.title}" for event in play_events)

"""What the engine needs from its caller. `index` implements these protocols without importing them."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Protocol

import numpy as np

from earmark.dsp.constants import PEAKS_PER_GROUP
from earmark.dsp.fingerprint.hash_table import HashSegment
from earmark.dsp.sounds.template import SoundTemplate
from earmark.dsp.types import Peaks, Samples
from earmark.index.track import Track


class FingerprintIndex(Protocol):
    """An immutable view of the reference tracks, addressed by integer keys in the order of insertion."""

    @property
    def track_keys(self) -> Sequence[int]:
        """The keys of all tracks, in ascending order."""

    @property
    def frame_count(self) -> int:
        """The total length of all tracks, in STFT frames."""

    @property
    def segments(self) -> Sequence[HashSegment]:
        """The hash tables. They may omit the newest tracks and still hold removed ones."""

    @property
    def sound_templates(self) -> Mapping[int, SoundTemplate]:
        """The templates of the learned sounds that have one, by track key."""

    def get_track(self, track_key: int) -> Track | None:
        """Return the metadata of a track, or None if the key is absent."""

    def get_peaks(self, track_key: int) -> Peaks:
        """Return the fingerprint of a track, which has no rows if the key is absent."""

    def find_track_version(self, remote_track_key: int, version: str) -> int | None:
        """Return the local key of a shard's track, or None if this index does not hold that `version` of it."""


class EmptyIndex:
    """A `FingerprintIndex` without tracks."""

    track_keys: Sequence[int] = ()
    frame_count = 0
    segments: Sequence[HashSegment] = ()
    sound_templates: Mapping[int, SoundTemplate] = MappingProxyType({})

    def get_track(self, track_key: int) -> Track | None:
        return None

    def get_peaks(self, track_key: int) -> Peaks:
        return np.empty((0, PEAKS_PER_GROUP + 1), np.uint16)

    def find_track_version(self, remote_track_key: int, version: str) -> int | None:
        return None


class ReferenceReader(Protocol):
    """The audio of one track at the engine's sample rate, as the reference signal for echo cancellation."""

    def read_samples(self, start_sample: int, sample_count: int) -> Samples:
        """Return the mid and, if any, side signal as `(1 or 2, sample_count)`, zero outside the track."""

    def close(self) -> None:
        """Release the track's file."""


ReferenceReaderFactory = Callable[[Track, int, int], ReferenceReader]
"""Called with `(track, start_sample, lookback_samples)`. Reads never begin more than `lookback_samples` back."""

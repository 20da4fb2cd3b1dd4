"""The view of an index that the track recognizers search."""

from collections.abc import Mapping

from earmark.dsp.sounds.template import SoundTemplate
from earmark.dsp.types import Peaks
from earmark.engine.protocols import FingerprintIndex
from earmark.index.track import Track


class _IndexWithoutSounds:
    """Presents the sounds that have templates like removed tracks, which have hashes but no peaks."""

    def __init__(self, index: FingerprintIndex) -> None:
        self.track_keys = [track_key for track_key in index.track_keys if track_key not in index.sound_templates]
        self.frame_count = index.frame_count
        self.segments = index.segments
        self.sound_templates: Mapping[int, SoundTemplate] = {}
        self._index = index

    def get_track(self, track_key: int) -> Track | None:
        return None if track_key in self._index.sound_templates else self._index.get_track(track_key)

    def get_peaks(self, track_key: int) -> Peaks:
        peaks = self._index.get_peaks(track_key)
        return peaks[:0] if track_key in self._index.sound_templates else peaks

    def find_track_version(self, remote_track_key: int, version: str) -> int | None:
        return self._index.find_track_version(remote_track_key, version)


def exclude_sounds(index: FingerprintIndex) -> FingerprintIndex:
    """Return `index` without the sounds that `SoundDetector` finds, so that none can displace a track."""
    return _IndexWithoutSounds(index) if index.sound_templates else index

"""Matching of files to the tracks of a library, so that moved and retagged files keep their ids."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

from earmark.dsp.fingerprint.peaks import decode_peaks, get_peak_band
from earmark.dsp.types import Peaks
from earmark.index.ingest.file_identity import compute_partial_hash, compute_peak_overlap
from earmark.index.library import Library
from earmark.index.media.sidecar_files import SidecarFinder

# Fingerprints of equal length that share this fraction of their peaks are of the same audio. Under another FFT, the
# overlap was above 0.99 for music and down to 0.9 for 16-bit test tones. For unrelated music it is about 0.03.
MIN_PEAK_OVERLAP = 0.9

# Frame groups that are sampled to index a fingerprint. One unchanged sample suffices to find it again.
SKETCH_SIZE = 8

_Value = TypeVar("_Value")


class _SketchEntry(NamedTuple):
    group_count: int
    group_index: int
    strongest_band: int


class ChangeDetector:
    """Compares files with the library as it was when this object was created. Hold the writer lock meanwhile.

    A track is *stale* if its file has changed or disappeared since it was read. A file that matches a stale track takes
    over its id. Each track is matched at most once, so a second copy of a file becomes a new track.

    Attributes:
        tracks: Every track by its key.
        identities: The identity of each track that was read from a file, by its key.
    """

    def __init__(self, library: Library, sidecar_finder: SidecarFinder) -> None:
        self.tracks = library.tracks()
        self.identities = library.get_file_identities()
        self._library = library
        self._sidecar_finder = sidecar_finder
        self._paths = {track_key: self.tracks[track_key].path or "" for track_key in self.identities}
        self._keys_by_path = _group_keys(self._paths.items())
        self._matched_keys: set[int] = set()

    def is_known_path(self, path: str) -> bool:
        """Return whether any track was read from `path`."""
        return path in self._keys_by_path

    def find_unchanged_keys(self, path: str) -> list[int]:
        """Return the track keys of the file at `path`, or none if it is new or has changed."""
        stat_signature = self._sidecar_finder.compute_stat_signature(path)
        track_keys = self._keys_by_path.get(path, ())
        return [key for key in track_keys if self.identities[key].stat_signature == stat_signature]

    def match_moved_file(self, path: str) -> int | None:
        """Match a file that was only moved or renamed to its track, without decoding it, and return the track key."""
        if not self._missing_keys_by_partial_hash or self.is_known_path(path):
            return None
        # A cue sheet may split the file, and reading a FIFO would block.
        if self._sidecar_finder.find_sidecar_files(path).cue_sheet_paths or not os.path.isfile(path):
            return None
        try:
            partial_hash = compute_partial_hash(path)
        except OSError:
            return None  # extraction reports the cause
        return self._match_first(self._missing_keys_by_partial_hash.get(partial_hash, ()))

    def match_audio(self, path: str, audio_hash: str, peaks: bytes) -> int | None:
        """Match a decoded track to a stale track with the same audio, and return the track key.

        A track of the same `path` is preferred to any other, and then identical peaks to overlapping ones.
        """
        if not self._stale_signatures:
            return None
        fingerprint = decode_peaks(peaks)
        same_path_keys = [key for key in self._keys_by_path.get(path, ()) if key in self._stale_signatures]
        identical_keys = self._stale_keys_by_audio_hash.get(audio_hash, ())
        # Track keys start at 1.
        return (
            self._match_first(key for key in same_path_keys if key in identical_keys)
            or self._match_by_overlap(fingerprint, same_path_keys)
            or self._match_first(identical_keys)
            or self._match_by_overlap(fingerprint, self._find_similar_keys(fingerprint))
        )

    def get_unmatched_paths(self) -> dict[int, str]:
        """Return the stored path of each stale track that no file has matched, by track key."""
        return {key: self._paths[key] for key in self._stale_signatures if key not in self._matched_keys}

    def _match_first(self, track_keys: Iterable[int]) -> int | None:
        for track_key in track_keys:
            if track_key not in self._matched_keys:
                self._matched_keys.add(track_key)
                return track_key
        return None

    def _match_by_overlap(self, peaks: Peaks, track_keys: Iterable[int]) -> int | None:
        overlaps = {}
        # Snapshots are short-lived here: an open one keeps LMDB from reusing the pages that later commits free.
        with self._library.open_snapshot() as snapshot:
            for track_key in sorted(set(track_keys) - self._matched_keys):
                stored_peaks = snapshot.get_peaks(track_key)
                if len(stored_peaks) == len(peaks):
                    overlaps[track_key] = compute_peak_overlap(peaks, stored_peaks)
        ranked_keys = sorted(overlaps, key=lambda key: -overlaps[key])
        return self._match_first(key for key in ranked_keys if overlaps[key] >= MIN_PEAK_OVERLAP)

    def _find_similar_keys(self, peaks: Peaks) -> list[int]:
        """Return the stale tracks that share a sketch entry with `peaks`, to avoid comparing it with all of them."""
        return [key for entry in _compute_sketch(peaks) for key in self._stale_keys_by_sketch_entry.get(entry, ())]

    @cached_property
    def _stale_signatures(self) -> dict[int, str | None]:
        """The current stat signature at each stale track's path, which is None if the file is missing."""
        resolve_directory = cache(os.path.realpath)
        signatures: dict[int, str | None] = {}
        for track_key, path in self._paths.items():
            directory = os.path.dirname(path)
            # A directory that was replaced by a symbolic link has moved, although the former path still works.
            has_moved = resolve_directory(directory) != directory
            signatures[track_key] = None if has_moved else self._sidecar_finder.compute_stat_signature(path)
        return {key: current for key, current in signatures.items() if current != self.identities[key].stat_signature}

    @cached_property
    def _missing_keys_by_partial_hash(self) -> dict[str, list[int]]:
        missing_keys = [key for key, signature in self._stale_signatures.items() if signature is None]
        partial_hashes = ((key, self.identities[key].partial_hash) for key in missing_keys)
        return _group_keys((key, partial_hash) for key, partial_hash in partial_hashes if partial_hash)

    @cached_property
    def _stale_keys_by_audio_hash(self) -> dict[str, list[int]]:
        return _group_keys((key, self.identities[key].audio_hash) for key in self._stale_signatures)

    @cached_property
    def _stale_keys_by_sketch_entry(self) -> dict[_SketchEntry, list[int]]:
        with self._library.open_snapshot() as snapshot:
            return _group_keys(
                (key, entry) for key in self._stale_signatures for entry in _compute_sketch(snapshot.get_peaks(key))
            )


def _compute_sketch(peaks: Peaks) -> list[_SketchEntry]:
    """Sample the band of the most salient peak in about `SKETCH_SIZE` evenly spaced frame groups."""
    group_count = len(peaks)
    stride = max(1, group_count // SKETCH_SIZE)
    group_indices = range(stride // 2, group_count, stride)
    return [_SketchEntry(group_count, index, get_peak_band(int(peaks[index, 0]))) for index in group_indices]


def _group_keys(pairs: Iterable[tuple[int, _Value]]) -> dict[_Value, list[int]]:
    """Invert `(track_key, value)` pairs."""
    keys_by_value = defaultdict(list)
    for track_key, value in pairs:
        keys_by_value[value].append(track_key)
    return dict(keys_by_value)

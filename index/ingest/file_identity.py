"""The evidence that a file is a known track."""

import os

import numpy as np

from earmark.dsp.fingerprint.peaks import unpack_peaks
from earmark.dsp.types import IndexArray, Peaks
from earmark.index.digest import compute_digest
from earmark.index.paths import StrPath

# Read at each of three offsets: distinguishes files at the cost of a few network reads. Part of the library format.
PARTIAL_HASH_CHUNK_BYTES = 1 << 16

# In a steady tone, rounding errors decide which frame is the local maximum. For a 440 Hz sine under two FFTs, this
# tolerance raises the overlap from 0.64 to 0.98.
PEAK_TOLERANCE_FRAMES = 4

_FRAME_BITS = 32


def compute_partial_hash(path: str) -> str:
    """Return the digest of a file's size and of a chunk from its start, its middle and its end."""
    with open(path, "rb") as file:
        size_bytes = file.seek(0, os.SEEK_END)
        offsets = (0, size_bytes // 2, max(0, size_bytes - PARTIAL_HASH_CHUNK_BYTES))
        chunks = [os.pread(file.fileno(), PARTIAL_HASH_CHUNK_BYTES, offset) for offset in offsets]
    return compute_digest(b"%d" % size_bytes + b"".join(chunks))


def compute_peak_overlap(first: Peaks, second: Peaks) -> float:
    """Return the fraction of one fingerprint's peaks that the other shares, in whichever direction it is smaller.

    A peak is shared if the other has one in the same band within `PEAK_TOLERANCE_FRAMES`. Ranks and classes are
    ignored, since rounding errors change those first.
    """
    first_positions = _compute_peak_positions(first)
    second_positions = _compute_peak_positions(second)
    if not len(first_positions) or not len(second_positions):
        return 0.0
    return min(
        _compute_shared_fraction(first_positions, second_positions),
        _compute_shared_fraction(second_positions, first_positions),
    )


def get_filesystem_id(path: StrPath) -> int:
    """Return an id that distinguishes a mounted disk or share from the file system of its mount point."""
    return os.statvfs(path).f_fsid


def _compute_peak_positions(peaks: Peaks) -> IndexArray:
    """Return sorted integers that differ by the frame distance within a band, and by far more across bands."""
    unpacked = unpack_peaks(peaks)
    return np.sort(unpacked.bands << _FRAME_BITS | unpacked.frames)


def _compute_shared_fraction(positions: IndexArray, other_positions: IndexArray) -> float:
    window_starts = np.searchsorted(other_positions, positions - PEAK_TOLERANCE_FRAMES, side="left")
    window_ends = np.searchsorted(other_positions, positions + PEAK_TOLERANCE_FRAMES, side="right")
    return float(np.mean(window_starts < window_ends))

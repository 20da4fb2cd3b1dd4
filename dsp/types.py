"""Array and value types that are shared across packages. Importing them does not load numba."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]
ComplexArray = NDArray[np.complex64]
IndexArray = NDArray[np.int64]

Samples = NDArray[np.float32]
"""PCM audio, with full scale at 1.0."""

Spectra = NDArray[np.complex64]
"""`(..., frames, BIN_COUNT)`: STFT frames."""

BandLevels = NDArray[np.float32]
"""`(frames, BAND_COUNT)`: the natural logarithm of each band's magnitude, in nepers."""

Peaks = NDArray[np.uint16]
"""`(groups, PEAKS_PER_GROUP + 1)`: a reference fingerprint. `fingerprint.peaks` defines the format."""

QueryPeaks = NDArray[np.int32]
"""`(blocks, QUERY_PEAKS_PER_BLOCK)`, most likely first: `band * FRAMES_PER_BLOCK + frame in block`, or 0 if empty."""

Hashes = NDArray[np.uint32]
"""Hashes of peak pairs."""

Llrs = NDArray[np.float32]
"""`(frames, PEAK_CLASS_COUNT * BAND_COUNT)`: the log-likelihood ratio for a track with a peak of that class there."""

FrameScores = NDArray[np.float32]
"""`(frames,)`: each query frame's evidence for one track at one alignment."""

ArrayGeometry = tuple[tuple[float, float, float], ...]
"""Each channel's microphone as `(x, y, z)`, in meters. Azimuths count from the x axis towards the y axis."""


class MatchedPeak(NamedTuple):
    """A reference peak that was detected in the query, in the query's time and frequency."""

    time_s: float
    frequency_hz: float

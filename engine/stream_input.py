"""What the stream stage passes to recognition."""

from typing import NamedTuple

from earmark.dsp.spectral.lazy_spectra import LazySpectra


class StreamInput(NamedTuple):
    """One frame block of one stream."""

    frames: LazySpectra  # (frames, BIN_COUNT)
    stationary_frame_count: int  # frames since the spectrum last changed

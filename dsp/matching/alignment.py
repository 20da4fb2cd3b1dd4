"""The mapping between query and reference, and the projection of reference peaks onto query frames."""

from typing import NamedTuple, Self

import numpy as np

from earmark.dsp.constants import FRAMES_PER_GROUP, PEAKS_PER_GROUP
from earmark.dsp.fingerprint.peaks import get_peak_frame
from earmark.dsp.kernels.jit import compile_inline, compile_kernel, register_helpers
from earmark.dsp.types import IndexArray, Peaks

register_helpers(get_peak_frame)

WARP_DECIMALS = 4  # speed and pitch are rounded to this precision wherever they are cache keys


class Alignment(NamedTuple):
    """A linear map from query frames to reference frames, and a frequency ratio."""

    offset_frames: float  # the reference frame at query frame 0
    speed: float = 1.0  # reference frames per query frame
    pitch: float = 1.0  # query frequency over reference frequency

    def get_reference_frame(self, query_frame: float) -> float:
        return self.offset_frames + self.speed * query_frame

    def shift_offset(self, frames: float) -> Self:
        """Return the alignment that is `frames` further into the reference."""
        return type(self)(self.offset_frames + frames, self.speed, self.pitch)

    def change_warp(self, speed: float, pitch: float, pivot_frame: float) -> Self:
        """Return the alignment with `speed` and `pitch` that agrees with this one at query frame `pivot_frame`."""
        return type(self)(self.get_reference_frame(pivot_frame) - speed * pivot_frame, speed, pitch)


@compile_inline
def find_group_range(reference_start: float, speed: float, frame_count: int, group_count: int) -> tuple[int, int]:
    """Return the half-open range of frame groups whose peaks may project onto `frame_count` query frames.

    Args:
        reference_start: The reference frame at the first of those query frames.
        speed: Reference frames per query frame.
        frame_count: Number of query frames.
        group_count: Length of the reference, in frame groups.
    """
    first_group = int(np.floor((reference_start - 1) / FRAMES_PER_GROUP))
    last_group = int(np.floor((reference_start + frame_count * speed) / FRAMES_PER_GROUP))
    return max(0, first_group), min(group_count, last_group + 1)


@compile_inline
def project_peak_frame(group: int, peak: int, reference_start: float, inverse_speed: float) -> int:
    """Return the query frame nearest to a peak of `group`, counted from the one at `reference_start`."""
    reference_frame = group * FRAMES_PER_GROUP + get_peak_frame(peak)
    return int(np.floor((reference_frame - reference_start) * inverse_speed + 0.5))


@compile_kernel
def list_visible_peaks(
    peaks: Peaks, reference_start: float, speed: float, frame_count: int
) -> tuple[IndexArray, IndexArray]:
    """Return the query frames and the packed values of the peaks that project onto `frame_count` query frames."""
    start_group, end_group = find_group_range(reference_start, speed, frame_count, len(peaks))
    frames = np.empty(max(0, end_group - start_group) * PEAKS_PER_GROUP, np.int64)
    values = np.empty_like(frames)
    peak_count = 0
    for group in range(start_group, end_group):
        for peak in peaks[group, :PEAKS_PER_GROUP]:
            frame = project_peak_frame(group, peak, reference_start, 1 / speed)
            if peak and 0 <= frame < frame_count:
                frames[peak_count] = frame
                values[peak_count] = peak
                peak_count += 1
    return frames[:peak_count], values[:peak_count]

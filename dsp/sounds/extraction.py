"""From the recording of a sound to its template: trimming, segmentation and the selection of partials."""

from collections.abc import Iterator

import numpy as np

from earmark.dsp.constants import BAND_COUNT, HOP_LENGTH, WINDOW_LENGTH
from earmark.dsp.sounds.levels import MIN_BAND, SILENCE_LEVEL, compute_total_levels, dilate_levels
from earmark.dsp.sounds.template import (
    HARMONIC_RATIOS,
    LEADING_FRAMES,
    LEVEL_RANGE,
    MAX_PARTIAL_COUNT,
    MAX_SEGMENT_FRAMES,
    PARTIAL_RANGE,
    TRAILING_FRAMES,
    SoundSegment,
    SoundTemplate,
)
from earmark.dsp.spectral.filterbank import (
    BAND_CENTER_BINS,
    compute_band_levels,
    compute_local_means,
    get_shifted_bands,
)
from earmark.dsp.spectral.stft import compute_spectra
from earmark.dsp.types import BandLevels, FloatArray, IndexArray, Samples

# Levels are in nepers of 8.7 dB. These values were set by inspecting templates, and are not fitted.
BACKGROUND_FRAMES = 3  # at each end of a recording, from which its background is estimated
BACKGROUND_MARGIN = 1.9  # 16 dB, which stationary noise does not reach
MIN_BACKGROUND_DEPTH = 1.2  # below the recording's maximum; anything stronger at both ends is the sound itself
AUDIBLE_RANGE = 4.0  # below the recording's maximum; the ends of a recording are trimmed to it
MIN_PARTIAL_DISTANCE = 4  # bands
SIDELOBE_RADIUS = 24  # bands over which an abrupt onset spreads a partial ...
SIDELOBE_DEPTH = 1.5  # ... at this much below it
ABSENT_HARMONIC_DEPTH = 3.0  # below its partial

# A tune is distinctive after a few notes, so its segments are short and it is detected early. A beeper has only its
# rhythm, so its segments are as long as possible.
MIN_SEGMENT_FRAMES = 32
DISTINCTIVE_PITCH_COUNT = 4
NOTE_RANGE = 2.0  # below the recording's maximum, of a partial that counts as a note
MIN_NOTE_FRAMES = 2


def trim_recording(samples: Samples) -> tuple[Samples, FloatArray]:
    """Remove the background before and after the sound in mono `samples`.

    Returns:
        The sound, which is empty if there is none, and the `(BAND_COUNT,)` levels that exceed its background.
    """
    levels = compute_band_levels(compute_spectra(np.pad(samples, WINDOW_LENGTH // 2)))
    gate_levels = _estimate_background(levels) + np.float32(BACKGROUND_MARGIN)
    is_audible = levels > np.maximum(gate_levels, levels[:, MIN_BAND:].max() - AUDIBLE_RANGE)
    (active_frames,) = np.nonzero(is_audible[:, MIN_BAND:].any(axis=1))
    if not len(active_frames):
        return samples[:0], gate_levels
    return samples[active_frames[0] * HOP_LENGTH : (active_frames[-1] + 1) * HOP_LENGTH], gate_levels


def extract_template(sound: Samples, gate_levels: FloatArray) -> SoundTemplate:
    """Return the template of the results of `trim_recording`. It is empty if no partial exceeds `gate_levels`."""
    padding = WINDOW_LENGTH // 2 + HOP_LENGTH * np.array([LEADING_FRAMES, TRAILING_FRAMES])
    levels = compute_band_levels(compute_spectra(np.pad(sound, padding)))
    max_level = float(levels[:, MIN_BAND:].max())
    min_levels = np.maximum(gate_levels, max_level - PARTIAL_RANGE)
    segments = []
    for start_frame, end_frame in _split_into_segments(levels, max_level):
        segment_levels = levels[start_frame:end_frame]
        bands = _select_partials(segment_levels, min_levels)
        if len(bands):
            segments.append(_create_segment(start_frame - LEADING_FRAMES, segment_levels, bands))
    return tuple(segments)


def _estimate_background(levels: BandLevels) -> FloatArray:
    """Return the level of what is present both at the start and at the end, as `(BAND_COUNT,)`."""
    edge_count = WINDOW_LENGTH // HOP_LENGTH // 2  # frames that overlap the padding
    ends = levels[edge_count:][:BACKGROUND_FRAMES], levels[:-edge_count][-BACKGROUND_FRAMES:]
    if len(ends[0]):
        end_levels = np.stack([end.max(axis=0) for end in ends])
        background: FloatArray = np.maximum(end_levels, compute_local_means(end_levels)).min(axis=0)
        if background[MIN_BAND:].max() < levels[:, MIN_BAND:].max() - MIN_BACKGROUND_DEPTH:
            return background
    return np.full(BAND_COUNT, SILENCE_LEVEL, np.float32)


def _split_into_segments(levels: BandLevels, max_level: float) -> Iterator[tuple[int, int]]:
    """Yield the start and end frames of segments that cover `levels`. The last may overlap its predecessor."""
    is_note = levels[:, MIN_BAND:].max(axis=1) > max_level - NOTE_RANGE
    dominant_bands = np.where(is_note, MIN_BAND + levels[:, MIN_BAND:].argmax(axis=1), 0)
    start_frame = 0
    while start_frame < len(levels):
        end_frame = start_frame + _count_segment_frames(dominant_bands[start_frame:])
        if end_frame > len(levels):
            start_frame = max(0, len(levels) - _count_segment_frames(dominant_bands[::-1]))
        yield start_frame, min(end_frame, len(levels))
        start_frame = end_frame


def _count_segment_frames(dominant_bands: IndexArray) -> int:
    """Return the length of the shortest distinctive segment at the start of `dominant_bands`, in which 0 is a rest."""
    frame_counts: dict[int, int] = {}  # by the band of a pitch
    for frame, band in enumerate(dominant_bands[:MAX_SEGMENT_FRAMES].tolist()):
        if band:
            pitch_band = next((other for other in frame_counts if abs(other - band) < MIN_PARTIAL_DISTANCE), band)
            frame_counts[pitch_band] = frame_counts.get(pitch_band, 0) + 1
        pitch_count = sum(frame_count >= MIN_NOTE_FRAMES for frame_count in frame_counts.values())
        if pitch_count >= DISTINCTIVE_PITCH_COUNT:
            return min(max(frame + TRAILING_FRAMES, MIN_SEGMENT_FRAMES), MAX_SEGMENT_FRAMES)
    return MAX_SEGMENT_FRAMES


def _select_partials(levels: BandLevels, min_levels: FloatArray) -> IndexArray:
    """Return the bands of the partials with the most energy, in that order."""
    peak_frames = levels.argmax(axis=0)
    peak_levels = levels.max(axis=0)
    energies = np.exp(2 * (levels - peak_levels.max())).sum(axis=0)
    is_eligible = peak_levels > min_levels
    is_eligible[:MIN_BAND] = False
    is_eligible[-MIN_BAND:] = False  # resamplers and codecs attenuate the highest bands
    bands: list[int] = []
    while is_eligible.any() and len(bands) < MAX_PARTIAL_COUNT:
        band = int(np.argmax(np.where(is_eligible, energies, -1)))
        bands.append(band)
        distances = np.abs(BAND_CENTER_BINS - BAND_CENTER_BINS[band])
        is_sidelobe = (distances <= SIDELOBE_RADIUS) & (peak_levels < levels[peak_frames, band] - SIDELOBE_DEPTH)
        is_eligible &= ~is_sidelobe & (np.abs(np.arange(BAND_COUNT) - band) >= MIN_PARTIAL_DISTANCE)
    return np.array(bands, np.int64)


def _create_segment(start_frame: int, levels: BandLevels, bands: IndexArray) -> SoundSegment:
    levels = levels - levels[:, bands].max()
    peak_frames = levels[:, bands].argmax(axis=0)
    peak_levels = levels[peak_frames, bands]
    harmonic_bands = np.stack([get_shifted_bands(ratio)[bands] for ratio in HARMONIC_RATIOS], axis=1)
    harmonic_levels = dilate_levels(levels).max(axis=0)[harmonic_bands]
    is_absent = harmonic_levels < peak_levels[:, None] - ABSENT_HARMONIC_DEPTH
    is_absent &= (harmonic_bands >= MIN_BAND) & (harmonic_bands < BAND_COUNT - MIN_BAND)
    return SoundSegment(
        start_frame=start_frame,
        bands=bands,
        levels=np.maximum(levels[:, bands].T, np.float32(-LEVEL_RANGE)),
        total_levels=np.maximum(compute_total_levels(levels), np.float32(-LEVEL_RANGE)),
        prominences=peak_levels - compute_local_means(levels)[peak_frames, bands],
        absent_bands=harmonic_bands * is_absent,
    )

"""The evidence for and against a segment at given alignments, for each of its partials. Levels are in nepers.

A room gives each partial its own gain and a decay, and other sources can only add to it. So a partial that is weaker
than its envelope predicts, a tone in a gap, and a harmonic that the sound lacks all count against a match.
"""

import numpy as np

from earmark.dsp.constants import BAND_COUNT
from earmark.dsp.sounds.envelopes import CHANGE_LAG, ON_RANGE, VISIBLE_RANGE, EnvelopeModel, normalize_envelopes
from earmark.dsp.sounds.levels import Spectrogram
from earmark.dsp.sounds.template import SoundSegment
from earmark.dsp.spectral.filterbank import get_shifted_bands
from earmark.dsp.types import FloatArray, IndexArray

# The trained weights depend on all of these.
FEATURE_COUNT = 30
PITCHES = (1.0, 0.9985, 1.0015, 0.997, 1.003, 0.995, 1.005)  # a beeper's oscillator drifts with its temperature
NEIGHBOR_OFFSETS = np.array([-1, 1, -11, -8, -5, 5, 8, 11])  # bands: the flanks of a partial, and its background
DYNAMIC_RANGE = 4.5  # below a partial's mean level, so that digital silence looks like a quiet room
TONE_PROMINENCE = 0.8  # over the neighboring bands; less is noise
HARMONIC_RANGE = 3.5  # below a partial; a loudspeaker's distortion adds weaker harmonics
MAX_ERROR = 2.0
MAX_FEATURE = 5.0

_SHIFTED_BANDS = np.stack([get_shifted_bands(pitch) for pitch in PITCHES])
_DETUNINGS = np.array([100 * abs(pitch - 1) for pitch in PITCHES], np.float32)  # percent


def compute_features(
    model: EnvelopeModel, spectrogram: Spectrogram, end_frames: IndexArray, correlations: FloatArray
) -> FloatArray:
    """Return `(alignments, partials, FEATURE_COUNT)`. The first feature is the partial's importance.

    Args:
        end_frames: `(alignments,)`: where the segment ends in `spectrogram`.
        correlations: `(alignments,)`: the matched filter's output there.
    """
    segment = model.segment
    start_frames = end_frames - segment.frame_count
    pitch_bands = _SHIFTED_BANDS[:, segment.bands]
    pitch_envelopes = _gather_envelopes(spectrogram.levels, pitch_bands[None], start_frames, segment)
    pitch_indices = (np.vecdot(pitch_envelopes, model.on_weights) @ model.importances).argmax(axis=1)
    envelopes = pitch_envelopes[np.arange(len(end_frames)), pitch_indices]  # (alignments, partials, frames)

    # From here on, levels are relative to the observed maximum of each partial.
    gains = np.vecdot(envelopes - model.levels, model.on_weights)
    envelopes = np.maximum(envelopes - gains[..., None], -DYNAMIC_RANGE)
    neighbor_bands = pitch_bands[pitch_indices][:, None] + NEIGHBOR_OFFSETS[:, None]
    neighbors = _gather_envelopes(spectrogram.levels, neighbor_bands, start_frames, segment)
    neighbors = np.maximum(neighbors - gains[:, None, :, None], -DYNAMIC_RANGE)
    backgrounds = neighbors[:, 2:].sum(axis=1) / (len(NEIGHBOR_OFFSETS) - 2)
    harmonics = _gather_envelopes(spectrogram.dilated_levels, segment.absent_bands.T[None], start_frames, segment)
    harmonics = np.maximum(harmonics - gains[:, None, :, None], -DYNAMIC_RANGE)
    total_levels = spectrogram.total_levels[start_frames[:, None, None] + np.arange(segment.frame_count)]
    dominances = gains - np.vecdot(total_levels - model.levels, model.on_weights)
    room_gains = gains - model.peak_levels

    columns = [
        *_describe_template(model),
        correlations[:, None],
        _DETUNINGS[pitch_indices, None],
        room_gains - (room_gains @ model.importances)[:, None],
        dominances,
        np.vecdot(envelopes - backgrounds, model.on_weights),
        np.vecdot(envelopes - backgrounds, model.off_weights),
        np.vecdot(np.abs(neighbors[:, 0] - neighbors[:, 1]), model.on_weights),
        np.vecdot(backgrounds, model.on_weights - model.off_weights),
        *_compare_envelopes(model, envelopes, backgrounds),
        *_measure_absent_harmonics(model, harmonics),
    ]
    features = np.empty((*gains.shape, FEATURE_COUNT), np.float32)
    for index, column in zip(range(FEATURE_COUNT), columns, strict=True):
        features[..., index] = column
    return features.clip(-MAX_FEATURE, MAX_FEATURE)


def _gather_envelopes(
    levels: FloatArray, bands: IndexArray, start_frames: IndexArray, segment: SoundSegment
) -> FloatArray:
    """Return `(alignments, variants, partials, frames)`, for `(alignments or 1, variants, partials)` bands."""
    shape = (BAND_COUNT, levels.shape[1] - segment.frame_count + 1, segment.frame_count)
    windows: FloatArray = np.ndarray(shape, np.float32, levels, strides=(*levels.strides, levels.itemsize))
    return windows[bands, start_frames[:, None, None]]


def _describe_template(model: EnvelopeModel) -> list[FloatArray]:
    """Return features that tell how distinctive each partial is."""
    segment = model.segment
    visible_levels = np.maximum(model.typical_levels, -VISIBLE_RANGE)
    return [
        model.importances,
        model.peak_levels,
        np.log(segment.bands / (BAND_COUNT / 4), dtype=np.float32),
        segment.prominences / 2,
        np.log(model.on_weights.max(axis=1)),
        np.log1p(np.abs(visible_levels[:, 1:] - visible_levels[:, :-1]).sum(axis=1)),
        np.vecdot(visible_levels, model.on_weights - model.off_weights),
        np.vecdot(segment.levels - segment.total_levels, model.on_weights),
    ]


def _compare_envelopes(model: EnvelopeModel, envelopes: FloatArray, backgrounds: FloatArray) -> list[FloatArray]:
    """Return features that tell how well `(alignments, partials, frames)` follow the segment's rhythm."""
    off_levels = np.vecdot(envelopes, model.off_weights)
    expected = np.maximum(model.typical_levels, off_levels[..., None])
    changes = envelopes[..., CHANGE_LAG:] - envelopes[..., :-CHANGE_LAG]
    expected_changes = expected[..., CHANGE_LAG:] - expected[..., :-CHANGE_LAG]
    onset_deficits = np.minimum(expected_changes, MAX_ERROR) - np.maximum(changes, 0)
    deficits = (model.levels - np.maximum(envelopes, backgrounds)).clip(0, MAX_ERROR)
    excesses = (envelopes - np.maximum(model.upper_levels, backgrounds + TONE_PROMINENCE)).clip(0, MAX_ERROR)
    # An onset of the partial's own strength, at a time when the segment has none.
    extra_onsets = np.minimum(changes - np.maximum(expected_changes, 0), envelopes[..., CHANGE_LAG:] + MAX_ERROR)
    return [
        np.vecdot(envelopes, model.on_weights) - off_levels,
        np.vecdot(normalize_envelopes(envelopes), normalize_envelopes(expected)),
        np.vecdot(normalize_envelopes(changes), normalize_envelopes(expected_changes)),
        np.vecdot(np.abs(envelopes - model.levels), model.on_weights),
        _find_sustained_maximum(onset_deficits),
        _find_sustained_maximum(extra_onsets),
        np.vecdot(deficits, model.on_weights),
        _find_sustained_maximum(deficits),
        np.vecdot(excesses, model.off_weights),
        _find_sustained_maximum(excesses),
        excesses[..., 0] + excesses[..., 1],
        _find_sustained_maximum(envelopes - np.maximum(model.upper_levels, -ON_RANGE)),
    ]


def _measure_absent_harmonics(model: EnvelopeModel, harmonics: FloatArray) -> list[FloatArray]:
    """Return how strongly the bands of absent harmonics, `(alignments, harmonics, partials, frames)`, follow."""
    is_absent = model.segment.absent_bands.T > 0
    on_levels = np.vecdot(harmonics, model.on_weights)
    contrasts = on_levels - np.vecdot(harmonics, model.off_weights)
    correlations = np.vecdot(normalize_envelopes(harmonics), model.unit_envelopes)
    return [
        (np.minimum(contrasts, on_levels + HARMONIC_RANGE) * is_absent).max(axis=1),
        (correlations * np.maximum(on_levels + HARMONIC_RANGE, 0) * is_absent).max(axis=1),
    ]


def _find_sustained_maximum(values: FloatArray) -> FloatArray:
    """Return the maximum of the means of two consecutive frames."""
    maxima: FloatArray = (values[..., 1:] + values[..., :-1]).max(axis=-1) / 2
    return maxima

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import FRAMES_PER_GROUP, HOP_LENGTH, PEAKS_PER_GROUP, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import (
    MIN_PEAK_BAND,
    PROMINENCE_THRESHOLD,
    STEEP_SLOPE_THRESHOLD,
    WHITENING_FACTOR,
    extract_peaks,
)
from earmark.dsp.fingerprint.peaks import CLASS_SHIFT, count_peaks, get_group_levels, unpack_peaks
from earmark.dsp.kernels.top_k import MAX_SCORE, SCORE_RESOLUTION
from earmark.dsp.spectral.filterbank import compute_band_levels, compute_local_means
from earmark.dsp.spectral.stft import Stft

MUSIC = add_noise(generate_music(0, 10), 20)
LEVELS = compute_band_levels(Stft().push(MUSIC))


@given(st.lists(st.integers(0, len(MUSIC)), max_size=6).map(sorted))
def test_peaks_are_independent_of_block_boundaries(split_indices):
    assert_array_equal(extract_peaks(np.split(MUSIC, split_indices)), extract_peaks([MUSIC]))


@pytest.mark.parametrize("group", [2, 14, 15], ids=["inside a batch", "end of a batch", "start of a batch"])
def test_group_holds_the_most_salient_local_maxima_in_order(group):
    neighbors = np.array([[0, 1, 1, 1, 0], [1, 1, 0, 1, 1], [0, 1, 1, 1, 0]])
    is_maximum = ndimage.maximum_filter(LEVELS, footprint=neighbors) < LEVELS
    is_maximum[:, :MIN_PEAK_BAND] = False
    is_maximum[:, -2:] = False
    saliences = np.where(is_maximum, LEVELS - WHITENING_FACTOR * compute_local_means(LEVELS), -np.inf)
    group_saliences = saliences[group * FRAMES_PER_GROUP : (group + 1) * FRAMES_PER_GROUP].T.ravel()

    positions = extract_peaks([MUSIC])[group, :PEAKS_PER_GROUP] % (1 << CLASS_SHIFT)

    quantized_saliences = np.floor((group_saliences + MAX_SCORE + 1) * SCORE_RESOLUTION)
    assert_array_equal(positions, np.argsort(-quantized_saliences, kind="stable")[:PEAKS_PER_GROUP])


def test_peak_class_encodes_onset_decay_and_prominence():
    frames, bands, classes, _ = unpack_peaks(extract_peaks([MUSIC]), 1, 10)

    peak_levels = LEVELS[frames, bands]
    has_steep_onset = peak_levels - LEVELS[frames - 2, bands] > STEEP_SLOPE_THRESHOLD
    has_steep_decay = peak_levels - LEVELS[frames + 2, bands] > STEEP_SLOPE_THRESHOLD
    is_prominent = peak_levels - compute_local_means(LEVELS)[frames, bands] > PROMINENCE_THRESHOLD
    assert_array_equal(classes, 4 * has_steep_onset + 2 * has_steep_decay + is_prominent)


def test_gain_changes_the_group_levels_but_not_the_peaks():
    soft_peaks = extract_peaks([MUSIC])[:-1]
    loud_peaks = extract_peaks([4 * MUSIC])[:-1]
    assert (soft_peaks[1:, :PEAKS_PER_GROUP] == loud_peaks[1:, :PEAKS_PER_GROUP]).mean() > 0.99
    assert_allclose(get_group_levels(loud_peaks) - get_group_levels(soft_peaks), np.log(4), atol=0.02)


def test_digital_silence_has_no_peaks():
    assert count_peaks(extract_peaks([np.zeros(SAMPLE_RATE_HZ, np.float32)])) == 0


@pytest.mark.parametrize(("sample_count", "group_count"), [(0, 1), (8 * HOP_LENGTH - 1, 1), (8 * HOP_LENGTH, 2)])
def test_fingerprint_covers_the_frame_at_the_end_of_the_signal(sample_count, group_count):
    assert len(extract_peaks([MUSIC[:sample_count]])) == group_count

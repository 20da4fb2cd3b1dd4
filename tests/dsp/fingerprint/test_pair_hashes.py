import numpy as np
import pytest
from numpy.testing import assert_array_equal

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import BAND_COUNT, HOP_LENGTH, PEAK_CLASS_COUNT, PEAKS_PER_GROUP, QUERY_PEAKS_PER_BLOCK
from earmark.dsp.fingerprint.pair_hashes import (
    MIN_HASH_BAND,
    compute_query_hashes,
    compute_reference_hashes,
    select_query_peaks,
)
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.likelihood.buffer import LikelihoodBuffer
from earmark.dsp.spectral.filterbank import get_shifted_bands
from earmark.dsp.spectral.stft import Stft

# The stored hash of a peak in band 300 and, 4 frames later, one in band 200.
PAIR_HASH = (300 << 15 | 200 << 5 | 4) * 2_654_435_761 % 2**32


def test_reference_hash_has_the_stored_format():
    peaks = np.zeros((2, PEAKS_PER_GROUP + 1), np.uint16)
    peaks[1, :2] = [200 << 3 | 5, 300 << 3 | 1]

    hashes, frames = compute_reference_hashes(peaks)

    assert hashes.tolist() == [PAIR_HASH]
    assert frames.tolist() == [13]


@pytest.mark.parametrize(("speed", "pitch", "gap_frames"), [(1.0, 1.0, 4), (0.8, 1.1, 5)])
def test_query_hash_undoes_speed_and_pitch(speed, pitch, gap_frames):
    query_peaks = np.zeros((2, QUERY_PEAKS_PER_BLOCK), np.int32)
    query_peaks[:, 0] = [round(300 * pitch) * 4 + 1, round(200 * pitch) * 4 + (1 + gap_frames) % 4]

    hashes, frames = compute_query_hashes(query_peaks, 12, speed, get_shifted_bands(1 / pitch))

    assert hashes.tolist() == [PAIR_HASH]
    assert frames.tolist() == [1 + gap_frames]


def test_query_peaks_are_the_highest_local_maxima_of_whole_blocks():
    llrs = np.float32(np.random.default_rng(0).integers(-8000, 8000, (7, PEAK_CLASS_COUNT * BAND_COUNT)) / 1024)
    best_llrs = llrs[:4].reshape(4, PEAK_CLASS_COUNT, BAND_COUNT).max(axis=1)
    is_maximum = best_llrs > np.maximum(np.roll(best_llrs, 1, axis=1), np.roll(best_llrs, -1, axis=1))
    is_maximum[:, :MIN_HASH_BAND] = False
    is_maximum[:, -1] = False
    expected = np.argsort(-np.where(is_maximum, best_llrs, -np.inf).T.ravel(), kind="stable")[:QUERY_PEAKS_PER_BLOCK]

    assert_array_equal(select_query_peaks(llrs), [expected])


def test_query_shares_most_hashes_with_its_track_at_the_true_offset():
    music = generate_music(0, 8)
    start_frame = 43
    likelihood = LikelihoodBuffer()
    likelihood.push(Stft().push(music[start_frame * HOP_LENGTH : (start_frame + 32) * HOP_LENGTH]), is_last=True)
    postings = set(zip(*compute_reference_hashes(extract_peaks([music])), strict=True))

    hashes, frames = compute_query_hashes(
        likelihood.get_query_peaks(0), QUERY_PEAKS_PER_BLOCK, 1.0, get_shifted_bands(1.0)
    )

    match_counts = [len(postings & set(zip(hashes, frames + offset, strict=True))) for offset in range(100)]
    assert np.argmax(match_counts) == pytest.approx(start_frame, abs=1)

import numpy as np
import pytest
import soxr

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import FRAMES_PER_BLOCK, HOP_S, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.fingerprint.peaks import unpack_peaks
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.presence_detector import PresenceDetector, find_matched_peaks
from earmark.dsp.parameters import DEFAULT_PRESENCE_PARAMETERS
from earmark.dsp.spectral.filterbank import BAND_CENTER_BINS, BAND_CENTERS_HZ
from earmark.dsp.spectral.stft import Stft

MUSIC = generate_music(0, 20)
PEAKS = extract_peaks([MUSIC])


def find_alarm_frame(signal, alignment, alternatives=()):
    """Return the start of the first block whose presence check fails, or None."""
    detector = PresenceDetector(PEAKS)
    detector.set_alignments(alignment, alternatives)
    spectra = Stft().push(add_noise(signal, 10))
    for start_frame in range(0, len(spectra), FRAMES_PER_BLOCK):
        if not detector.check_presence(spectra[start_frame : start_frame + FRAMES_PER_BLOCK], start_frame):
            return start_frame
    return None


def test_detector_accepts_a_track_that_keeps_playing():
    assert find_alarm_frame(MUSIC, Alignment(0), [Alignment(-2), Alignment(2), Alignment(0, 1, 1.002)]) is None


def test_detector_rejects_another_track_within_24_frames():
    signal = np.concatenate([MUSIC[: 10 * SAMPLE_RATE_HZ], generate_music(1, 5)])
    assert 156 <= find_alarm_frame(signal, Alignment(0)) < 180


def test_detector_rejects_an_alignment_with_a_better_alternative():
    assert find_alarm_frame(MUSIC, Alignment(2), [Alignment(0)]) is not None


def test_detector_reports_fading_before_it_rejects():
    detector = PresenceDetector(PEAKS)
    spectra = Stft().push(MUSIC)
    assert detector.check_presence(spectra[40:44], 40)
    assert not detector.is_fading

    assert detector.check_presence(np.ones_like(spectra[44:48]), 44)
    assert detector.is_fading


def test_matched_peaks_are_the_prominent_reference_peaks():
    spectra = Stft().push(add_noise(MUSIC, 0))[:40]
    frames, bands, _, _ = unpack_peaks(PEAKS, 0, 5)
    powers = np.abs(spectra) ** 2
    bins = np.rint(BAND_CENTER_BINS[bands]).astype(int).clip(8, 2040)
    background_powers = powers[frames[:, None], bins[:, None] + np.r_[-8:-2, 3:9]].mean(axis=1)
    prominences = powers[frames, bins] / (powers[frames, bins] + background_powers)
    is_matched = prominences >= DEFAULT_PRESENCE_PARAMETERS.min_matched_prominence

    matched_peaks = find_matched_peaks(spectra, 100, PEAKS, Alignment(-100))

    assert 0.1 < is_matched.mean() < 0.9
    expected = zip((100 + frames[is_matched]) * HOP_S, BAND_CENTERS_HZ[bands[is_matched]], strict=True)
    assert matched_peaks == sorted(expected)


@pytest.mark.parametrize("speed", [1.0, 1.05])
def test_matched_peaks_are_far_fewer_in_noise(speed):
    alignment = Alignment(0, speed, speed)
    music = soxr.resample(MUSIC, speed, 1)
    noise = np.random.default_rng(0).standard_normal(len(music), np.float32)
    music_count, noise_count = (
        len(find_matched_peaks(Stft().push(signal), 0, PEAKS, alignment)) for signal in (music, noise)
    )
    assert music_count > 5 * noise_count

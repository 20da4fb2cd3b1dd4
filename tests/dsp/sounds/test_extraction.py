import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import HOP_S, SAMPLE_RATE_HZ
from earmark.dsp.sounds.extraction import extract_template, trim_recording
from earmark.dsp.sounds.template import MAX_PARTIAL_COUNT, MAX_SEGMENT_FRAMES
from earmark.dsp.spectral.filterbank import BAND_CENTERS_HZ
from tests.support.sounds import create_template, generate_beeps, generate_ding_dong

HUM_HZ = 300


def add_hum_and_hiss(samples):
    hum = np.sin(2 * np.pi * HUM_HZ * np.arange(len(samples)) / SAMPLE_RATE_HZ)
    return np.float32(samples + 0.01 * hum + 0.003 * np.random.default_rng(0).standard_normal(len(samples)))


@pytest.mark.parametrize("margin_s", [0, 3])
def test_trim_recording_keeps_only_the_sound(margin_s):
    beeps = generate_beeps()
    sound, _ = trim_recording(add_hum_and_hiss(np.pad(beeps, margin_s * SAMPLE_RATE_HZ)))
    assert 0 <= (len(sound) - len(beeps)) / SAMPLE_RATE_HZ <= 0.3


def test_extract_template_selects_partials_and_omits_hum():
    recording = add_hum_and_hiss(np.pad(generate_ding_dong(), SAMPLE_RATE_HZ))

    (segment,) = extract_template(*trim_recording(recording))

    frequencies_hz = BAND_CENTERS_HZ[segment.bands]
    assert sorted(frequencies_hz[:4]) == pytest.approx([523, 659, 2.76 * 523, 2.76 * 659], abs=3)
    assert np.abs(frequencies_hz - HUM_HZ).min() > 10


@pytest.mark.parametrize("samples", [generate_beeps(beep_count=20), generate_music(0, 12)], ids=["beeps", "tune"])
def test_segments_cover_a_long_sound_within_their_limits(samples):
    template = create_template(samples)

    covered = {segment.start_frame + frame for segment in template for frame in range(segment.frame_count)}
    assert covered >= set(range(round(len(samples) / SAMPLE_RATE_HZ / HOP_S)))
    assert max(segment.frame_count for segment in template) <= MAX_SEGMENT_FRAMES
    assert max(len(segment.bands) for segment in template) <= MAX_PARTIAL_COUNT

import numpy as np
import pytest

from earmark.demo.signal_generators import add_noise, generate_music, generate_speech
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import generate_silence, get_excerpt
from tests.support.recognition import run_pipeline


def list_changes(library, samples, **options):
    results = run_pipeline(library, samples[:, None], **options)
    return [change for result in results for change in result.music_changes]


def test_detector_dates_unknown_music_and_bridges_pause(library):
    segments = [generate_speech(0, 8), generate_music(98, 10), generate_silence(3), generate_music(99, 10)]
    samples = add_noise(np.concatenate([*segments, generate_silence(16)]), snr_db=25)

    changes = list_changes(library, samples)

    assert [change.is_audible for change in changes] == [True, False]
    assert [change.since_s for change in changes] == pytest.approx([8, 31], abs=4)
    assert list_changes(library, samples, split_indices=range(777, len(samples), 30_001)) == changes


def test_detector_reports_known_track_until_input_ends(library):
    assert [change.is_audible for change in list_changes(library, get_excerpt("First", 3, 8))] == [True, False]


def test_detector_ignores_talk_and_hum(library):
    time_s = np.arange(15 * SAMPLE_RATE_HZ, dtype=np.float32) / SAMPLE_RATE_HZ
    hum = sum(0.02 * np.sin(2 * np.pi * 110 * harmonic * time_s) / harmonic for harmonic in range(1, 9))

    assert list_changes(library, add_noise(np.concatenate([generate_speech(1, 15), hum]), snr_db=20)) == []

import math

import numpy as np
import pytest

import earmark
from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.engine.sounds.self_test import find_sound_problem
from earmark.index.errors import EnrollmentError
from earmark.index.ingest.add import add_enrolled_track
from earmark.index.ingest.enrollment import CHUNK_DURATION_S, MAX_SOUND_DURATION_S, enroll_audio
from earmark.index.track import Track
from tests.support.audio_files import generate_silence


def concatenate_with_noise(*signals, seed):
    """Concatenate `signals`, and add the hum and hiss of a refrigerator."""
    samples = np.concatenate(signals)
    time_s = np.arange(len(samples)) / SAMPLE_RATE_HZ
    hum = sum(np.sin(2 * np.pi * 100 * harmonic * time_s) / harmonic for harmonic in range(1, 30))
    hiss = np.random.default_rng(seed).standard_normal(len(samples))
    return (samples + 0.01 * hum + 0.002 * hiss).astype(np.float32)


@pytest.mark.parametrize("sound_test", [None, find_sound_problem], ids=["peaks", "template"])
def test_enrolled_sound_is_recognized_and_its_background_is_not(empty_library, sound_test):
    chime = generate_music(77, 4)
    recording = concatenate_with_noise(generate_silence(6), chime, generate_silence(9), chime, seed=0)
    stages = []

    peaks, duration_s, template = enroll_audio([recording], 60, 3, on_stage=stages.append, sound_test=sound_test)

    assert stages == ["measuring", "waiting", "recording"]
    assert duration_s == pytest.approx(4.5, abs=0.5)
    track = Track("", None, "Chime", duration=duration_s, kind="sound")
    add_enrolled_track(empty_library, track, peaks.tobytes(), template)
    query = concatenate_with_noise(generate_silence(40), chime, generate_silence(20), seed=1)
    events = earmark.listen(empty_library, query, SAMPLE_RATE_HZ)
    (started,) = [event for event in events if isinstance(event, earmark.Started)]
    assert 40 < started.at < 45


def test_enroll_audio_rejects_background_noise():
    noise = concatenate_with_noise(generate_silence(60), seed=0)
    with pytest.raises(EnrollmentError, match="no sound exceeded the background noise"):
        enroll_audio([noise], max_duration_s=60, max_pause_s=3, on_stage=lambda stage: None)


def test_enroll_audio_rejects_short_sound():
    click = generate_music(0, 1)[: SAMPLE_RATE_HZ // 4]
    with pytest.raises(EnrollmentError, match="too short"):
        enroll_audio([click], max_duration_s=60, max_pause_s=3, on_stage=None)


@pytest.mark.parametrize("pause_chunk_count", [1, 2, 5])
def test_enroll_audio_preserves_length_of_pause(pause_chunk_count):
    sound = generate_music(0, 4)[: round(8 * CHUNK_DURATION_S * SAMPLE_RATE_HZ)]
    pause = generate_silence(pause_chunk_count * CHUNK_DURATION_S)

    enrollment = enroll_audio([sound, pause, sound], max_duration_s=60, max_pause_s=math.inf, on_stage=None)

    expected_chunk_count = 1 + 8 + pause_chunk_count + 8  # with the pre-roll
    assert enrollment.duration_s == pytest.approx(expected_chunk_count * CHUNK_DURATION_S)


def test_enroll_audio_stops_at_max_duration():
    enrollment = enroll_audio([generate_music(0, 10)], max_duration_s=3, max_pause_s=3, on_stage=None)
    assert enrollment.duration_s == pytest.approx(3, abs=CHUNK_DURATION_S)


def test_long_sound_is_fingerprinted_whole_without_template():
    blocks = [generate_music(0, 4)] * (MAX_SOUND_DURATION_S // 4 + 1)

    enrollment = enroll_audio(blocks, 3600, 3, on_stage=None, sound_test=find_sound_problem)

    assert enrollment.encoded_template is None
    assert enrollment.duration_s == pytest.approx(MAX_SOUND_DURATION_S + 4, abs=2 * CHUNK_DURATION_S)

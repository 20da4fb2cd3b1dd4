"""Learned sounds through the whole pipeline."""

import numpy as np
import pytest

from earmark.demo.signal_generators import add_noise, generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.engine.identification import identify_recording
from earmark.engine.parameters import DEFAULT_PARAMETERS, SeparationOptions
from earmark.engine.protocols import EmptyIndex
from earmark.engine.sounds.detector import SoundDetector
from earmark.engine.timeline import Timeline
from earmark.index.library import Library
from tests.support.audio_files import generate_silence
from tests.support.recognition import collect_events, run_pipeline, store_track, summarize_plays
from tests.support.sounds import generate_beeps, generate_ding_dong, overlay_sound, store_sound

SOUNDS = {
    "Doorbell": generate_ding_dong(duration_s=1.5),
    "Oven": generate_beeps(),
    "Washer": generate_beeps(frequency_hz=2060),
    "Timer": generate_beeps(period_s=0.4),
    "Alarm": np.tile(np.pad(generate_beeps(3100, period_s=1, beep_count=3), (0, 3 * SAMPLE_RATE_HZ // 2)), 2),
}
SONG = generate_music(1, 20)
OLD_CHIME = generate_music(77, 4)


@pytest.fixture(scope="module")
def sound_library(tmp_path_factory):
    with Library(tmp_path_factory.mktemp("sounds")) as library:
        store_track(library, "Song", SONG)
        store_sound(library, "Old chime", OLD_CHIME, has_template=False)
        for title, samples in SOUNDS.items():
            store_sound(library, title, samples)
        yield library


def generate_noise(duration_s):
    return np.float32(0.02 * np.random.default_rng(0).standard_normal(duration_s * SAMPLE_RATE_HZ))


def recognize_samples(library, samples, **options):
    return collect_events(run_pipeline(library, samples[:, None], **options))


@pytest.mark.parametrize("title", SOUNDS)
def test_sound_as_loud_as_noise_gives_only_its_own_play(sound_library, title):
    events = recognize_samples(sound_library, overlay_sound(generate_noise(22), SOUNDS[title], start_s=3))

    assert summarize_plays(events) == f"Started {title}, Stopped {title}"
    started, stopped = events
    assert (started.stream, started.track.kind) == ("microphone", "sound")
    assert started.at < 7.5
    assert stopped.at < 22
    if title != "Alarm":  # its two repetitions fit equally well
        assert started.position == pytest.approx(min(started.at - 3, started.track.duration), abs=0.25)
    assert stopped.heard == pytest.approx(started.track.duration, abs=0.5)


@pytest.mark.parametrize(("title", "snr_db"), [("Doorbell", 0), ("Oven", 0), ("Doorbell", 20)])
def test_sound_is_announced_while_track_plays_on(sound_library, title, snr_db):
    events = recognize_samples(sound_library, overlay_sound(SONG, SOUNDS[title], start_s=6, snr_db=snr_db))
    assert summarize_plays(events) == f"Started Song, Started {title}, Stopped {title}, Stopped Song"


def test_sound_is_announced_over_unknown_music_with_separation(sound_library):
    samples = overlay_sound(generate_music(2, 10), SOUNDS["Doorbell"], start_s=5)
    channels = np.stack([samples, np.roll(samples, 1)], axis=1)
    events = collect_events(run_pipeline(sound_library, channels, separation=SeparationOptions()))
    assert summarize_plays(events) == "Started Doorbell, Stopped Doorbell"


@pytest.mark.parametrize(
    "samples",
    [
        generate_beeps(frequency_hz=1940),
        generate_beeps(period_s=0.9),
        generate_beeps(beep_count=2),
        generate_beeps(period_s=6, beep_count=1),
        generate_ding_dong(frequencies_hz=(523, 659)),
    ],
    ids=["pitch", "tempo", "fewer beeps", "steady tone", "reversed notes"],
)
def test_similar_sound_gives_no_event(sound_library, samples):
    assert recognize_samples(sound_library, overlay_sound(generate_noise(10), samples, start_s=2, snr_db=10)) == []


@pytest.mark.parametrize(("pause_s", "expected_play_count"), [(0.3, 1), (3, 1), (8, 2)])
def test_repetitions_are_one_play_unless_the_pause_is_long(sound_library, pause_s, expected_play_count):
    repetitions = np.tile(np.concatenate([SOUNDS["Oven"], generate_silence(pause_s)]), 2 if pause_s > 1 else 8)
    events = recognize_samples(sound_library, add_noise(np.pad(repetitions, SAMPLE_RATE_HZ), snr_db=5))
    assert summarize_plays(events) == ", ".join(["Started Oven, Stopped Oven"] * expected_play_count)


def test_block_size_does_not_change_sound_events(sound_library):
    samples = overlay_sound(SONG, SOUNDS["Oven"], start_s=6)
    split_indices = np.sort(np.random.default_rng(0).integers(len(samples), size=60))
    expected_events = recognize_samples(sound_library, samples)
    assert recognize_samples(sound_library, samples, split_indices=split_indices) == expected_events


def test_sound_without_template_is_found_directly_after_track(sound_library):
    samples = add_noise(np.concatenate([SONG[: 8 * SAMPLE_RATE_HZ], OLD_CHIME, generate_silence(4)]), snr_db=15)
    expected_plays = "Started Song, Stopped Song, Started Old chime, Stopped Old chime"
    assert summarize_plays(recognize_samples(sound_library, samples)) == expected_plays


def test_sound_without_template_does_not_stop_track(sound_library):
    events = recognize_samples(sound_library, overlay_sound(SONG, OLD_CHIME, start_s=8, snr_db=20))
    assert summarize_plays(event for event in events if event.track.kind == "music") == "Started Song, Stopped Song"


@pytest.mark.parametrize("title", ["Doorbell", "Oven", "Timer"])
def test_identify_names_clip_of_sound(sound_library, title):
    clip = overlay_sound(generate_noise(6), SOUNDS[title], start_s=1)
    with sound_library.open_snapshot() as snapshot:
        match = identify_recording(snapshot, [clip[:, None]], SAMPLE_RATE_HZ).match
    assert match.track.title == title
    assert match.position == pytest.approx(-1, abs=0.2)


def test_identify_lists_sound_within_track_of_long_recording(sound_library):
    recording = np.concatenate([overlay_sound(SONG, SOUNDS["Oven"], start_s=6), generate_noise(20)])
    with sound_library.open_snapshot() as snapshot:
        plays = identify_recording(snapshot, [recording[:, None]], SAMPLE_RATE_HZ).plays
    assert [play.match.track.title for play in plays] == ["Song", "Oven"]
    assert [(play.begins, play.ends) for play in plays] == [pytest.approx(span, abs=1) for span in [(0, 20), (6, 8.7)]]


def test_detector_without_sounds_transforms_no_frames():
    detector = SoundDetector(Timeline(DEFAULT_PARAMETERS.dropout), DEFAULT_PARAMETERS)
    detector.set_index(EmptyIndex())
    frames = LazySpectra(4, lambda: pytest.fail("the spectra were computed"))
    assert detector.process_frames(frames, 0.256, is_last=False) == []

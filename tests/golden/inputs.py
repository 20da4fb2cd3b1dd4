"""The generated audio from which the golden files were recorded. Changing it invalidates them."""

import shutil
from pathlib import Path

import numpy as np
import soundfile
import soxr

from earmark.demo.room_simulation import mix_sources, simulate_source
from earmark.demo.signal_generators import add_noise, generate_music, generate_speech
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import generate_png, generate_silence, write_audio

STORED_DIRECTORY = Path(__file__).with_name("stored")

# (seed, duration_s) by title
SIGNALS = {
    "Low Tide": (100, 40),
    "Été à Kyōto": (101, 30),
    "Opening": (102, 15),
    "Encore": (103, 15),
    "Postcard": (104, 8),
    "Doorbell": (105, 4),
}
COVER = generate_png(seed=100)
LYRICS = "[00:00.00]First line\n[50:00.00]Last line"  # the line does not change while a test runs
CUE_SHEET = """\
PERFORMER "The Fixtures"
TITLE "Live"
FILE "Live.flac" WAVE
TRACK 01 AUDIO
TITLE "Opening"
INDEX 01 00:00:00
TRACK 02 AUDIO
TITLE "Encore"
INDEX 01 00:15:00
"""
SNR_DB = 20


def get_samples(title, start_s=0, end_s=None):
    samples = generate_music(*SIGNALS[title])
    end_sample = None if end_s is None else end_s * SAMPLE_RATE_HZ
    return samples[start_s * SAMPLE_RATE_HZ : end_sample]


def write_music(directory):
    """Write the files of the stored library's five music tracks."""
    tags = {"title": "Low Tide", "artist": "Tester", "album": "Golden", "disc": 1, "track": 1, "lyrics": LYRICS}
    write_audio(directory / "01 Low Tide.flac", get_samples("Low Tide"), cover=COVER, **tags)
    tags = {"title": "Été à Kyōto", "artist": "Zoë", "album": "Golden", "track": 2}
    write_audio(directory / "02 Kyoto.flac", get_samples("Été à Kyōto"), sample_rate_hz=44_100, channel_count=2, **tags)
    write_audio(directory / "live/Live.flac", np.concatenate([get_samples("Opening"), get_samples("Encore")]))
    (directory / "live/Live.cue").write_text(CUE_SHEET)
    shutil.copy(STORED_DIRECTORY / "Postcard.opus", directory)


def write_doorbell(path):
    """Write the recording from which the stored library's sound was learned."""
    return write_audio(path, np.concatenate([generate_silence(2), get_samples("Doorbell"), generate_silence(1)]))


def write_recording(path, *segments):
    """Write the concatenation of `segments`, with noise, and return `path`."""
    return write_audio(path, add_noise(np.concatenate(segments), SNR_DB))


def write_array_recording(path):
    """Write a four-channel recording of "Low Tide" and a talker, and return `path`."""
    music = simulate_source(get_samples("Low Tide", 2, 16), azimuth_deg=40)
    talker = simulate_source(generate_speech(0, 14), azimuth_deg=200)
    soundfile.write(path, mix_sources(music, talker), SAMPLE_RATE_HZ)
    return path


def change_speed(samples, speed):
    """Resample as a turntable would, which changes the tempo and the pitch alike."""
    return soxr.resample(samples, speed * SAMPLE_RATE_HZ, SAMPLE_RATE_HZ)


REPLAY_WRITERS = {
    "seek": lambda path: write_recording(path, get_samples("Low Tide", 2, 12), get_samples("Low Tide", 26, 38)),
    "repeat": lambda path: write_recording(path, get_samples("Opening"), get_samples("Opening")),
    "track_change": lambda path: write_recording(
        path,
        get_samples("Low Tide", 28),
        get_samples("Été à Kyōto", 0, 12),
        generate_silence(8),
        get_samples("Doorbell"),
        generate_silence(4),
    ),
    "off_speed": lambda path: write_recording(path, change_speed(get_samples("Été à Kyōto", 4, 24), 1.03)),
    "array_with_talker": write_array_recording,
}

import asyncio
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from earmark.daemon.outputs.audio.sink import MAX_PENDING_CHUNK_COUNT, STANDARD_OUTPUT, AudioOutput
from earmark.demo.room_simulation import mix_sources
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_loopback import record_loopback
from tests.support.event_bus import run_in_background
from tests.support.mixtures import compute_sdr_db, simulate_music, simulate_talker

SEGMENT_LENGTH = 4000


def compute_power_spectrum(samples):
    """Return the squared mean magnitude spectrum of the last 4 s."""
    segments = samples[-4 * SAMPLE_RATE_HZ :].reshape(-1, SEGMENT_LENGTH)
    return np.abs(np.fft.rfft(segments * np.hanning(SEGMENT_LENGTH))).mean(axis=0) ** 2


@pytest.mark.parametrize(("is_live", "expected_count"), [(True, MAX_PENDING_CHUNK_COUNT), (False, 40)])
async def test_audio_output_drops_oldest_chunks_only_when_live(room, capfdbinary, is_live, expected_count):
    output = AudioOutput(room.health, STANDARD_OUTPUT, is_live=is_live)

    async with run_in_background(output):
        for value in range(40):
            await output.write_audio(np.array([value / 32767], np.float32))

    assert np.frombuffer(capfdbinary.readouterr().out, "<i2").tolist() == list(range(40))[-expected_count:]


async def test_audio_output_clips_to_full_scale(room, capfdbinary):
    output = AudioOutput(room.health, STANDARD_OUTPUT, is_live=False)

    async with run_in_background(output):
        await output.write_audio(np.array([-2, 2], np.float32))

    assert np.frombuffer(capfdbinary.readouterr().out, "<i2").tolist() == [-32767, 32767]


async def test_missing_device_warns_without_blocking_recording(room, pulseaudio):
    output = AudioOutput(room.health, "no such device", is_live=False)

    async with run_in_background(output), asyncio.timeout(60):
        for _ in range(3 * MAX_PENDING_CHUNK_COUNT):
            await output.write_audio(np.zeros(1024, np.float32))

    (warning,) = room.health.current.warnings
    assert "no such device" in warning


def test_standard_output_carries_only_speech_and_events_go_to_standard_error(library_directory, tmp_path):
    speech = simulate_talker()
    soundfile.write(tmp_path / "room.wav", mix_sources(simulate_music(), speech), SAMPLE_RATE_HZ)
    options = ["--input", tmp_path / "room.wav", "--library", library_directory, "--audio-out", "-"]

    result = subprocess.run([sys.executable, "-m", "earmark", "listen", *options], capture_output=True, check=True)

    output = np.frombuffer(result.stdout, "<i2") / 32767
    assert len(speech) - SAMPLE_RATE_HZ // 8 < len(output) <= len(speech)
    assert compute_sdr_db(output, speech[:, 0]) > 14
    assert b"playing  Tester - First" in result.stderr


def test_speech_from_microphone_reaches_null_sink(pulseaudio, tmp_path):
    music = simulate_music()
    speech = simulate_talker()
    sample_count = 8 * SAMPLE_RATE_HZ
    pulseaudio.start()

    _, output = record_loopback(pulseaudio, mix_sources(music, speech)[:sample_count], tmp_path)

    # A loaded machine drops chunks, so compare power spectra instead of waveforms.
    output_power = compute_power_spectrum(output)
    music_power = compute_power_spectrum(music[:sample_count, 0])
    music_bins = music_power > 20 * compute_power_spectrum(speech[:, 0])
    assert output.std() > 0.4 * speech.std()
    assert output_power[music_bins].sum() < 0.2 * music_power[music_bins].sum()

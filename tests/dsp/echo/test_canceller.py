import numpy as np
import pytest
import soxr

from earmark.dsp.constants import HOP_LENGTH, SAMPLE_RATE_HZ
from earmark.dsp.echo.canceller import REFERENCE_LOOKBACK_SAMPLES, EchoCanceller
from earmark.dsp.spectral.stft import Stft

HISTORY_FRAMES = 24
SAMPLE_COUNT = 8 * SAMPLE_RATE_HZ
MID, SIDE, UNRELATED = np.random.default_rng(0).standard_normal((3, SAMPLE_COUNT), np.float32)


class PaddedReference:
    """A reference signal that is zero outside the track, and records where it is read."""

    def __init__(self, *channels):
        self._samples = np.pad(np.stack(channels), ((0, 0), (SAMPLE_RATE_HZ, SAMPLE_RATE_HZ)))
        self.start_samples = []

    def read_samples(self, start_sample, sample_count):
        self.start_samples.append(start_sample)
        return self._samples[:, SAMPLE_RATE_HZ + start_sample :][:, :sample_count]


def apply_room_response(samples, delay_samples=40):
    return 0.5 * np.roll(samples, delay_samples) - 0.2 * np.roll(samples, delay_samples + 150)


def cancel_echo(reference, *microphones, position_error_samples=0):
    """Return the canceller, and the spectra and the echo estimate that follow the history."""
    spectra = Stft(len(microphones)).push(np.stack(microphones))
    position_samples = HISTORY_FRAMES * HOP_LENGTH + position_error_samples
    canceller = EchoCanceller(reference.read_samples, position_samples, spectra[:, :HISTORY_FRAMES])
    return canceller, spectra[:, HISTORY_FRAMES:], canceller.estimate_echo(spectra[:, HISTORY_FRAMES:])


def measure_erle_db(spectra, echo):
    """Return the echo return loss enhancement of the last 30 frames."""
    return 20 * np.log10(np.linalg.norm(spectra[:, -30:]) / np.linalg.norm((spectra - echo)[:, -30:]))


def test_canceller_removes_a_stereo_track_from_each_microphone_despite_a_position_error():
    microphones = (apply_room_response(MID + 0.3 * SIDE), apply_room_response(MID - 0.3 * SIDE, 45))

    canceller, spectra, echo = cancel_echo(PaddedReference(MID, 0.3 * SIDE), *microphones, position_error_samples=500)

    assert canceller.is_effective
    assert measure_erle_db(spectra, echo) > 20


def test_canceller_tracks_clock_drift():
    speed = 1 + 100e-6
    played = soxr.resample(MID, SAMPLE_RATE_HZ * speed, SAMPLE_RATE_HZ)

    canceller, spectra, echo = cancel_echo(PaddedReference(MID), played)

    assert measure_erle_db(spectra, echo) > 20
    expected_position = (HISTORY_FRAMES + spectra.shape[1]) * HOP_LENGTH * speed
    assert canceller.position_samples == pytest.approx(expected_position, abs=2)


def test_canceller_preserves_the_near_end_signal():
    near_end = 0.1 * UNRELATED

    _, spectra, echo = cancel_echo(PaddedReference(MID), apply_room_response(MID) + near_end)

    near_end_spectra = Stft(1).push(near_end[None])[:, HISTORY_FRAMES:]
    assert measure_erle_db(near_end_spectra, spectra - echo) > 8


def test_canceller_is_ineffective_for_another_track():
    canceller, _, _ = cancel_echo(PaddedReference(MID), UNRELATED)

    assert not canceller.is_effective


def test_echo_estimate_is_zero_while_playback_is_paused():
    microphone = apply_room_response(MID)
    microphone[-SAMPLE_RATE_HZ:] = 1e-4 * UNRELATED[-SAMPLE_RATE_HZ:]

    _, _, echo = cancel_echo(PaddedReference(MID), microphone)

    assert echo[:, -30].any()
    assert not echo[:, -10:].any()


def test_reads_stay_within_the_declared_lookback():
    track = np.concatenate([MID, SIDE])
    reference = PaddedReference(track)

    cancel_echo(reference, apply_room_response(track))

    lookbacks = np.maximum.accumulate(reference.start_samples) - reference.start_samples
    assert lookbacks.max() < REFERENCE_LOOKBACK_SAMPLES

from dataclasses import replace

import numpy as np
import pytest

from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.echo.canceller import REFERENCE_LOOKBACK_SAMPLES
from earmark.engine.streams.echo_control import EchoController, ReferencePosition
from earmark.engine.streams.parameters import EchoControlParameters
from earmark.index.track import Track

TRACK = Track("id-1", "/music/first.flac", "First")
FRAME = np.ones((2, 1, 3), np.complex64)


class FakeReader:
    def __init__(self, *arguments):
        self.arguments = arguments
        self.is_closed = False

    def read_samples(self, start_sample, sample_count):
        return np.zeros((1, sample_count), np.float32)

    def close(self):
        self.is_closed = True


class FakeCanceller:
    def __init__(self, position_samples, history, is_effective):
        self.start_frame = position_samples / HOP_LENGTH
        self.position_samples = position_samples
        self.history_frames = history.shape[1]
        self.is_effective = is_effective

    def estimate_echo(self, spectra):
        self.position_samples += spectra.shape[1] * HOP_LENGTH
        return spectra / 2


class ControllerHarness:
    """Feeds an `EchoController` single frames, and records the readers and cancellers that it creates."""

    def __init__(self, *, is_effective=True, **parameters):
        self.readers = []
        self.cancellers = []
        self.reference_frame = 0
        self._is_effective = is_effective
        self.controller = EchoController(
            self._open_reference,
            parameters=EchoControlParameters(**parameters),
            create_canceller=self._create_canceller,
        )

    def process_frames(self, frame_count, track=TRACK, *, speed=1.0, tracked_frame_count=0):
        """Return the last frame's echo."""
        for _ in range(frame_count):
            position = track and ReferencePosition(track, self.reference_frame, tracked_frame_count, speed)
            echo = self.controller.estimate_echo(FRAME, position)
            self.reference_frame += 1
        return echo

    def _open_reference(self, *arguments):
        self.readers.append(FakeReader(*arguments))
        return self.readers[-1]

    def _create_canceller(self, read_reference, position_samples, history):
        self.cancellers.append(FakeCanceller(position_samples, history, self._is_effective))
        return self.cancellers[-1]


def test_canceller_starts_once_the_minimum_history_exists():
    harness = ControllerHarness()

    assert harness.process_frames(12) is None
    assert np.array_equal(harness.process_frames(100), FRAME / 2)
    assert [reader.arguments for reader in harness.readers] == [(TRACK, 12 * HOP_LENGTH, REFERENCE_LOOKBACK_SAMPLES)]


@pytest.mark.parametrize(("tracked_frame_count", "expected_frames"), [(3, 12), (30, 30), (90, 64)])
def test_history_covers_the_tracked_frames_within_its_limits(tracked_frame_count, expected_frames):
    harness = ControllerHarness()
    harness.process_frames(100, None)

    harness.process_frames(1, tracked_frame_count=tracked_frame_count)

    assert harness.cancellers[0].history_frames == expected_frames


@pytest.mark.parametrize(("track", "speed"), [(None, 1.0), (replace(TRACK, path=None), 1.0), (TRACK, 1.01)])
def test_canceller_needs_a_file_that_plays_at_nominal_speed(track, speed):
    harness = ControllerHarness()

    assert harness.process_frames(50, track, speed=speed) is None
    assert harness.readers == []


def test_ineffective_canceller_is_bypassed_and_restarted_with_bounded_backoff():
    harness = ControllerHarness(is_effective=False, max_backoff_frames=100)

    assert harness.process_frames(450) is None

    start_frames = [canceller.start_frame for canceller in harness.cancellers]
    # Each interval is the timeout of 16 frames and the backoff, which begins in the timeout's last frame.
    assert np.diff(start_frames).tolist() == [16, 15 + 32, 15 + 96, 15 + 100, 15 + 100]
    assert all(reader.is_closed for reader in harness.readers[:-1])


def test_effective_frames_reduce_the_next_backoff():
    harness = ControllerHarness(is_effective=False)
    harness.process_frames(30)
    harness.cancellers[1].is_effective = True
    harness.process_frames(40)
    harness.cancellers[1].is_effective = False

    harness.process_frames(17)

    assert len(harness.cancellers) == 3


@pytest.mark.parametrize(("is_effective", "expected_count"), [(True, 1), (False, 2)])
def test_position_jump_restarts_only_an_ineffective_canceller(is_effective, expected_count):
    harness = ControllerHarness(is_effective=is_effective)
    harness.process_frames(14)
    harness.reference_frame += 4

    harness.process_frames(1)

    assert len(harness.cancellers) == expected_count


def test_new_track_replaces_the_reader_and_resets_the_backoff():
    harness = ControllerHarness(is_effective=False)
    harness.process_frames(50)
    next_track = replace(TRACK, id="id-2")

    harness.process_frames(1, next_track)

    assert [(reader.arguments[0], reader.is_closed) for reader in harness.readers] == [
        (TRACK, True),
        (TRACK, True),
        (next_track, False),
    ]


def test_reader_is_closed_when_the_track_ends_or_the_controller_closes():
    harness = ControllerHarness()
    harness.process_frames(20)

    assert harness.process_frames(1, None) is None
    assert harness.readers[0].is_closed
    harness.process_frames(1)
    harness.controller.close()
    assert harness.readers[1].is_closed

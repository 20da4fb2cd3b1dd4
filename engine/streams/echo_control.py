"""Control logic of echo cancellation: when the canceller is started, bypassed and restarted."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.echo.canceller import REFERENCE_LOOKBACK_SAMPLES, EchoCanceller, ReferenceSignal
from earmark.dsp.types import Spectra
from earmark.engine.protocols import ReferenceReader, ReferenceReaderFactory
from earmark.engine.streams.parameters import EchoControlParameters
from earmark.index.track import Track


class ReferencePosition(NamedTuple):
    """The playing track, and the recognizer's position in it.

    Attributes:
        track: The track whose file is the reference signal.
        reference_frame: The track's frame that corresponds to the next microphone frame.
        tracked_frame_count: Number of preceding microphone frames that contain the track.
        speed: Track seconds per microphone second.
    """

    track: Track
    reference_frame: float
    tracked_frame_count: int
    speed: float


class EchoEstimator(Protocol):
    """The part of `EchoCanceller` that the controller uses."""

    @property
    def position_samples(self) -> float: ...

    @property
    def is_effective(self) -> bool: ...

    def estimate_echo(self, spectra: Spectra) -> Spectra: ...


EchoEstimatorFactory = Callable[[ReferenceSignal, float, Spectra], EchoEstimator]


class _Session(NamedTuple):
    reader: ReferenceReader
    canceller: EchoEstimator


class EchoController:
    """Runs an echo canceller on the playing track, and restarts it with exponential backoff while it is ineffective."""

    def __init__(
        self,
        open_reference: ReferenceReaderFactory,
        *,
        parameters: EchoControlParameters | None = None,
        create_canceller: EchoEstimatorFactory = EchoCanceller,
    ) -> None:
        self._open_reference = open_reference
        self._parameters = parameters or EchoControlParameters()
        self._create_canceller = create_canceller
        self._history: deque[Spectra] = deque(maxlen=self._parameters.max_history_frames)
        self._session: _Session | None = None
        self._track: Track | None = None
        self._ineffective_frames = 0
        self._remaining_backoff_frames = 0
        self._next_backoff_frames = 0

    def estimate_echo(self, spectra: Spectra, reference_position: ReferencePosition | None) -> Spectra | None:
        """Return the playing track's contribution to `spectra`, or None unless subtracting it is effective.

        Args:
            spectra: The next microphone frames, shape `(channels, frames, BIN_COUNT)`. The result has the same shape.
            reference_position: The position at the first of those frames, or None if no track is playing.
        """
        frame_count = spectra.shape[1]
        self._update_session(reference_position, frame_count)
        self._history.extend(spectra.swapaxes(0, 1))
        if self._session is None:
            return None
        echo = self._session.canceller.estimate_echo(spectra)
        if not self._session.canceller.is_effective:
            self._ineffective_frames += frame_count
            return None
        self._ineffective_frames = 0
        self._next_backoff_frames = max(0, self._next_backoff_frames - frame_count)
        return echo

    def close(self) -> None:
        """Stop the canceller and close its reference reader."""
        if self._session is not None:
            self._session.reader.close()
        self._session = None
        self._ineffective_frames = 0

    def _update_session(self, position: ReferencePosition | None, frame_count: int) -> None:
        parameters = self._parameters
        if position is None or position.track != self._track:
            self.close()
            self._track = None if position is None else position.track
            self._remaining_backoff_frames = 0
            self._next_backoff_frames = 0
        if position is None or not position.track.path or abs(position.speed - 1) > parameters.max_speed_deviation:
            return

        usable_history_frames = position.tracked_frame_count
        if self._has_failed(position):
            self.close()
            self._remaining_backoff_frames = self._next_backoff_frames
            self._next_backoff_frames = min(
                2 * (self._next_backoff_frames + parameters.restart_timeout_frames), parameters.max_backoff_frames
            )
            # Older frames precede whatever made the canceller fail.
            usable_history_frames = parameters.restart_timeout_frames
        self._remaining_backoff_frames = max(0, self._remaining_backoff_frames - frame_count)

        has_history = len(self._history) >= parameters.min_history_frames
        if self._session is None and self._remaining_backoff_frames == 0 and has_history:
            self._start_session(position, max(parameters.min_history_frames, usable_history_frames))

    def _has_failed(self, position: ReferencePosition) -> bool:
        if self._session is None or self._ineffective_frames == 0:
            return False
        error_frames = abs(self._session.canceller.position_samples / HOP_LENGTH - position.reference_frame)
        return (
            self._ineffective_frames >= self._parameters.restart_timeout_frames
            or error_frames > self._parameters.max_position_error_frames
        )

    def _start_session(self, position: ReferencePosition, history_frames: int) -> None:
        position_samples = position.reference_frame * HOP_LENGTH
        reader = self._open_reference(position.track, round(position_samples), REFERENCE_LOOKBACK_SAMPLES)
        history = np.stack(self._history, axis=1)[:, -history_frames:]
        self._session = _Session(reader, self._create_canceller(reader.read_samples, position_samples, history))

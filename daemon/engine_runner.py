"""The audio thread: it runs the engine's pipeline, so that signal processing never blocks the event loop.

Only values cross the thread boundary: a `_BlockRequest` in one direction and a `_BlockOutput` in the other.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from earmark.daemon.runtime.clock import Clock, get_monotonic_time
from earmark.daemon.runtime.tasks import WorkerThread
from earmark.daemon.state.messages import SpectrogramColumn
from earmark.daemon.state.room import Room
from earmark.dsp.spectral.display_spectrogram import DisplaySpectrogram, compute_display_heights
from earmark.dsp.types import ArrayGeometry, MatchedPeak, Samples
from earmark.engine.events import EngineEvent
from earmark.engine.load_shedding import LoadLevel, LoadShedder
from earmark.engine.parameters import SeparationOptions
from earmark.engine.pipeline import BlockResult, Controls, Pipeline
from earmark.engine.verification.remote_candidates import RemoteCandidate, RemoteQuery
from earmark.index.library import Library
from earmark.index.media.reference_reader import FileReferenceReader
from earmark.index.storage.snapshot import SnapshotRefresher

STALL_TIMEOUT_S = 10.0  # on one block, which is at most 1 s long for a live input

PipelineFactory = Callable[[int, int, SeparationOptions], Pipeline]
"""Called with `(sample_rate_hz, channel_count, separation)`."""


class AudioSink(Protocol):
    """The only receiver of the engine's audio."""

    async def write_audio(self, samples: Samples) -> None:
        """Accept the next mono samples at the engine's sample rate. Waiting here pauses the input."""


class RemoteSearch(Protocol):
    """The connection to shards. It is used only on the event loop."""

    @property
    def remote_frame_count(self) -> int:
        """The total length of the online shards' tracks, in STFT frames."""

    def take_candidates(self) -> Sequence[RemoteCandidate]:
        """Return the candidates received since the last call."""

    async def submit_requests(self, query: RemoteQuery | None, fetch_requests: Sequence[RemoteCandidate]) -> None:
        """Send the requests of one block. Waiting here pauses the input."""


class _BlockRequest(NamedTuple):
    block: Samples
    capture_time_s: float | None
    load_level: LoadLevel
    remote_frame_count: int | None
    remote_candidates: Sequence[RemoteCandidate]
    has_viewers: bool


class _BlockOutput(NamedTuple):
    result: BlockResult
    events: list[tuple[EngineEvent, float | None]]  # with `at` counted across streams, and their capture times
    column: SpectrogramColumn | None = None


def create_pipeline(sample_rate_hz: int, channel_count: int, separation: SeparationOptions) -> Pipeline:
    return Pipeline(sample_rate_hz, channel_count, separation, open_reference=FileReferenceReader)


class EngineRunner:
    """The `AudioConsumer` that recognizes a room's audio and publishes the events. Use one per input."""

    def __init__(
        self,
        room: Room,
        library: Library,
        separation: SeparationOptions,
        *,
        audio_sink: AudioSink | None = None,
        remote_search: RemoteSearch | None = None,
        backpressure: Sequence[Callable[[], Awaitable[None]]] = (),
        pipeline_factory: PipelineFactory = create_pipeline,
        get_time: Clock = get_monotonic_time,
        stall_timeout_s: float = STALL_TIMEOUT_S,
    ) -> None:
        """Configure the runner; the first block starts its thread.

        Args:
            audio_sink: Receives the stream that `separation.audio_output` selects.
            backpressure: Each is awaited after every block, so that a file input cannot outrun a slow output.
        """
        self._room = room
        self._separation = separation
        self._audio_sink = audio_sink
        self._remote_search = remote_search
        self._backpressure = backpressure
        self._get_time = get_time
        self._stall_timeout_s = stall_timeout_s
        self._load_shedder = LoadShedder(has_audio_output=separation.audio_output is not None)
        self._busy_since_s: float | None = None
        self._worker = WorkerThread("audio")
        # The audio thread queues its outputs instead of returning them, so that a cancelled call loses no event.
        self._outputs: deque[_BlockOutput] = deque()
        self._processor = _BlockProcessor(library, pipeline_factory, self._outputs.append)
        self._pending_audio: deque[Samples] = deque()

    def is_stalled(self) -> bool:
        """Return whether the current block has taken longer than `stall_timeout_s`, including its delivery."""
        return self._busy_since_s is not None and self._get_time() - self._busy_since_s >= self._stall_timeout_s

    def set_geometry(self, geometry: ArrayGeometry | None) -> None:
        """Declare the microphone positions. They take effect when the next stream begins."""
        self._separation = replace(self._separation, geometry=geometry)

    async def process_block(self, block: Samples, sample_rate_hz: int, capture_time_s: float | None = None) -> None:
        """Recognize a `(sample_count, channel_count)` block, and deliver the results.

        Args:
            sample_rate_hz: It and the channel count may change only after `flush_stream`.
            capture_time_s: The monotonic time of the block's end, if the input is live. Other inputs can wait, so
                no load is shed for them, and their results do not depend on the machine's speed.
        """
        remote_search = self._remote_search
        request = _BlockRequest(
            block,
            capture_time_s,
            self._load_shedder.load_level,
            remote_frame_count=remote_search.remote_frame_count if remote_search else None,
            remote_candidates=remote_search.take_candidates() if remote_search else (),
            has_viewers=self._room.state.viewer_count > 0,
        )
        start_time_s = self._get_time()
        self._busy_since_s = start_time_s
        try:
            result = await self._worker.call(self._processor.process_block, request, sample_rate_hz, self._separation)
            if capture_time_s is not None:
                self._update_load_level(len(block) / sample_rate_hz, self._get_time() - start_time_s)
            await self._deliver_outputs()
            if remote_search:
                await remote_search.submit_requests(result.remote_query, result.fetch_requests)
            for wait_for_output in self._backpressure:
                await wait_for_output()
        finally:
            self._busy_since_s = None

    async def flush_stream(self) -> None:
        """End the current stream, if any, which stops every play."""
        self._busy_since_s = self._get_time()
        try:
            await self._worker.call(self._processor.finish_stream)
            await self._deliver_outputs()
        finally:
            self._busy_since_s = None

    async def close(self) -> None:
        """Flush the stream and end the audio thread."""
        try:
            await self.flush_stream()
        finally:
            await self._worker.close()

    def _update_load_level(self, audio_duration_s: float, processing_time_s: float) -> None:
        self._load_shedder.record_block(audio_duration_s, processing_time_s)
        shed_work = self._load_shedder.load_level.shed
        health = self._room.health
        if shed_work != health.current.shed_work:
            health.update_fields(shed_work=shed_work)
            warning = f"This machine is too slow, so load shedding omits: {', '.join(shed_work)}."
            health.set_warning("load shedding", warning if shed_work else None)

    async def _deliver_outputs(self) -> None:
        while self._outputs:
            output = self._outputs.popleft()
            for event, capture_time_s in output.events:
                self._room.state.publish_event(event, capture_time_s)
            for change in output.result.music_changes:
                self._room.state.set_music_audible(change.is_audible)
            if output.column:
                self._room.bus.publish(output.column)
            if self._audio_sink:
                self._pending_audio.extend(output.result.audio)
        while self._audio_sink and self._pending_audio:
            await self._audio_sink.write_audio(self._pending_audio.popleft())


class _BlockProcessor:
    """Runs one `_Stream` after another. It is used only on the audio thread."""

    def __init__(
        self, library: Library, pipeline_factory: PipelineFactory, emit_output: Callable[[_BlockOutput], None]
    ) -> None:
        self._library = library
        self._pipeline_factory = pipeline_factory
        self._emit_output = emit_output
        self._stream: _Stream | None = None
        self._time_offset_s = 0.0  # the duration of all earlier streams, so that `at` never decreases

    def process_block(self, request: _BlockRequest, sample_rate_hz: int, separation: SeparationOptions) -> BlockResult:
        if self._stream is None:
            channel_count = request.block.shape[1]
            pipeline = self._pipeline_factory(sample_rate_hz, channel_count, separation)
            self._stream = _Stream(pipeline, SnapshotRefresher(self._library), sample_rate_hz, self._time_offset_s)
        output = self._stream.process_block(request)
        self._emit_output(output)
        return output.result

    def finish_stream(self) -> None:
        if self._stream is None:
            return
        with closing(self._stream) as stream:
            self._stream = None
            output = stream.finish_stream()
        self._time_offset_s += output.result.consumed_s
        self._emit_output(output)


class _Stream:
    """One pipeline over one contiguous stretch of input, with the library snapshot that it reads."""

    def __init__(
        self, pipeline: Pipeline, snapshots: SnapshotRefresher, sample_rate_hz: int, time_offset_s: float
    ) -> None:
        self._pipeline = pipeline
        self._snapshots = snapshots
        self._sample_rate_hz = sample_rate_hz
        self._time_offset_s = time_offset_s
        self._input_sample_count = 0
        self._spectrogram: DisplaySpectrogram | None = None
        self._matched_peaks: list[MatchedPeak] = []  # since the last spectrogram column

    def process_block(self, request: _BlockRequest) -> _BlockOutput:
        controls = Controls(
            self._snapshots.get_snapshot(),
            load_level=request.load_level,
            capture_time_s=request.capture_time_s,
            remote_frame_count=request.remote_frame_count,
            report_matched_peaks=request.has_viewers,
        )
        result = self._pipeline.process_block(request.block, controls, request.remote_candidates)
        self._input_sample_count += len(request.block)
        column = None
        if request.has_viewers:
            column = self._update_spectrogram(request.block, result)
        else:
            self._spectrogram = None
            self._matched_peaks.clear()
        return _BlockOutput(result, self._convert_event_times(result.events, request.capture_time_s), column)

    def finish_stream(self) -> _BlockOutput:
        result = self._pipeline.finish_stream()
        return _BlockOutput(result, self._convert_event_times(result.events, block_end_time_s=None))

    def close(self) -> None:
        with closing(self._snapshots):
            self._pipeline.close()

    def _convert_event_times(
        self, events: Sequence[EngineEvent], block_end_time_s: float | None
    ) -> list[tuple[EngineEvent, float | None]]:
        """Offset each event's `at`, and pair it with its monotonic capture time if `block_end_time_s` is known."""
        converted_events: list[tuple[EngineEvent, float | None]] = []
        for event in events:
            age_s = self._input_sample_count / self._sample_rate_hz - event.at
            capture_time_s = None if block_end_time_s is None else block_end_time_s - age_s
            converted_events.append((replace(event, at=self._time_offset_s + event.at), capture_time_s))
        return converted_events

    def _update_spectrogram(self, block: Samples, result: BlockResult) -> SpectrogramColumn | None:
        """Return the column that `block` completes, if any, rounded to the precision that the page can show."""
        if self._spectrogram is None:
            self._spectrogram = DisplaySpectrogram(self._sample_rate_hz)
        self._matched_peaks.extend(result.matched_peaks)
        levels_db = self._spectrogram.push(block)
        if levels_db is None:
            return None
        heights = compute_display_heights(np.array([peak.frequency_hz for peak in self._matched_peaks]))
        peaks = [
            (round(self._time_offset_s + float(peak.time_s), 2), round(float(height), 3))
            for peak, height in zip(self._matched_peaks, heights, strict=True)
        ]
        self._matched_peaks.clear()
        return SpectrogramColumn(round(self._time_offset_s + result.consumed_s, 2), levels_db, peaks)

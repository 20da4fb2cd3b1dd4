"""The engine's entry point: sample blocks and controls in, events and audio out.

    samples -> STFT -> streams -> retrieval -> verification -> decision -> tracking -> events
                          |  ^                                                |
                          v  +------------- track position -------------------+
                        audio

Learned sounds are detected beside the tracks, in the microphone stream.
The results do not depend on how the input is divided into blocks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from earmark.dsp.constants import FRAMES_PER_BLOCK
from earmark.dsp.polarity import PolarityCorrector
from earmark.dsp.samples import downmix_to_mono
from earmark.dsp.spectral.analyzer import SpectralAnalyzer
from earmark.dsp.spectral.change_detector import SpectralChangeDetector
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.dsp.types import MatchedPeak, Samples, Spectra
from earmark.engine.events import MICROPHONE_STREAM, EngineEvent
from earmark.engine.load_shedding import LOAD_LEVELS, LoadLevel
from earmark.engine.music_detector import MusicChange
from earmark.engine.parameters import DEFAULT_PARAMETERS, EngineParameters, SeparationOptions
from earmark.engine.protocols import EmptyIndex, FingerprintIndex, ReferenceReaderFactory
from earmark.engine.sounds.detector import SoundDetector
from earmark.engine.sounds.track_index import exclude_sounds
from earmark.engine.stream_input import StreamInput
from earmark.engine.streams.activity_tracker import SourceActivity
from earmark.engine.streams.echo_control import ReferencePosition
from earmark.engine.streams.selection import SelectionInputs
from earmark.engine.streams.splitter import StreamSplitter
from earmark.engine.timeline import Timeline
from earmark.engine.tracking.recognizer_pool import RecognizerPool
from earmark.engine.tracking.remote_search import RemoteSearch
from earmark.engine.verification.remote_candidates import RemoteCandidate, RemoteQuery

LOW_LATENCY_CHUNKS_PER_BLOCK = 16  # with live audio output, so that no frame waits more than 16 ms
NO_SEPARATION = SeparationOptions(method="off")


@dataclass(frozen=True)
class Controls:
    """Everything outside the samples that affects the processing of a block."""

    index: FingerprintIndex  # once it is replaced, the previous one is not accessed again
    load_level: LoadLevel = LOAD_LEVELS[0]
    capture_time_s: float | None = None  # monotonic time at the end of a live block, to detect dropouts
    remote_frame_count: int | None = None  # total index size of the shards; None disables remote search
    report_matched_peaks: bool = False  # affects no other result


class BlockResult(NamedTuple):
    """What one block completed. Times count from the pipeline's first sample."""

    events: tuple[EngineEvent, ...]
    audio: tuple[Samples, ...]  # at 16 kHz: `(samples,)`, or `(MAX_SOURCE_COUNT, samples)` for the output "all"
    matched_peaks: tuple[MatchedPeak, ...]
    remote_query: RemoteQuery | None  # to send to every shard
    fetch_requests: tuple[RemoteCandidate, ...]  # whose tracks should be added to the index
    consumed_s: float  # duration of the input that has been analyzed
    sources: tuple[SourceActivity, ...]  # by source index
    music_changes: tuple[MusicChange, ...] = ()


@dataclass
class _BlockOutputs:
    events: list[EngineEvent] = field(default_factory=list)
    audio: list[Samples] = field(default_factory=list)
    matched_peaks: list[MatchedPeak] = field(default_factory=list)
    music_changes: list[MusicChange] = field(default_factory=list)


class Pipeline:
    """Processes one uninterrupted input of constant format.

    Args:
        open_reference: Opens a track's audio. Without it, known music is not cancelled from the audio output.
    """

    def __init__(
        self,
        sample_rate_hz: int,
        channel_count: int,
        separation: SeparationOptions = NO_SEPARATION,
        *,
        open_reference: ReferenceReaderFactory | None = None,
        parameters: EngineParameters = DEFAULT_PARAMETERS,
    ) -> None:
        self._sample_rate_hz = sample_rate_hz
        self._channel_count = 1 if separation.method == "off" else channel_count
        self._audio_output = separation.audio_output
        self._chunks_per_block = LOW_LATENCY_CHUNKS_PER_BLOCK if separation.audio_output in ("speech", "music") else 1
        self._polarity = PolarityCorrector(sample_rate_hz, channel_count)
        self._analyzer = SpectralAnalyzer(
            sample_rate_hz, self._channel_count, FRAMES_PER_BLOCK / self._chunks_per_block
        )
        self._splitter = None
        if self._channel_count > 1 or separation.audio_output:
            self._splitter = StreamSplitter(self._channel_count, separation, open_reference, parameters)
        self._change_detector = SpectralChangeDetector(parameters.change)  # unless the splitter runs its own
        self._timeline = Timeline(parameters.dropout)
        self._recognizers = RecognizerPool(self._timeline, parameters)
        self._remote_search = RemoteSearch(parameters)
        self._sounds = SoundDetector(self._timeline, parameters)
        self._controls = Controls(EmptyIndex())
        self._track_index = self._controls.index  # without the sounds that `_sounds` detects
        self._sample_count = 0
        self._chunk_count = 0

    def process_block(
        self, block: Samples, controls: Controls, remote_candidates: Sequence[RemoteCandidate] = ()
    ) -> BlockResult:
        """Process the next samples.

        Args:
            block: `(samples, channels)` of any length. Samples that are not finite count as 0.
            remote_candidates: The shards' answers to earlier queries.
        """
        self._apply_controls(controls, len(block))
        block = self._polarity.push(block)
        if self._channel_count < block.shape[1]:
            block = downmix_to_mono(block)[:, None]
        outputs = _BlockOutputs()
        for frames in self._analyzer.push(block):
            self._process_frames(frames, outputs, is_last=False)
        if controls.remote_frame_count is None:
            return self._create_result(outputs)
        searches = self._recognizers.open_searches
        fetch_requests = self._remote_search.verify_candidates(
            remote_candidates, searches, controls.index, controls.remote_frame_count
        )
        query = self._remote_search.create_query(searches, self._analyzer.consumed_s)
        return self._create_result(outputs, query, fetch_requests)

    def finish_stream(self) -> BlockResult:
        """Process the buffered samples with the last controls, stop every play and stream, and close."""
        outputs = _BlockOutputs()
        self._process_frames(self._analyzer.finish(), outputs, is_last=True)
        self.close()
        return self._create_result(outputs)

    def close(self) -> None:
        """Release the reference reader, if one is open."""
        if self._splitter:
            self._splitter.close()

    def _apply_controls(self, controls: Controls, sample_count: int) -> None:
        previous = self._controls
        if controls.index is not previous.index:
            self._sounds.set_index(controls.index)
            self._track_index = exclude_sounds(controls.index)
        if controls.index is not previous.index or controls.remote_frame_count != previous.remote_frame_count:
            self._recognizers.set_index(self._track_index, controls.remote_frame_count or 0)
        self._controls = controls
        start_s = self._sample_count / self._sample_rate_hz
        self._sample_count += sample_count
        if controls.capture_time_s is not None:
            end_s = self._sample_count / self._sample_rate_hz
            self._timeline.record_clock_offset(start_s, controls.capture_time_s - end_s)

    def _process_frames(self, frames: LazySpectra, outputs: _BlockOutputs, *, is_last: bool) -> None:
        """Process `(channels, frames, BIN_COUNT)`: a frame block, or one chunk of it."""
        if not self._splitter:
            self._recognize_streams({MICROPHONE_STREAM: self._create_mono_input(frames)}, outputs, is_last=is_last)
            return
        if frames.frame_count:
            self._separate_frames(self._splitter, frames.get_spectra(), outputs)
        self._chunk_count += 1
        if is_last or self._chunk_count % self._chunks_per_block == 0:
            self._recognize_sources(self._splitter, outputs, is_last=is_last)

    def _create_mono_input(self, frames: LazySpectra) -> StreamInput:
        """Run the change detector only between plays, so that most frames of a play need no transform."""
        mono_frames = LazySpectra(frames.frame_count, lambda: frames.get_spectra()[0])
        if self._recognizers.state.stream_tracks:
            return StreamInput(mono_frames, stationary_frame_count=0)
        return StreamInput(mono_frames, self._change_detector.push(mono_frames.get_spectra()))

    def _separate_frames(self, splitter: StreamSplitter, spectra: Spectra, outputs: _BlockOutputs) -> None:
        audio = splitter.separate_frames(
            spectra,
            self._get_reference_position(splitter.frame_count),
            is_enabled=self._controls.load_level.separation_enabled,
            is_playing=bool(self._recognizers.state.stream_tracks),
        )
        if audio is not None:
            outputs.audio.append(audio)

    def _recognize_sources(self, splitter: StreamSplitter, outputs: _BlockOutputs, *, is_last: bool) -> None:
        state = self._recognizers.state
        has_tracks = bool(self._track_index.track_keys or self._controls.remote_frame_count)
        inputs = SelectionInputs(
            recognized_streams=state.stream_tracks,
            is_microphone_confident=MICROPHONE_STREAM in state.confident_streams,
            is_high_rate=self._recognizers.is_high_rate,
            has_tracks=has_tracks,
        )
        streams = splitter.take_streams(inputs)
        if streams and (has_tracks or self._audio_output != "all"):  # blind offline separation needs no recognizer
            self._recognize_streams(streams, outputs, is_last=is_last)
        stream_tracks = self._recognizers.state.stream_tracks
        if event := splitter.report_changes(self._analyzer.consumed_s, stream_tracks, is_final=is_last):
            outputs.events.append(event)

    def _recognize_streams(self, streams: Mapping[str, StreamInput], outputs: _BlockOutputs, *, is_last: bool) -> None:
        controls = self._controls
        outputs.events += self._recognizers.process_frames(
            streams,
            self._analyzer.consumed_s,
            controls.load_level.budget,
            self._remote_search.take_local_candidates(controls.index),
            is_last=is_last,
        )
        microphone_frames = streams[MICROPHONE_STREAM].frames
        outputs.events += self._sounds.process_frames(microphone_frames, self._analyzer.consumed_s, is_last=is_last)
        outputs.music_changes += self._recognizers.detect_music(is_last=is_last)
        if controls.report_matched_peaks:
            outputs.matched_peaks += self._recognizers.find_matched_peaks(streams)

    def _get_reference_position(self, frame: int) -> ReferencePosition | None:
        """Return where the oldest play of music is at `frame`."""
        for estimate in self._recognizers.state.primary_estimates:
            if estimate.track.kind == "music":
                reference_frame = estimate.alignment.get_reference_frame(frame)
                tracked_frame_count = frame - estimate.start_frame
                return ReferencePosition(estimate.track, reference_frame, tracked_frame_count, estimate.alignment.speed)
        return None

    def _create_result(
        self, outputs: _BlockOutputs, query: RemoteQuery | None = None, fetch_requests: Sequence[RemoteCandidate] = ()
    ) -> BlockResult:
        return BlockResult(
            events=tuple(outputs.events),
            audio=tuple(outputs.audio),
            matched_peaks=tuple(outputs.matched_peaks),
            remote_query=query,
            fetch_requests=tuple(fetch_requests),
            consumed_s=self._analyzer.consumed_s,
            sources=self._splitter.sources if self._splitter else (),
            music_changes=tuple(outputs.music_changes),
        )

"""The stream stage as a whole: separation, activity tracking, selection and audio output."""

from collections.abc import Mapping

import numpy as np

from earmark.dsp.separation.stereo_mix import StereoMixDetector
from earmark.dsp.spectral.change_detector import SpectralChangeDetector
from earmark.dsp.spectral.istft import InverseStft
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.dsp.types import Samples, Spectra
from earmark.engine.events import MICROPHONE_STREAM, Streams
from earmark.engine.parameters import EngineParameters, SeparationOptions
from earmark.engine.protocols import ReferenceReaderFactory
from earmark.engine.stream_input import StreamInput
from earmark.engine.streams.activity_tracker import SourceActivity, StreamActivityTracker
from earmark.engine.streams.echo_control import ReferencePosition
from earmark.engine.streams.selection import SelectionInputs, StreamSelector
from earmark.engine.streams.separation import SeparationStage, SourceSpectra
from earmark.index.track import Track


class StreamSplitter:
    """Separates frames as they arrive, for low output latency, and hands them to recognition in frame blocks.

    Attributes:
        frame_count: The number of frames separated so far.
    """

    def __init__(
        self,
        channel_count: int,
        options: SeparationOptions,
        open_reference: ReferenceReaderFactory | None,
        parameters: EngineParameters,
    ) -> None:
        self.frame_count = 0
        self._audio_output = options.audio_output
        self._parameters = parameters
        # Echo cancellation improves only the audio output, since it needs the track to be recognized already.
        cancels_echo = options.audio_output is not None and options.method != "off"
        self._separation = SeparationStage(channel_count, options.method, open_reference if cancels_echo else None)
        has_geometry = options.geometry is not None and len(options.geometry) == channel_count
        self._activity = StreamActivityTracker(options.geometry if has_geometry else None)
        self._mix_detector = StereoMixDetector() if channel_count == 2 and not has_geometry else None
        self._selector = StreamSelector(parameters.selection)
        self._inverse_stft = InverseStft()
        self._change_detectors = {MICROPHONE_STREAM: SpectralChangeDetector(parameters.change)}
        self._has_changed = False  # the spectrum has changed at least once
        self._is_separated = False  # the last frame block was separated
        self._pending_downmix: list[Spectra] = []
        self._pending_sources: list[SourceSpectra] = []

    @property
    def sources(self) -> tuple[SourceActivity, ...]:
        return self._activity.sources

    def separate_frames(
        self, spectra: Spectra, reference_position: ReferencePosition | None, *, is_enabled: bool, is_playing: bool
    ) -> Samples | None:
        """Separate `(channels, frames, BIN_COUNT)`, and return the samples of the audio output, if there is one.

        Args:
            is_enabled: False while separation is shed.
            is_playing: Whether a play is active. Otherwise separation pauses while the spectrum is stationary.
        """
        stationary_frame_count = self._change_detectors[MICROPHONE_STREAM].stationary_frame_count
        is_stationary = stationary_frame_count > self._parameters.scheduler.stationary_frames
        is_idle = is_stationary and not is_playing and self._audio_output != "all"
        separated = self._separation.separate_frames(
            spectra,
            reference_position,
            is_paused=is_idle or not is_enabled,
            levels_only=self._audio_output is None and not self._selector.has_selection,
        )
        if self._mix_detector and separated.sources:
            self._mix_detector.push(spectra)
        self._pending_downmix.append(spectra.sum(axis=0) * np.float32(1 / len(spectra)))
        self._pending_sources.append(separated)
        self.frame_count += spectra.shape[1]
        if self._audio_output is None:
            return None
        output = separated.spectra if self._audio_output == "all" else separated.sum_kind(self._audio_output)
        return self._inverse_stft.push(output)

    def take_streams(self, inputs: SelectionInputs) -> dict[str, StreamInput]:
        """Return the microphone stream and the selected streams, for the frames since the last call, if any."""
        if not self._pending_sources:
            return {}
        microphone = self._create_input(MICROPHONE_STREAM, np.concatenate(self._pending_downmix))
        source_spectra = np.concatenate([pending.spectra for pending in self._pending_sources], axis=1)
        separated = self._pending_sources[-1]._replace(spectra=source_spectra)
        self._pending_downmix = []
        self._pending_sources = []
        self._is_separated = bool(separated.sources)

        # The microphones' own noise must not become a stream.
        self._has_changed |= microphone.stationary_frame_count == 0
        is_recent_change = microphone.stationary_frame_count < self._parameters.selection.activity_frames
        is_active = bool(inputs.recognized_streams) or (self._has_changed and is_recent_change)
        is_stereo_mix = self._mix_detector is not None and self._mix_detector.is_stereo_mix
        self._activity.update_activity(separated, allow_new_streams=is_active, is_stereo_mix=is_stereo_mix)

        streams = {MICROPHONE_STREAM: microphone}
        sources = self.sources if self._is_separated else ()
        for index in self._selector.select_sources(sources, self.frame_count, inputs):
            stream_id = sources[index].stream_id
            streams[stream_id] = self._create_input(stream_id, source_spectra[index])
        self._change_detectors = {stream_id: self._change_detectors[stream_id] for stream_id in streams}
        return streams

    def report_changes(self, time_s: float, stream_tracks: Mapping[str, Track], *, is_final: bool) -> Streams | None:
        """Return a `Streams` event if one is due, given the track that is recognized in each stream."""
        music_ids = [source.stream_id for source in self.sources if self._is_separated and source.kind == "music"]
        tracks = {stream_id: stream_tracks.get(stream_id) for stream_id in music_ids}
        microphone_track = stream_tracks.get(MICROPHONE_STREAM)
        if len(music_ids) == 1 and microphone_track and microphone_track.kind == "music":
            tracks[music_ids[0]] = tracks[music_ids[0]] or microphone_track
        return self._activity.report_changes(time_s, tracks, is_final=is_final)

    def close(self) -> None:
        self._separation.close()

    def _create_input(self, stream_id: str, spectra: Spectra) -> StreamInput:
        if stream_id not in self._change_detectors:
            self._change_detectors[stream_id] = SpectralChangeDetector(self._parameters.change)
        return StreamInput(LazySpectra.from_spectra(spectra), self._change_detectors[stream_id].push(spectra))

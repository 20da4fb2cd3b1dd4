"""Which separated streams are recognized. A recognizer costs more than all other stages, so few streams get one."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from earmark.dsp.constants import FRAMES_PER_BLOCK
from earmark.engine.parameters import SelectionParameters
from earmark.engine.streams.activity_tracker import SourceActivity


class SelectionInputs(NamedTuple):
    """The state of recognition, as far as it bears on the selection."""

    recognized_streams: Collection[str]  # ids of the streams that support a play
    is_microphone_confident: bool
    is_high_rate: bool
    has_tracks: bool  # the local or a remote index is not empty


class StreamSelector:
    """Selects the music streams that may reveal something that the microphone stream does not."""

    def __init__(self, parameters: SelectionParameters) -> None:
        self._parameters = parameters
        self._last_useful_frames: dict[int, int] = {}  # by source index

    @property
    def has_selection(self) -> bool:
        return bool(self._last_useful_frames)

    def select_sources(self, sources: Sequence[SourceActivity], end_frame: int, inputs: SelectionInputs) -> list[int]:
        """Return the indices of the `sources` to recognize in the frame block that ends at `end_frame`."""
        music_indices = [index for index, source in enumerate(sources) if source.kind == "music"]
        for index in music_indices:
            if self._is_useful(sources[index], len(music_indices), end_frame, inputs):
                self._last_useful_frames[index] = end_frame
        self._last_useful_frames = {
            index: frame
            for index, frame in self._last_useful_frames.items()
            if end_frame - frame < self._parameters.hangover_frames
        }
        return [index for index in music_indices if index in self._last_useful_frames]

    def _is_useful(self, source: SourceActivity, music_count: int, end_frame: int, inputs: SelectionInputs) -> bool:
        params = self._parameters
        if source.stream_id in inputs.recognized_streams:
            return True
        if not inputs.has_tracks or source.power_ratio <= params.min_power_ratio:
            return False
        is_masked = not inputs.is_microphone_confident and source.power_ratio < params.max_power_ratio
        is_probe_due = end_frame % params.probe_interval_frames < FRAMES_PER_BLOCK
        return (music_count > 1 or is_masked) and (inputs.is_high_rate or source.is_localized or is_probe_due)

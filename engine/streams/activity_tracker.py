"""Activity detection on the separated sources: which are listed as streams, and when the list is reported."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from earmark.dsp.constants import EPSILON, HOP_S, WINDOW_LENGTH
from earmark.dsp.localization.doa import estimate_azimuth_deg
from earmark.dsp.separation.base import Source, SourceKind
from earmark.dsp.spectral.stft import HANN_WINDOW
from earmark.dsp.types import ArrayGeometry, FloatArray
from earmark.engine.events import Stream, Streams
from earmark.engine.streams.parameters import ActivityParameters
from earmark.engine.streams.separation import SourceSpectra
from earmark.index.track import Track

# The power of a one-sided spectrum whose samples have a mean square of 1.
FULL_SCALE_POWER = WINDOW_LENGTH / 2 * float(HANN_WINDOW @ HANN_WINDOW)
LEVEL_FLOOR = 1e-12  # -120 dBFS


@dataclass(frozen=True)
class SourceActivity:
    """A snapshot of one separated source.

    Attributes:
        stream_id: The id under which the source is, or would be, listed.
        kind: The class of the signal.
        power_ratio: The source's smoothed fraction of the total power.
        is_listed: Whether it has been active for long enough to be a stream.
        is_localized: Whether the separator has TDOAs for it.
    """

    stream_id: str
    kind: SourceKind
    power_ratio: float
    is_listed: bool
    is_localized: bool


@dataclass
class _SourceState:
    stream_id: str
    kind: SourceKind
    active_power: float = 0.0  # mean while active, relative to full scale; 0 if never active under this id
    power_ratio: float = 0.0
    active_s: float = 0.0
    inactive_s: float = 0.0
    is_listed: bool = False
    tdoas: FloatArray | None = None


class StreamActivityTracker:
    """Applies attack and release times to each source's power, and produces rate-limited `Streams` events."""

    def __init__(self, geometry: ArrayGeometry | None, *, parameters: ActivityParameters | None = None) -> None:
        """Create a tracker. `geometry` has one position per input channel; without it, streams have no direction."""
        self._microphone_positions = np.array(geometry) if geometry else None
        self._parameters = parameters or ActivityParameters()
        self._states: list[_SourceState] = []
        self._issued_id_counts = Counter[SourceKind]()
        self._channel_indices: tuple[int, ...] = ()
        self._reported_streams: tuple[Stream, ...] = ()
        self._next_report_time_s = 0.0

    @property
    def sources(self) -> tuple[SourceActivity, ...]:
        """The sources, by source index."""
        return tuple(
            SourceActivity(state.stream_id, state.kind, state.power_ratio, state.is_listed, state.tdoas is not None)
            for state in self._states
        )

    def update_activity(
        self, source_spectra: SourceSpectra, *, allow_new_streams: bool, is_stereo_mix: bool = False
    ) -> None:
        """Advance by the frames of `source_spectra`.

        Args:
            source_spectra: The separation stage's output. If the stage was bypassed, all sources are inactive.
            allow_new_streams: Whether unlisted sources can be active. Pass False while the input is stationary, so
                that microphone noise does not become a stream.
            is_stereo_mix: The channels are a line input's. Its voices are part of the music, and not a stream.
        """
        parameters = self._parameters
        sources = source_spectra.sources
        duration_s = source_spectra.spectra.shape[1] * HOP_S
        if not sources:
            for state in self._states:
                self._record_inactivity(state, duration_s)
            return

        passband = source_spectra.spectra[..., parameters.high_pass_bin :]
        powers = (np.vecdot(passband, passband).real.mean(axis=1) / FULL_SCALE_POWER).tolist()
        total_power = sum(powers) + EPSILON
        self._channel_indices = source_spectra.channel_indices
        del self._states[len(sources) :]
        for source_index, source in enumerate(sources):
            state = self._ensure_state(source_index, source.kind)
            power = powers[source_index]
            power_ratio = power / total_power
            state.tdoas = source.tdoas
            state.power_ratio += duration_s / parameters.power_ratio_time_constant_s * (power_ratio - state.power_ratio)
            is_eligible = state.is_listed or (allow_new_streams and not _is_vocal_part(source, sources))
            is_eligible &= not (is_stereo_mix and source.kind == "speech")
            if is_eligible and power_ratio > parameters.min_power_ratio and power > self._compute_power_threshold():
                self._record_activity(state, power, duration_s)
            else:
                self._record_inactivity(state, duration_s)

    def report_changes(
        self, time_s: float, tracks: Mapping[str, Track | None], *, is_final: bool = False
    ) -> Streams | None:
        """Return the list of streams if it differs significantly from the last one returned and a report is due.

        Args:
            time_s: Seconds of audio consumed.
            tracks: The recognized tracks, by stream id. A source with a track is listed before its attack time.
            is_final: The input has ended. The list is then empty, and the rate limit does not apply.
        """
        if is_final:
            streams: tuple[Stream, ...] = ()
        elif time_s < self._next_report_time_s:
            return None
        else:
            streams = tuple(
                self._build_stream(state, tracks.get(state.stream_id))
                for state in self._states
                if state.is_listed or (state.active_power and tracks.get(state.stream_id))
            )
        if not self._is_significant_change(streams):
            return None
        self._reported_streams = streams
        self._next_report_time_s = time_s + self._parameters.min_report_interval_s
        return Streams(time_s, streams)

    def _ensure_state(self, source_index: int, kind: SourceKind) -> _SourceState:
        """Return the state at `source_index`, starting a new one if there is none of `kind`."""
        if source_index == len(self._states):
            self._states.append(_SourceState(self._issue_stream_id(kind), kind))
        elif self._states[source_index].kind != kind:
            self._states[source_index] = _SourceState(self._issue_stream_id(kind), kind)
        return self._states[source_index]

    def _issue_stream_id(self, kind: SourceKind) -> str:
        self._issued_id_counts[kind] += 1
        return f"{kind}-{self._issued_id_counts[kind]}"

    def _compute_power_threshold(self) -> float:
        parameters = self._parameters
        reference_power: float = max(
            state.active_power * parameters.reference_decay ** (state.inactive_s / parameters.release_s)
            for state in self._states
        )
        return parameters.min_relative_power * reference_power

    def _record_activity(self, state: _SourceState, power: float, duration_s: float) -> None:
        state.active_s += duration_s
        state.inactive_s = 0.0
        averaging_time_s = min(state.active_s, self._parameters.level_time_constant_s)
        state.active_power += duration_s / averaging_time_s * (power - state.active_power)
        if state.active_s >= self._parameters.attack_s:
            state.is_listed = True

    def _record_inactivity(self, state: _SourceState, duration_s: float) -> None:
        parameters = self._parameters
        if state.active_power and state.inactive_s < parameters.id_timeout_s <= state.inactive_s + duration_s:
            state.stream_id = self._issue_stream_id(state.kind)
            state.active_power = 0.0
        state.inactive_s += duration_s
        if state.inactive_s >= parameters.release_s:
            state.is_listed = False
        if not state.is_listed:
            decay_s = parameters.attack_decay_rate * duration_s
            state.active_s = max(0.0, min(state.active_s, parameters.attack_s) - decay_s)

    def _build_stream(self, state: _SourceState, track: Track | None) -> Stream:
        level_db = 10 * float(np.log10(state.active_power + LEVEL_FLOOR))
        return Stream(state.stream_id, state.kind, level_db, self._estimate_direction_deg(state.tdoas), track)

    def _estimate_direction_deg(self, tdoas: FloatArray | None) -> float | None:
        if self._microphone_positions is None or tdoas is None or len(tdoas) != len(self._channel_indices):
            return None
        return estimate_azimuth_deg(self._microphone_positions[list(self._channel_indices)], tdoas)

    def _is_significant_change(self, streams: tuple[Stream, ...]) -> bool:
        parameters = self._parameters
        reported_identities = [(stream.id, stream.track) for stream in self._reported_streams]
        if reported_identities != [(stream.id, stream.track) for stream in streams]:
            return True
        stream_pairs = list(zip(self._reported_streams, streams, strict=True))
        return _has_rank_changed(stream_pairs, parameters.rank_change_db) or any(
            abs(current.level_db - reported.level_db) > parameters.level_change_db
            or _has_direction_changed(reported, current, parameters.direction_change_deg)
            for reported, current in stream_pairs
        )


def _is_vocal_part(source: Source, sources: Sequence[Source]) -> bool:
    """Return whether `source` is unlocalized speech while another source is localized: a singer in the music."""
    return source.kind == "speech" and source.tdoas is None and any(other.tdoas is not None for other in sources)


def _has_rank_changed(stream_pairs: Sequence[tuple[Stream, Stream]], margin_db: float) -> bool:
    """Return whether, among the `(reported, current)` streams with a track, one has become louder than another."""
    playing_pairs = [(reported, current) for reported, current in stream_pairs if current.track]
    return any(
        first_reported.level_db >= second_reported.level_db and second.level_db > first.level_db + margin_db
        for (first_reported, first), (second_reported, second) in itertools.permutations(playing_pairs, 2)
    )


def _has_direction_changed(reported: Stream, current: Stream, tolerance_deg: float) -> bool:
    if reported.direction_deg is None or current.direction_deg is None:
        return reported.direction_deg != current.direction_deg
    wrapped_difference_deg = (current.direction_deg - reported.direction_deg + 180) % 360 - 180
    return abs(wrapped_difference_deg) > tolerance_deg

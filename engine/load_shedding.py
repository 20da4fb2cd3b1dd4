"""Load shedding: which work a machine that cannot keep up with real time omits, and when."""

from typing import NamedTuple

from earmark.engine.parameters import LoadSheddingParameters
from earmark.engine.retrieval.budget import SearchBudget


class LoadLevel(NamedTuple):
    shed: tuple[str, ...]  # the omitted stages, by their documented names
    budget: SearchBudget
    separation_enabled: bool


_FULL_BUDGET = SearchBudget()
_WITHOUT_CORRELATION = _FULL_BUDGET._replace(correlation=0)
_HASHES_ONLY = _WITHOUT_CORRELATION._replace(warps=0)
_ALL_STAGES = ("sweep", "separation", "warps", "hashes")

LOAD_LEVELS = (
    LoadLevel((), _FULL_BUDGET, separation_enabled=True),
    LoadLevel(_ALL_STAGES[:1], _WITHOUT_CORRELATION, separation_enabled=True),
    LoadLevel(_ALL_STAGES[:2], _WITHOUT_CORRELATION, separation_enabled=False),
    LoadLevel(_ALL_STAGES[:3], _HASHES_ONLY, separation_enabled=False),
    LoadLevel(_ALL_STAGES, _HASHES_ONLY.divide_rates(4), separation_enabled=False),
    LoadLevel(_ALL_STAGES, _HASHES_ONLY.divide_rates(16), separation_enabled=False),
)

# A voice assistant depends on the audio output at every moment, whereas a slower search only delays an answer.
_SEARCH_STAGES = ("sweep", "warps", "hashes")
AUDIO_OUTPUT_LOAD_LEVELS = (
    *LOAD_LEVELS[:2],
    LoadLevel(_SEARCH_STAGES[:2], _HASHES_ONLY, separation_enabled=True),
    *(LoadLevel(_SEARCH_STAGES, level.budget, separation_enabled=True) for level in LOAD_LEVELS[-2:]),
    LoadLevel((*_SEARCH_STAGES, "separation"), LOAD_LEVELS[-1].budget, separation_enabled=False),
)


class LoadShedder:
    """Steps through the load levels according to the processing times that its caller measures."""

    def __init__(self, parameters: LoadSheddingParameters | None = None, *, has_audio_output: bool = False) -> None:
        """Create a shedder. With `has_audio_output`, separation is shed last."""
        self._parameters = parameters or LoadSheddingParameters()
        self._levels = AUDIO_OUTPUT_LOAD_LEVELS if has_audio_output else LOAD_LEVELS
        self._level_index = 0
        self._backlog_s = 0.0
        self._idle_s = 0.0
        self._probe_interval_s = self._parameters.min_probe_interval_s
        self._is_probing = False  # the last change restored work

    @property
    def load_level(self) -> LoadLevel:
        return self._levels[self._level_index]

    def record_block(self, audio_duration_s: float, processing_time_s: float) -> None:
        """Account for one processed block, and change `load_level` if it is due."""
        params = self._parameters
        excess_s = min(processing_time_s - params.max_load * audio_duration_s, params.max_stall_s)
        self._backlog_s = max(0.0, self._backlog_s + excess_s)
        self._idle_s = max(0.0, self._idle_s + audio_duration_s - processing_time_s / params.idle_load)
        if self._backlog_s > params.max_backlog_s:
            if self._is_probing:
                self._probe_interval_s = min(2 * self._probe_interval_s, params.max_probe_interval_s)
            self._set_level(min(self._level_index + 1, len(self._levels) - 1))
        elif self._idle_s > self._probe_interval_s and self._level_index > 0:
            self._set_level(self._level_index - 1)

    def _set_level(self, level_index: int) -> None:
        self._is_probing = level_index < self._level_index
        self._level_index = level_index
        self._backlog_s = 0.0
        self._idle_s = 0.0

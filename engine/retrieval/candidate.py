"""What the retrieval stages produce."""

from typing import NamedTuple

from earmark.dsp.matching.alignment import Alignment


class Warp(NamedTuple):
    """The change of tempo and pitch from a reference track to the query."""

    speed: float = 1.0
    pitch: float = 1.0


class Candidate(NamedTuple):
    """An unverified hypothesis that a track plays at an alignment."""

    track_key: int
    alignment: Alignment
    vote_count: int = 0


class StageResult(NamedTuple):
    candidates: list[Candidate]  # best first
    work: float  # work units spent


def get_warp(alignment: Alignment) -> Warp:
    return Warp(alignment.speed, alignment.pitch)

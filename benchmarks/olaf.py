"""Driver for the baseline system: Olaf's `olaf_core` program (Six 2023), which reads raw float32 mono at 16 kHz."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from benchmarks.resource_usage import ResourceUsage, measure_command


class Olaf:
    """An Olaf database in `home_directory`, which the program receives as $HOME."""

    def __init__(self, executable_path: Path, home_directory: Path) -> None:
        self._executable_path = executable_path.resolve()
        self._home_directory = home_directory
        self._track_count_path = home_directory / "tracks"
        self._database_directory = home_directory / ".olaf/db"
        self._database_directory.mkdir(parents=True, exist_ok=True)

    @property
    def track_count(self) -> int:
        return int(self._track_count_path.read_text()) if self._track_count_path.exists() else 0

    @property
    def size_bytes(self) -> int:
        """The allocated size of the database file, which may be sparse."""
        return (self._database_directory / "data.mdb").stat().st_blocks * 512

    def store_tracks(self, tracks: Sequence[np.ndarray], cpu_affinity: Collection[int] | None = None) -> ResourceUsage:
        usage = self._run_subcommand("store", tracks, self.track_count, cpu_affinity)
        self._track_count_path.write_text(str(self.track_count + len(tracks)))
        return usage

    def query_recording(self, samples: np.ndarray) -> ResourceUsage:
        return self._run_subcommand("query", [samples], first_track_number=-1)

    def _run_subcommand(
        self,
        subcommand: str,
        signals: Sequence[np.ndarray],
        first_track_number: int,
        cpu_affinity: Collection[int] | None = None,
    ) -> ResourceUsage:
        arguments: list[str | Path] = []
        for signal_index, samples in enumerate(signals):
            raw_path = self._home_directory / f"{signal_index}.raw"
            samples.astype("<f4").tofile(raw_path)
            arguments += [raw_path, f"track {first_track_number + signal_index}"]
        environment = os.environ | {"HOME": str(self._home_directory)}
        return measure_command(
            self._executable_path, subcommand, *arguments, cpu_affinity=cpu_affinity, environment=environment
        )

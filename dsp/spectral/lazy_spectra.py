"""STFT frames that are transformed only if they are read. While a track is being tracked, most never are."""

from collections.abc import Callable
from typing import Self

from earmark.dsp.types import Spectra


class LazySpectra:
    """A block of `frame_count` frames whose spectra `compute_spectra` returns. It is called at most once."""

    __slots__ = ("_compute_spectra", "_spectra", "frame_count")

    def __init__(self, frame_count: int, compute_spectra: Callable[[], Spectra]) -> None:
        self.frame_count = frame_count
        self._compute_spectra = compute_spectra
        self._spectra: Spectra | None = None

    @classmethod
    def from_spectra(cls, spectra: Spectra) -> Self:
        """Wrap `(..., frames, BIN_COUNT)` that has already been computed."""
        return cls(spectra.shape[-2], lambda: spectra)

    def get_spectra(self) -> Spectra:
        if self._spectra is None:
            self._spectra = self._compute_spectra()
        return self._spectra

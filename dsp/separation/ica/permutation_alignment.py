"""Resolution of the scale and permutation ambiguities of methods that demix each frequency bin separately.

Projection back to channel 0 restores the scale (Murata, Ikeda and Ziehe 2001). The permutation comes from a guide
separator: each component is assigned to the guide's source with which it has recently correlated most. Several
components may go to one source, as they must when there are more microphones than sources.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, Separator, Source
from earmark.dsp.separation.ica.linear_algebra import BinMatrices, BinVectors, create_identity_matrices
from earmark.dsp.types import Spectra

FORGETTING_FACTOR = 0.93  # per frame: a component can change its source within a second


class Demixer(Protocol):
    """An online estimator of one demixing matrix per bin."""

    def update_demixing(self, observation: BinVectors) -> BinMatrices | None:
        """Add one frame. Return the demixing matrices if they have changed, otherwise None."""


class PermutationAligner:
    """A `Separator` that groups the components of `demixer` by the sources of `guide`."""

    def __init__(self, channel_count: int, demixer: Demixer, guide: Separator) -> None:
        self._demixer = demixer
        self._guide = guide
        self._projections = _project_back(create_identity_matrices(channel_count))
        self._correlations = np.zeros((BIN_COUNT, channel_count, MAX_SOURCE_COUNT))

    @property
    def sources(self) -> Sequence[Source]:
        """The guide's sources."""
        return self._guide.sources

    def separate_frames(self, spectra: Spectra, echo: Spectra | None = None, *, levels_only: bool = False) -> Spectra:
        """See `Separator.separate_frames`. `levels_only` has no effect."""
        separated = self._guide.separate_frames(spectra, echo)
        source_count = len(self.sources)
        for frame in range(spectra.shape[1]):
            observation = spectra[:, frame].T.astype(np.complex128)
            demixing_matrices = self._demixer.update_demixing(observation)
            if demixing_matrices is not None:
                self._projections = _project_back(demixing_matrices)
            components = self._projections @ observation[..., None]  # (BIN_COUNT, channels, 1)
            guide_images = separated[:, frame].T[:, None]  # (BIN_COUNT, 1, MAX_SOURCE_COUNT)
            self._correlations = FORGETTING_FACTOR * self._correlations + (components * guide_images.conj()).real
            assignments = self._correlations[..., :source_count].argmax(axis=2)
            for source_index in range(MAX_SOURCE_COUNT):
                separated[source_index, frame] = (components[..., 0] * (assignments == source_index)).sum(axis=1)
        return separated


def _project_back(demixing_matrices: BinMatrices) -> BinMatrices:
    """Scale each row so that it yields its component's image at channel 0."""
    return np.asarray(np.linalg.inv(demixing_matrices)[:, 0, :, None] * demixing_matrices)

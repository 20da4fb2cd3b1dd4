"""The interface that every separation method implements."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from earmark.dsp.types import FloatArray, Spectra

SourceKind = Literal["music", "speech", "other"]
SOURCE_KINDS: tuple[SourceKind, ...] = ("music", "speech", "other")

# One source of each kind, and a second talker or loudspeaker.
MAX_SOURCE_COUNT = len(SOURCE_KINDS) + 1


class Source(NamedTuple):
    """One output of a separator.

    Attributes:
        kind: The class of the signal.
        tdoas: Time differences of arrival relative to channel 0, in samples, shape `(channels,)`. None while the
            source is not localized.
    """

    kind: SourceKind
    tdoas: FloatArray | None = None


class Separator(Protocol):
    """A streaming source separator."""

    @property
    def sources(self) -> Sequence[Source]:
        """The outputs in use, by source index. A source keeps its index for as long as it exists."""

    def separate_frames(self, spectra: Spectra, echo: Spectra | None = None, *, levels_only: bool = False) -> Spectra:
        """Estimate each source's image at channel 0 in the next frames.

        Args:
            spectra: Microphone spectra, shape `(channels, frames, BIN_COUNT)`.
            echo: The echo estimate that was already subtracted from `spectra`, of the same shape.
            levels_only: The caller uses only the sources' powers, so a method may skip work.

        Returns:
            Shape `(MAX_SOURCE_COUNT, frames, BIN_COUNT)`. Unused source indices are zero.
        """

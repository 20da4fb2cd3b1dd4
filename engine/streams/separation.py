"""The separation stage: channel selection, echo cancellation, then source separation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from earmark.dsp.separation.base import MAX_SOURCE_COUNT, SOURCE_KINDS, Separator, Source, SourceKind
from earmark.dsp.separation.channel_selection import ChannelSelector
from earmark.dsp.separation.registry import create_separator
from earmark.dsp.types import Spectra
from earmark.engine.protocols import ReferenceReaderFactory
from earmark.engine.streams.echo_control import EchoController, ReferencePosition

# The only method that needs no spatial information. It attenuates the residual echo of a single channel.
SINGLE_CHANNEL_METHOD = "wiener"
PASSTHROUGH_SOURCE_INDEX = SOURCE_KINDS.index("speech")


class SourceSpectra(NamedTuple):
    """The output of the separation stage.

    Attributes:
        spectra: Shape `(MAX_SOURCE_COUNT, frames, BIN_COUNT)`.
        sources: The source at each index in use. Empty if the stage was bypassed: `spectra` then holds the first
            selected channel at `PASSTHROUGH_SOURCE_INDEX`.
        channel_indices: The input channels that were selected, to which the sources' TDOAs refer.
    """

    spectra: Spectra
    sources: tuple[Source, ...]
    channel_indices: tuple[int, ...]

    def sum_kind(self, kind: SourceKind) -> Spectra:
        """Return the sum of the sources of `kind`, shape `(frames, BIN_COUNT)`.

        A bypassed signal may contain speech, so it counts as speech, and every other kind is silent.
        """
        if not self.sources and kind == "speech":
            return np.asarray(self.spectra[PASSTHROUGH_SOURCE_INDEX])
        source_indices = [index for index, source in enumerate(self.sources) if source.kind == kind]
        return np.asarray(self.spectra[source_indices].sum(axis=0))


class SeparationStage:
    """Turns microphone spectra into source spectra, as far as the usable channels allow."""

    def __init__(
        self,
        channel_count: int,
        method: str,
        open_reference: ReferenceReaderFactory | None,
        *,
        create_separator: Callable[[str, int], Separator] = create_separator,
        create_echo_controller: Callable[[ReferenceReaderFactory], EchoController] = EchoController,
    ) -> None:
        """Create the stage.

        Args:
            channel_count: Number of input channels.
            method: A key of `SEPARATOR_FACTORIES`.
            open_reference: Opens a track's audio for echo cancellation. None disables echo cancellation.
            create_separator: Called with a method and a channel count whenever the selected channels change.
            create_echo_controller: Called with `open_reference` whenever the selected channels change.
        """
        self._method = method
        self._open_reference = open_reference
        self._create_separator = create_separator
        self._create_echo_controller = create_echo_controller
        self._channel_selector = ChannelSelector(channel_count)
        self._separator: Separator | None = None
        self._echo_controller: EchoController | None = None
        self._reset_filters()

    def separate_frames(
        self, spectra: Spectra, reference_position: ReferencePosition | None, *, is_paused: bool, levels_only: bool
    ) -> SourceSpectra:
        """Separate the next frames.

        Args:
            spectra: Microphone spectra, shape `(channels, frames, BIN_COUNT)`.
            reference_position: The track to cancel, if one is playing.
            is_paused: Bypass the stage. The separator keeps its state.
            levels_only: See `Separator.separate_frames`.
        """
        if len(spectra) > 1 and not is_paused:
            self._select_channels(spectra)
        channel_indices = self._channel_selector.channel_indices
        spectra = spectra[list(channel_indices)]
        is_single_channel = len(channel_indices) == 1

        echo = None
        if self._echo_controller is not None:
            echo = self._echo_controller.estimate_echo(spectra, None if is_paused else reference_position)
        if is_paused or (is_single_channel and echo is None):
            passthrough = np.zeros((MAX_SOURCE_COUNT, *spectra.shape[1:]), np.complex64)
            passthrough[PASSTHROUGH_SOURCE_INDEX] = spectra[0]
            return SourceSpectra(passthrough, (), channel_indices)

        if self._separator is None:
            method = SINGLE_CHANNEL_METHOD if is_single_channel else self._method
            self._separator = self._create_separator(method, len(channel_indices))
        residual = spectra if echo is None else spectra - echo
        separated = self._separator.separate_frames(residual, echo, levels_only=levels_only)
        sources = tuple(self._separator.sources)
        kinds = [source.kind for source in sources]
        if echo is not None and "music" in kinds:
            separated[kinds.index("music")] += echo[0]
        return SourceSpectra(separated, sources, channel_indices)

    def close(self) -> None:
        """Close the reference reader, if one is open."""
        if self._echo_controller is not None:
            self._echo_controller.close()

    def _select_channels(self, spectra: Spectra) -> None:
        previous_indices = self._channel_selector.channel_indices
        self._channel_selector.update_selection(spectra)
        if self._channel_selector.channel_indices != previous_indices:
            self._reset_filters()

    def _reset_filters(self) -> None:
        """Discard the separator and the echo canceller, whose state is specific to the selected channels."""
        self.close()
        self._separator = None
        if self._open_reference is not None:
            self._echo_controller = self._create_echo_controller(self._open_reference)

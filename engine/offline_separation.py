"""Separation of a finished recording with the live pipeline."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import soxr

from earmark.dsp.constants import SAMPLE_RATE_HZ, WINDOW_LENGTH
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, SOURCE_KINDS, SourceKind
from earmark.dsp.types import Samples
from earmark.engine.parameters import SeparationOptions
from earmark.engine.pipeline import BlockResult, Controls, Pipeline
from earmark.engine.protocols import FingerprintIndex, ReferenceReaderFactory

# The share of the recording's energy that a source needs, unless it was listed as a stream. Sources after the first
# two need more, since they may hold only leakage.
MIN_ENERGY_RATIOS = (1e-4, 1e-4, 0.05, 0.05)


class OfflineSeparation:
    """Iterate once for `(samples, MAX_SOURCE_COUNT)` blocks, aligned with the input and at its sample rate.

    The properties describe the sources once the iteration has ended.

    Args:
        index: Music that is found in it is cancelled from the other sources.
        blocks: `(samples, channel_count)` each.
    """

    def __init__(
        self,
        index: FingerprintIndex,
        blocks: Iterable[Samples],
        sample_rate_hz: int,
        channel_count: int,
        method: str,
        open_reference: ReferenceReaderFactory | None,
    ) -> None:
        options = SeparationOptions(method, audio_output="all")
        self._pipeline = Pipeline(sample_rate_hz, channel_count, options, open_reference=open_reference)
        self._controls = Controls(index)
        self._blocks = blocks
        self._padding = np.zeros((WINDOW_LENGTH * sample_rate_hz // SAMPLE_RATE_HZ, channel_count), np.float32)
        self._resampler = None
        if sample_rate_hz != SAMPLE_RATE_HZ:
            self._resampler = soxr.ResampleStream(SAMPLE_RATE_HZ, sample_rate_hz, MAX_SOURCE_COUNT)
        self._pending_sample_count = 0  # input samples without output so far
        self._energies = np.zeros((MAX_SOURCE_COUNT, len(SOURCE_KINDS)))
        self._min_energy_ratios = np.array(MIN_ENERGY_RATIOS)

    @property
    def source_kinds(self) -> dict[int, SourceKind]:
        """The dominant kind of each source that is not empty, by source index. A sole source is of kind "other"."""
        energies = self._energies.sum(axis=1)
        indices = np.flatnonzero(energies > self._min_energy_ratios * energies.sum()).tolist() or [0]
        if len(indices) == 1:
            return {indices[0]: "other"}
        return {index: SOURCE_KINDS[self._energies[index].argmax()] for index in indices}

    @property
    def source_indices(self) -> dict[str, int]:
        """The same sources by name: "music", "speech", "speech-2" and so on."""
        indices = {}
        kind_counts = Counter[SourceKind]()
        for index, kind in self.source_kinds.items():
            kind_counts[kind] += 1
            indices[kind if kind_counts[kind] == 1 else f"{kind}-{kind_counts[kind]}"] = index
        return indices

    def __iter__(self) -> Iterator[Samples]:
        with closing(self._pipeline):
            for block in self._blocks:
                self._pending_sample_count += len(block)
                yield from self._separate_block(block)
            while self._pending_sample_count:
                yield from self._separate_block(self._padding)

    def _separate_block(self, block: Samples) -> Iterator[Samples]:
        result = self._pipeline.process_block(block, self._controls)
        if not result.audio:
            return
        samples = np.concatenate(result.audio, axis=1)
        self._accumulate_energies(samples, result)
        output = self._resampler.resample_chunk(np.ascontiguousarray(samples.T)) if self._resampler else samples.T
        output = output[: self._pending_sample_count]
        self._pending_sample_count -= len(output)
        yield output

    def _accumulate_energies(self, samples: Samples, result: BlockResult) -> None:
        for index, energy in enumerate(np.vecdot(samples, samples)):
            source = result.sources[index] if index < len(result.sources) else None
            self._energies[index, SOURCE_KINDS.index(source.kind if source else "speech")] += energy
            if source and source.is_listed:
                self._min_energy_ratios[index] = 0

"""The public Python API, which `import earmark` exposes. docs/python.md has examples."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import chain
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import ArrayLike

from earmark.dsp.samples import MAX_AMPLITUDE, scale_to_float
from earmark.dsp.types import Samples
from earmark.engine.events import Event, Match, Moved, PositionCorrection, Started, Stopped, Stream, Streams
from earmark.engine.identification import Identification, identify_recording
from earmark.engine.offline_separation import OfflineSeparation
from earmark.engine.parameters import SeparationOptions
from earmark.engine.pipeline import BlockResult, Controls, Pipeline
from earmark.engine.protocols import EmptyIndex
from earmark.index.errors import LibraryError, UnreadableError
from earmark.index.ingest.add import ProgressCallback
from earmark.index.ingest.add import add as add_paths
from earmark.index.ingest.outcome import Outcome
from earmark.index.ingest.remove import remove
from earmark.index.library import Library
from earmark.index.media.decoder import MAX_SAMPLE_RATE_HZ, MIN_SAMPLE_RATE_HZ, open_audio
from earmark.index.media.reference_reader import FileReferenceReader
from earmark.index.paths import StrPath
from earmark.index.storage.snapshot import SnapshotRefresher
from earmark.index.track import Track

__all__ = [
    "Event",
    "Identification",
    "Library",
    "LibraryError",
    "Match",
    "Moved",
    "Outcome",
    "Started",
    "Stopped",
    "Stream",
    "Streams",
    "Track",
    "UnreadableError",
    "add",
    "identify",
    "listen",
    "remove",
    "separate",
]

MAX_CHANNEL_COUNT = 64  # an array with more has its axes swapped
MAX_INTEGER_SAMPLE_BYTES = 4  # int64 is what NumPy makes of Python integers, whose full scale is unknown

AudioSource = str | os.PathLike[str] | BinaryIO | np.ndarray | Iterable[np.ndarray]
"""A path, a binary file, an array of shape (samples,) or (samples, channels), or an iterable of consecutive arrays."""


def add(
    library: Library,
    *paths: StrPath | Iterable[StrPath],
    prune: bool = False,
    progress: ProgressCallback | None = None,
    part: tuple[int, int] | None = None,
) -> list[Outcome]:
    """Fingerprint the new and changed audio files at and below `paths`, on all cores.

    Args:
        paths: Each is a file, a directory or an iterable of these. A leading `~` is the home directory.
        prune: Also remove the tracks whose files were deleted from those directories.
        progress: Called with each outcome once it is committed, and with the total number of files to read.
        part: `(K, N)` adds only the files that the Kth of N parts owns.

    Returns:
        An outcome for each track, and for each file or directory that failed.

    Raises:
        LibraryError: The library cannot be changed.
    """
    groups = ([item] if isinstance(item, str | os.PathLike) else item for item in paths)
    expanded_paths = [os.path.expanduser(path) for path in chain.from_iterable(groups)]
    return add_paths(library, *expanded_paths, prune=prune, progress=progress, part=part)


def identify(library: Library, sound: AudioSource, rate: int | None = None) -> Identification:
    """Identify the track in a clip, or every track in a long recording.

    Args:
        library: The reference tracks.
        sound: A path, a binary file object, or arrays of shape (samples,) or (samples, channels). Floats have a full
            scale of 1, and integers of 8 to 32 bits have that of their type.
        rate: The sample rate in hertz. Required for arrays, and ignored for a file.

    Raises:
        UnreadableError: The file contains no decodable audio.
        ValueError: `rate`, or the shape, type or scale of an array, is invalid.
    """
    with _open_audio_source(sound, rate) as (blocks, sample_rate_hz), library.open_snapshot() as index:
        return identify_recording(index, blocks, sample_rate_hz)


def listen(library: Library, sound: AudioSource, rate: int | None = None) -> Iterator[Event]:
    """Yield each event as it is decided. A track that still plays at the end of `sound` gets a `Stopped`.

    Changes to `library` take effect at the next block. The arguments and exceptions are those of `identify`.
    """
    with _open_audio_source(sound, rate) as (blocks, sample_rate_hz):
        first_block = next(blocks, None)
        if first_block is None:
            return
        channel_count = first_block.shape[1]
        pipeline = Pipeline(sample_rate_hz, channel_count, SeparationOptions(), open_reference=FileReferenceReader)
        with closing(SnapshotRefresher(library)) as snapshots, closing(pipeline):
            for block in chain([first_block], blocks):
                yield from _select_public_events(pipeline.process_block(block, Controls(snapshots.get_snapshot())))
            yield from _select_public_events(pipeline.finish_stream())


def separate(sound: AudioSource, rate: int | None = None, library: Library | None = None) -> dict[str, Samples]:
    """Separate `sound` into its sources, subtracting any music that is in `library`.

    The arguments and exceptions are those of `identify`.

    Returns:
        The samples of each stream by its name, such as "speech". Each is one-dimensional and aligned with `sound`.
    """
    with (
        _open_audio_source(sound, rate) as (blocks, sample_rate_hz),
        nullcontext(EmptyIndex()) if library is None else library.open_snapshot() as index,
    ):
        first_block = next((block for block in blocks if len(block)), None)
        if first_block is None:
            return {}
        all_blocks = chain([first_block], blocks)
        channel_count = first_block.shape[1]
        method = SeparationOptions().method
        separation = OfflineSeparation(index, all_blocks, sample_rate_hz, channel_count, method, FileReferenceReader)
        source_samples = np.concatenate(list(separation))
    return {name: source_samples[:, source_index].copy() for name, source_index in separation.source_indices.items()}


def _select_public_events(result: BlockResult) -> list[Event]:
    return [event for event in result.events if not isinstance(event, PositionCorrection)]


@contextmanager
def _open_audio_source(source: AudioSource, sample_rate_hz: int | None) -> Iterator[tuple[Iterator[Samples], int]]:
    """Yield float32 blocks of shape (samples, channels), and their sample rate."""
    if isinstance(source, io.TextIOBase):
        raise ValueError("sound is a file in text mode; open it with the mode 'rb'")
    if isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        file = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else cast(BinaryIO, source)
        with open_audio(file) as decoder:
            yield iter(decoder), decoder.sample_rate_hz
        return
    if sample_rate_hz is None or not MIN_SAMPLE_RATE_HZ <= sample_rate_hz <= MAX_SAMPLE_RATE_HZ:
        raise ValueError(
            f"samples need a rate from {MIN_SAMPLE_RATE_HZ} to {MAX_SAMPLE_RATE_HZ} Hz, but rate={sample_rate_hz}"
        )
    arrays = [source] if isinstance(source, np.ndarray) else source
    yield map(_convert_to_block, arrays), sample_rate_hz


def _convert_to_block(samples: ArrayLike) -> Samples:
    """Return `samples` as float32 of shape (samples, channels). Integers are scaled to [-1, 1)."""
    block = np.asarray(samples)
    _check_sample_scale(block)
    if block.ndim == 1:
        block = block[:, None]
    if block.ndim != 2 or not 1 <= block.shape[1] <= MAX_CHANNEL_COUNT:
        raise ValueError(
            f"samples must have the shape (samples,) or (samples, channels) with 1 to {MAX_CHANNEL_COUNT} channels, "
            f"not {block.shape}"
        )
    return scale_to_float(block)


def _check_sample_scale(samples: np.ndarray) -> None:
    """Raise ValueError for samples that the engine would take for silence."""
    if samples.dtype.kind == "f":
        peak = np.abs(samples).max(initial=0, where=np.isfinite(samples))
        if peak > MAX_AMPLITUDE:
            raise ValueError(
                f"float samples have a full scale of 1, but one has the magnitude {peak:g}; "
                "divide them by their full scale, such as 32768"
            )
    elif samples.dtype.kind not in "iu" or samples.itemsize > MAX_INTEGER_SAMPLE_BYTES:
        raise ValueError(
            f"samples must be floats or integers of 8 to 32 bits, but dtype={samples.dtype}; "
            "convert them to the type that they were recorded in, such as int16"
        )

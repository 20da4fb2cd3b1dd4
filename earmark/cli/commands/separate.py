"""`earmark separate`."""

import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import soundfile

from earmark.cli.context import EXIT_FAILURE, EXIT_SUCCESS, CommandContext
from earmark.cli.json_schema import StreamFilePayload
from earmark.cli.output import print_result
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, SOURCE_KINDS, SourceKind
from earmark.dsp.types import Samples
from earmark.engine.offline_separation import OfflineSeparation
from earmark.engine.protocols import EmptyIndex, FingerprintIndex
from earmark.index.errors import UnreadableError
from earmark.index.library import Library, has_library
from earmark.index.media.decoder import open_audio
from earmark.index.media.reference_reader import FileReferenceReader
from earmark.index.paths import path_to_text

logger = logging.getLogger(__name__)

MAX_WAV_SAMPLE_COUNT = 2**30 - 2**10  # of float32; a WAV file's size, with its header, must fit in 32 bits
SOFTWARE_TAG = "Earmark separate"  # in each output file's header, so that a later run recognizes it

_OUTPUT_NAME_PATTERN = re.compile(rf"({'|'.join(SOURCE_KINDS)})(-[2-{MAX_SOURCE_COUNT}])?(-separated)?\.wav")


class WavTooLongError(Exception):
    """A stream has more samples than a WAV file can hold."""


def separate_recording(context: CommandContext, *, input_path: str, output_directory: Path) -> int:
    settings = context.settings
    # The channels of the settings file or the environment are those of the live microphone.
    channels = settings.channels if "channels" in context.setting_flags else ()
    try:
        stream_files = _write_streams(input_path, output_directory, settings.library, settings.separation, channels)
    except (UnreadableError, WavTooLongError) as error:
        logger.error("%s: %s", input_path, error)
        return EXIT_FAILURE
    except OSError as error:
        logger.error("Cannot write to %s: %s", output_directory, error.strerror or error)
        return EXIT_FAILURE
    for path, kind in stream_files.items():
        print_result(context, StreamFilePayload(path_to_text(path), kind), path_to_text(path))
    return EXIT_SUCCESS


def write_wav_files(
    blocks: Iterable[Samples],
    paths: Sequence[Path],
    sample_rate_hz: int,
    *,
    max_sample_count: int = MAX_WAV_SAMPLE_COUNT,
) -> None:
    """Write each column of `blocks`, of shape (samples, len(paths)), to a mono float32 WAV file.

    Raises:
        WavTooLongError: The blocks have more than `max_sample_count` samples in total.
        OSError: A file cannot be written.
    """
    try:
        with ExitStack() as stack:
            files = [
                stack.enter_context(
                    soundfile.SoundFile(os.fsencode(path), "w", sample_rate_hz, 1, "FLOAT", format="WAV")
                )
                for path in paths
            ]
            for file in files:
                file.software = SOFTWARE_TAG
            sample_count = 0
            for block in blocks:
                sample_count += len(block)
                if sample_count > max_sample_count:
                    max_duration_h = max_sample_count / sample_rate_hz / 3600
                    raise WavTooLongError(f"a WAV file holds at most {max_duration_h:.1f} hours at {sample_rate_hz} Hz")
                for file, samples in zip(files, block.T, strict=True):
                    file.write(samples)
    except soundfile.LibsndfileError as error:
        raise OSError(error.error_string) from error


def _write_streams(
    input_path: str, output_directory: Path, library_directory: Path, method: str, channels: Sequence[int]
) -> dict[Path, SourceKind]:
    """Write one WAV file per stream, and return their kinds. The files get their names only when they are complete."""
    with ExitStack() as stack:
        decoder = stack.enter_context(open_audio(input_path))
        decoder.check_channels(channels)
        output_directory.mkdir(parents=True, exist_ok=True)
        _find_previous_outputs(output_directory, input_path)  # fails before the work, if it would fail after it
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=output_directory, prefix=".")))
        index = stack.enter_context(_open_index(library_directory))

        blocks = (block[:, channels] if channels else block for block in decoder)
        channel_count = len(channels) or decoder.channel_count
        separation = OfflineSeparation(
            index, blocks, decoder.sample_rate_hz, channel_count, method, FileReferenceReader
        )
        temporary_paths = [temporary_directory / str(source_index) for source_index in range(MAX_SOURCE_COUNT)]
        write_wav_files(separation, temporary_paths, decoder.sample_rate_hz)
        if decoder.is_corrupt:
            logger.warning("%s: it is damaged, and parts were skipped", input_path)

        for path in _find_previous_outputs(output_directory, input_path):
            path.unlink()
        stream_files = {}
        for stream_name, source_index in separation.source_indices.items():
            path = _select_output_path(output_directory, stream_name, input_path)
            temporary_paths[source_index].replace(path)
            stream_files[path] = separation.source_kinds[source_index]
        return stream_files


@contextmanager
def _open_index(library_directory: Path) -> Iterator[FingerprintIndex]:
    """Open the library, whose tracks are subtracted from the recording. A missing library is not created."""
    if has_library(library_directory):
        with Library(library_directory, read_only=True) as library, library.open_snapshot() as snapshot:
            yield snapshot
    else:
        yield EmptyIndex()


def _find_previous_outputs(output_directory: Path, input_path: str) -> list[Path]:
    """Return the files of an earlier run, other than the input file.

    Raises:
        FileExistsError: Some other file has the name of a stream. It must be neither replaced nor taken for a result.
    """
    paths = [
        path
        for path in sorted(output_directory.iterdir())
        if _OUTPUT_NAME_PATTERN.fullmatch(path.name) and not _is_input_file(path, input_path)
    ]
    for path in paths:
        if not _has_software_tag(path):
            message = f"{path.name} exists, and is not a result of this command; move it, or choose another --out"
            raise FileExistsError(message)
    return paths


def _has_software_tag(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            return bool(file.software.startswith(SOFTWARE_TAG))  # libsndfile appends its own version
    except soundfile.LibsndfileError:
        return False


def _is_input_file(path: Path, input_path: str) -> bool:
    """Return whether `path` is the input file, which for `-` is whatever standard input was redirected from."""
    try:
        return os.path.samestat(path.stat(), os.fstat(0) if input_path == "-" else os.stat(input_path))
    except OSError:
        return False


def _select_output_path(output_directory: Path, stream_name: str, input_path: str) -> Path:
    """Return the path for a stream, which is never that of the input file."""
    path = output_directory / f"{stream_name}.wav"
    if _is_input_file(path, input_path):
        return path.with_stem(f"{stream_name}-separated")
    return path

"""Extraction of metadata and fingerprints from one file. It needs no library, and so runs in worker processes."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from earmark.dsp.constants import MAX_TRACK_DURATION_S, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.fingerprint.peaks import count_peaks
from earmark.dsp.polarity import ChannelCovariance, invert_channels
from earmark.dsp.samples import resample_to_mono
from earmark.dsp.types import Peaks, Samples
from earmark.index.digest import compute_digest
from earmark.index.errors import UnreadableError
from earmark.index.ingest.file_identity import compute_partial_hash, get_filesystem_id
from earmark.index.ingest.reader_upgrade import StoredTrack, can_reuse_fingerprints, find_stored_track
from earmark.index.ingest.worker_pool import Heartbeat
from earmark.index.media.decoder import AudioDecoder, open_audio
from earmark.index.media.metadata import FileMetadata, TrackMetadata, read_metadata
from earmark.index.media.ogg_pages import is_truncated_ogg
from earmark.index.media.sidecar_files import SidecarFinder
from earmark.index.storage.records import FileIdentity, encode_lyrics
from earmark.index.track import Track

DecoderFactory = Callable[[str], AbstractContextManager[AudioDecoder]]

# A file counts as truncated if it is shorter than declared by more than both of these.
DURATION_TOLERANCE_S = 1.0
DURATION_TOLERANCE_FRACTION = 0.02

NO_PEAKS_MESSAGE = "it is silent, or too short to recognise"


class ExtractionTask(NamedTuple):
    """A file to read.

    Attributes:
        stored_tracks: The tracks of the file, by start, if its content is unmodified. Only its metadata is read then,
            since the title may follow from a new name.
        is_outdated: An earlier `READER_VERSION` read `stored_tracks`, so their fingerprints may need correction too.
    """

    path: str
    stored_tracks: tuple[StoredTrack, ...] = ()
    is_outdated: bool = False


@dataclass(frozen=True)
class ExtractionResult:
    """Everything that is stored for one track.

    Attributes:
        track: Has no id yet.
        attachments: The cover image and the lyrics record, where the track has them.
        peaks: The packed fingerprint, or empty if the file was not decoded.
        stored_track: The one of the task's tracks that this result replaces.
    """

    track: Track
    attachments: tuple[bytes, ...]
    identity: FileIdentity
    peaks: bytes
    warning: str | None = None
    stored_track: StoredTrack | None = None


@dataclass(frozen=True)
class TrackExtractor:
    """Reads the tracks of audio files. A file that is longer than `max_duration_s` is rejected."""

    sidecar_finder: SidecarFinder
    open_decoder: DecoderFactory = open_audio
    max_duration_s: float = MAX_TRACK_DURATION_S

    def extract_tracks(self, task: ExtractionTask, heartbeat: Heartbeat) -> list[ExtractionResult]:
        """Return at least one track. The first one carries the warnings for the whole file.

        Raises:
            UnreadableError: The file yields no fingerprint, for whatever cause.
        """
        try:
            # Inspect before decoding, so that a file that is still being written is seen as changed next time.
            metadata, identity = self._inspect_file(task.path)
            if _can_skip_decoding(task, metadata):
                results = [
                    _build_result(entry, stored.track.duration, replace(identity, audio_hash=stored.audio_hash), b"")
                    for entry, stored in zip(metadata.tracks, task.stored_tracks, strict=True)
                ]
                warnings = list(metadata.warnings)
            else:
                results, warnings = self._decode_tracks(task.path, metadata, identity, heartbeat)
        except UnreadableError:
            raise
        except Exception as error:  # decoders and tag parsers raise arbitrary exceptions for a corrupt file
            raise UnreadableError(f"reading it failed: {error!r}") from None
        results[0] = replace(results[0], warning="; ".join(warnings) or None)
        return [
            replace(result, stored_track=find_stored_track(result.track, metadata, task.stored_tracks))
            for result in results
        ]

    def _inspect_file(self, path: str) -> tuple[FileMetadata, FileIdentity]:
        """Return the file's metadata, and its identity without the audio hash."""
        try:
            # FIFOs and devices also have size 0, so they are never opened.
            if not os.stat(path).st_size:
                raise UnreadableError("the file is empty")
            stat_signature = self.sidecar_finder.compute_stat_signature(path) or ""
            metadata = read_metadata(path, self.sidecar_finder.find_sidecar_files(path))
            identity = FileIdentity(
                stat_signature=stat_signature,
                partial_hash=compute_partial_hash(path) if len(metadata.tracks) == 1 else "",
                audio_hash="",
                filesystem_id=get_filesystem_id(path),
            )
        except OSError as error:
            raise UnreadableError.from_os_error(error) from error
        return metadata, identity

    def _decode_tracks(
        self, path: str, metadata: FileMetadata, identity: FileIdentity, heartbeat: Heartbeat
    ) -> tuple[list[ExtractionResult], list[str]]:
        """Return the result for each track that has peaks, and the file's warnings."""
        declared_duration_s = metadata.tags.track.duration
        fingerprinter = AudioFingerprinter(self.max_duration_s)
        fingerprinter.check_duration(declared_duration_s)
        start_times_s = [track_metadata.track.start for track_metadata in metadata.tracks]
        peaks_by_index, decoder = fingerprinter.fingerprint_tracks(
            partial(self.open_decoder, path), start_times_s, heartbeat
        )
        decoded_duration_s = decoder.decoded_duration_s

        results = []
        warnings = list(metadata.warnings)
        for index, track_metadata in enumerate(metadata.tracks):
            track = track_metadata.track
            if index not in peaks_by_index or not count_peaks(peaks_by_index[index]):
                if track.number:  # a silent pregap is normal
                    warnings.append(f"track {track.number} of its cue sheet is silent, or lies past the end")
                continue
            peaks = peaks_by_index[index].tobytes()
            duration_s = round(min(track_metadata.end_s, decoded_duration_s) - track.start, 3)
            track_identity = replace(identity, audio_hash=compute_digest(peaks))
            results.append(_build_result(track_metadata, duration_s, track_identity, peaks))
        if not results:
            raise UnreadableError(NO_PEAKS_MESSAGE)
        if decoder.is_corrupt or is_truncated(declared_duration_s, decoded_duration_s) or is_truncated_ogg(path):
            warnings.insert(0, describe_damage(decoded_duration_s))
        return results, warnings


@dataclass(frozen=True)
class AudioFingerprinter:
    """Fingerprints audio from any source, of at most `max_duration_s`."""

    max_duration_s: float

    def fingerprint_tracks(
        self,
        open_decoder: Callable[[], AbstractContextManager[AudioDecoder]],
        start_times_s: list[float],
        heartbeat: Heartbeat,
    ) -> tuple[dict[int, Peaks], AudioDecoder]:
        """Return the fingerprint of each track by its index in `start_times_s`, and the exhausted decoder.

        `open_decoder` is called a second time if a channel's polarity is inverted.
        """
        with open_decoder() as decoder:
            covariance = ChannelCovariance(decoder.channel_count)
            blocks = self._iter_blocks(decoder, heartbeat, covariance)
            peaks_by_index = _extract_track_peaks(blocks, decoder.sample_rate_hz, start_times_s)
        # Polarity is decided for the whole file, so that a passage in antiphase does not affect ordinary stereo.
        if inverted_channels := covariance.find_inverted_channels():
            with open_decoder() as decoder:
                blocks = self._iter_blocks(decoder, heartbeat, covariance)
                blocks = (invert_channels(block, inverted_channels) for block in blocks)
                peaks_by_index = _extract_track_peaks(blocks, decoder.sample_rate_hz, start_times_s)
        return peaks_by_index, decoder

    def _iter_blocks(
        self, decoder: AudioDecoder, heartbeat: Heartbeat, covariance: ChannelCovariance
    ) -> Iterator[Samples]:
        for block in decoder:
            heartbeat()
            covariance.push(block)
            self.check_duration(decoder.decoded_duration_s)
            yield block

    def check_duration(self, duration_s: float) -> None:
        """Raise `UnreadableError` if `duration_s` exceeds the limit."""
        if duration_s > self.max_duration_s:
            raise UnreadableError(f"it is longer than the limit of {self.max_duration_s / 3600:g} hours")


def _can_skip_decoding(task: ExtractionTask, metadata: FileMetadata) -> bool:
    if [stored.track.start for stored in task.stored_tracks] != [entry.track.start for entry in metadata.tracks]:
        return False
    return not task.is_outdated or can_reuse_fingerprints(task.path, metadata, task.stored_tracks[-1].track)


def _build_result(metadata: TrackMetadata, duration_s: float, identity: FileIdentity, peaks: bytes) -> ExtractionResult:
    lyrics_record = encode_lyrics(metadata.lyrics)
    track = replace(
        metadata.track,
        duration=duration_s,
        cover=compute_digest(metadata.cover) if metadata.cover else None,
        lyrics=compute_digest(lyrics_record) if lyrics_record else None,
    )
    attachments = tuple(filter(None, (metadata.cover, lyrics_record)))
    return ExtractionResult(track, attachments, identity, peaks)


def _extract_track_peaks(
    blocks: Iterable[Samples], sample_rate_hz: int, start_times_s: list[float]
) -> dict[int, Peaks]:
    """Return the fingerprint of each track that `blocks` reaches, by its index in `start_times_s`."""
    start_samples = [round(start_s * SAMPLE_RATE_HZ) for start_s in start_times_s]
    mono_blocks = resample_to_mono(blocks, sample_rate_hz)
    chunks_by_track = groupby(_split_at_track_starts(mono_blocks, start_samples), key=itemgetter(0))
    return {track_index: extract_peaks(map(itemgetter(1), chunks)) for track_index, chunks in chunks_by_track}


def _split_at_track_starts(blocks: Iterable[Samples], start_samples: list[int]) -> Iterator[tuple[int, Samples]]:
    """Yield `(track_index, chunk)` pairs. Samples before the first start are dropped."""
    position = 0
    for block in blocks:
        remaining = block
        while len(remaining):
            next_index = bisect_right(start_samples, position)
            is_last_track = next_index == len(start_samples)
            chunk = remaining if is_last_track else remaining[: start_samples[next_index] - position]
            if next_index > 0:
                yield next_index - 1, chunk
            remaining = remaining[len(chunk) :]
            position += len(chunk)


def is_truncated(declared_duration_s: float, decoded_duration_s: float) -> bool:
    """Return whether the audio is shorter than declared, beyond the tolerances."""
    tolerance_s = max(DURATION_TOLERANCE_S, DURATION_TOLERANCE_FRACTION * declared_duration_s)
    return declared_duration_s - decoded_duration_s > tolerance_s


def describe_damage(decoded_duration_s: float) -> str:
    """Return the warning for audio of which only a part could be decoded."""
    return f"it is damaged or truncated; added the {decoded_duration_s:.1f} s that were decoded"

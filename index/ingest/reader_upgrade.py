"""Correction of tracks that an earlier version of the readers stored, without fingerprinting the unaffected ones."""

from collections.abc import Sequence
from typing import NamedTuple

from earmark.dsp.polarity import ChannelCovariance
from earmark.index.errors import UnreadableError
from earmark.index.media.decoder import open_audio
from earmark.index.media.metadata import FileMetadata
from earmark.index.media.ogg_pages import is_chained_ogg
from earmark.index.track import Track

# Increment this when a file may yield other metadata or audio than before. Release 0.1.0, version 1, did not store it.
READER_VERSION = b"2"

MAX_DURATION_DIFFERENCE_S = 0.5  # covers a codec's padding


class StoredTrack(NamedTuple):
    """A track of the library whose file is unmodified."""

    track_key: int
    track: Track
    audio_hash: str


def can_reuse_fingerprints(path: str, metadata: FileMetadata, last_track: Track) -> bool:
    """Return whether the stored fingerprints of a file are right, given the last of its stored tracks.

    Version 1 stopped at a read error or a change of format, and let inverted channels cancel.
    """
    duration_s = last_track.start + last_track.duration
    if abs(duration_s - metadata.tags.estimated_duration_s) > MAX_DURATION_DIFFERENCE_S or is_chained_ogg(path):
        return False
    return not _may_have_inverted_channels(path, start_s=duration_s / 2)


def find_stored_track(track: Track, metadata: FileMetadata, stored_tracks: Sequence[StoredTrack]) -> StoredTrack | None:
    """Return the stored track whose id `track` keeps. A file that is now split into several tracks gets new ids."""
    numbered_count = sum(entry.track.number != 0 for entry in metadata.tracks)  # a hidden track has the number 0
    if len(stored_tracks) == 1 and stored_tracks[0].track.start == 0 and len(metadata.tracks) > 1:
        return stored_tracks[0] if numbered_count == 1 and track.number else None
    return next((stored for stored in stored_tracks if stored.track.start == track.start), None)


def _may_have_inverted_channels(path: str, start_s: float) -> bool:
    """Examine the one block at `start_s`."""
    try:
        with open_audio(path, start_s=start_s) as decoder:
            covariance = ChannelCovariance(decoder.channel_count)
            covariance.push(next(iter(decoder)))
    except UnreadableError:
        return True
    return bool(covariance.find_inverted_channels())

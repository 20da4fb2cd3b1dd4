from contextlib import closing

import lmdb
import pytest

from earmark.dsp.constants import FRAMES_PER_GROUP
from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP
from earmark.index.storage.records import CacheEntry, compute_track_version
from earmark.index.storage.snapshot import SnapshotRefresher
from earmark.index.track import Track

TRACK = Track("1a", None, "Title")


def store_track(library, group_count=1, *, is_hashed=True):
    with library.begin_write() as transaction:
        transaction.put_metadata(transaction.add_peaks(bytes(group_count * PEAK_BYTES_PER_GROUP)), TRACK)
        if is_hashed:
            transaction.update_segments()


def test_snapshot_counts_frames_of_hashed_and_unhashed_tracks(empty_library):
    store_track(empty_library, 2)
    store_track(empty_library, 3)
    store_track(empty_library, 5, is_hashed=False)

    with empty_library.open_snapshot() as snapshot:
        (segment,) = snapshot.segments
        assert snapshot.track_keys == [1, 2, 3]
        assert snapshot.frame_count == 10 * FRAMES_PER_GROUP
        assert segment.track_keys == [1, 2]
        assert segment.start_frames == [0, 2 * FRAMES_PER_GROUP]


def test_snapshot_has_no_track_or_peaks_for_absent_key(empty_library):
    with empty_library.open_snapshot() as snapshot:
        assert snapshot.get_track(1) is None
        assert len(snapshot.get_peaks(1)) == 0


def test_find_track_version_finds_shared_and_cached_tracks(empty_library):
    store_track(empty_library)
    store_track(empty_library)
    with empty_library.begin_write() as transaction:
        transaction.put_cache_entry(2, CacheEntry("shard", 70, "cached version", 100, 0.0, 0.0))

    with empty_library.open_snapshot() as snapshot:
        assert snapshot.find_track_version(1, compute_track_version(TRACK)) == 1
        assert snapshot.find_track_version(70, "cached version") == 2
        assert snapshot.find_track_version(1, "other version") is None


def test_refresher_replaces_snapshot_only_after_change(empty_library):
    with closing(SnapshotRefresher(empty_library)) as refresher:
        first_snapshot = refresher.get_snapshot()
        assert refresher.get_snapshot() is first_snapshot

        store_track(empty_library)

        assert refresher.get_snapshot().track_keys == [1]
        with pytest.raises(lmdb.Error):
            first_snapshot.get_track(1)

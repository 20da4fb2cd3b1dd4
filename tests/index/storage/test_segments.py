from earmark.dsp.constants import FRAMES_PER_GROUP
from earmark.dsp.fingerprint.hash_table import MAX_SEGMENT_FRAMES
from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP
from earmark.index.track import Track

THIRD_OF_SEGMENT_GROUPS = MAX_SEGMENT_FRAMES // FRAMES_PER_GROUP // 3


def update_library(library, *, added_count=0, removed_keys=(), group_count=10, full_segments_only=False):
    """Add and remove tracks, and return the track keys of each segment."""
    with library.begin_write() as transaction:
        for _ in range(added_count):
            track_key = transaction.add_peaks(bytes(group_count * PEAK_BYTES_PER_GROUP))
            transaction.put_metadata(track_key, Track("", None, ""))
        for track_key in removed_keys:
            transaction.remove_track(track_key)
        transaction.update_segments(full_segments_only=full_segments_only)
    with library.open_snapshot() as snapshot:
        return [segment.track_keys for segment in snapshot.segments]


def test_update_segments_defers_partial_segment_on_request(empty_library):
    def add_long_tracks(added_count, full_segments_only):
        segments = update_library(
            empty_library,
            added_count=added_count,
            group_count=THIRD_OF_SEGMENT_GROUPS,
            full_segments_only=full_segments_only,
        )
        return segments, empty_library.is_hashed

    assert add_long_tracks(1, full_segments_only=False) == ([[1]], True)
    assert add_long_tracks(2, full_segments_only=True) == ([[1]], False)
    assert add_long_tracks(2, full_segments_only=True) == ([[1, 2, 3]], False)
    assert add_long_tracks(0, full_segments_only=False) == ([[1, 2, 3], [4, 5]], True)


def test_update_segments_merges_only_segments_of_similar_size(empty_library):
    assert update_library(empty_library, added_count=3) == [[1, 2, 3]]
    assert update_library(empty_library, added_count=1) == [[1, 2, 3], [4]]
    assert update_library(empty_library, added_count=1) == [[1, 2, 3, 4, 5]]


def test_update_segments_compacts_below_min_live_fraction(empty_library):
    update_library(empty_library, added_count=4)

    assert update_library(empty_library, removed_keys=[1]) == [[1, 2, 3, 4]]
    assert update_library(empty_library, removed_keys=[3]) == [[2, 4]]

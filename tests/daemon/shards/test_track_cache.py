import pytest

from earmark.daemon.shards.protocol import TrackPayload
from earmark.daemon.shards.track_cache import LEASE_DURATION_S, TrackCache
from earmark.dsp.fingerprint.peaks import PEAK_BYTES_PER_GROUP
from earmark.index.storage.records import compute_track_version, encode_track
from earmark.index.track import Track

HOUR_S = 3600
DAY_S = 86_400


def build_payload(title):
    return TrackPayload(encode_track(Track(title, f"/music/{title}", title)), bytes(PEAK_BYTES_PER_GROUP))


def get_version(title):
    return compute_track_version(build_payload(title).track)


def list_titles(library):
    return sorted(track.title for track in library.tracks().values())


@pytest.mark.parametrize("limit", [{"max_track_count": 3}, {"max_size_bytes": 3 * build_payload("a").size_bytes}])
def test_full_cache_evicts_least_recently_used_track(empty_library, limit):
    cache = TrackCache(empty_library, **limit)
    for track_key, title in enumerate("abc"):
        cache.put_track("east", track_key, build_payload(title), now_s=track_key * DAY_S)
    cache.record_use(get_version("a"), now_s=4 * DAY_S)

    cache.put_track("east", 3, build_payload("d"), now_s=5 * DAY_S)

    assert list_titles(empty_library) == ["a", "c", "d"]
    assert len(cache.get_entries()) == 3


def test_cache_stores_only_latest_version_of_each_remote_track(empty_library):
    cache = TrackCache(empty_library)
    for title in "aab":
        cache.put_track("east", 1, build_payload(title), now_s=0)
    cache.put_track("west", 1, build_payload("c"), now_s=0)

    assert list_titles(empty_library) == ["b", "c"]
    assert list(cache.get_entries()) == [2, 3]  # the repeated "a" consumed no track key


def test_cache_stores_version_digest_of_release_0_1(empty_library):
    cache = TrackCache(empty_library)

    cache.put_track("east", 1, build_payload("a"), now_s=0)

    assert cache.get_entries()[1].version == "0460af304e08f36b"


def test_lease_expires_unless_own_shard_validates_it(empty_library):
    cache = TrackCache(empty_library)
    cache.put_track("east", 1, build_payload("a"), now_s=0)
    cache.put_track("west", 1, build_payload("b"), now_s=0)
    # East's invalidation of west's track is ignored.
    cache.record_validation([get_version("a")], invalid_versions=[get_version("b")], now_s=3 * DAY_S)

    cache.remove_expired_tracks(now_s=LEASE_DURATION_S - 1)
    assert list_titles(empty_library) == ["a", "b"]
    cache.remove_expired_tracks(now_s=LEASE_DURATION_S + 1)
    assert list_titles(empty_library) == ["a"]


def test_validation_removes_invalid_versions(empty_library):
    cache = TrackCache(empty_library)
    for track_key, title in enumerate("ab"):
        cache.put_track("east", track_key, build_payload(title), now_s=0)

    cache.record_validation([get_version("a"), get_version("b")], invalid_versions=[get_version("a")], now_s=0)

    assert list_titles(empty_library) == ["b"]


def test_use_and_validation_within_one_day_write_nothing(empty_library):
    cache = TrackCache(empty_library)
    cache.put_track("east", 1, build_payload("a"), now_s=0)
    expected_revision = empty_library.revision

    cache.record_use(get_version("a"), now_s=HOUR_S)
    cache.record_validation([get_version("a")], invalid_versions=[], now_s=HOUR_S)

    assert empty_library.revision == expected_revision


def test_eviction_and_clear_keep_local_tracks(library):
    expected_tracks = library.tracks()
    cache = TrackCache(library, max_track_count=1)
    for track_key, title in enumerate("ab"):
        cache.put_track("east", track_key, build_payload(title), now_s=0)

    cache.clear()

    assert library.tracks() == expected_tracks

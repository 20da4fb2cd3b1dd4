import pytest

from earmark.daemon.shards.membership import ShardMembership
from earmark.daemon.shards.protocol import (
    DECODE_ERRORS,
    MAX_SHARD_COUNT,
    OFFLINE_STATUS_PAYLOAD,
    ShardStatus,
    encode_status,
)
from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor

ONLINE_STATUS_PAYLOAD = encode_status(ShardStatus(is_online=True, frame_count=1000))


@pytest.fixture
def membership():
    """The shard `east` has been online since time 0."""
    membership = ShardMembership()
    membership.apply_status("east", ONLINE_STATUS_PAYLOAD, now_s=0)
    return membership


@pytest.fixture
def get_health(membership):
    monitor = HealthMonitor(EventBus())

    def report_health(now_s):
        membership.report_health(monitor, now_s)
        return monitor.current

    return report_health


def test_offline_shard_is_lost_after_grace_period(membership, get_health):
    membership.apply_status("east", OFFLINE_STATUS_PAYLOAD, now_s=100)

    assert membership.online_shards == {}
    assert get_health(102.9).lost_shards == ()
    health = get_health(103)
    assert (health.shard_count, health.lost_shards) == (0, ("east",))
    assert health.warnings == ("Shard east is offline, so its tracks are unavailable.",)


def test_lost_shard_still_counts_toward_frame_count(membership):
    membership.apply_status("west", ONLINE_STATUS_PAYLOAD, now_s=0)
    membership.apply_status("east", OFFLINE_STATUS_PAYLOAD, now_s=1)

    assert membership.total_frame_count == 2000


def test_shard_first_seen_offline_gets_no_grace_period(membership, get_health):
    membership.apply_status("west", OFFLINE_STATUS_PAYLOAD, now_s=100)

    assert get_health(100).lost_shards == ("west",)


def test_online_status_clears_warning(membership, get_health):
    membership.mark_all_offline(now_s=0)
    assert get_health(10).lost_shards == ("east",)

    membership.apply_status("east", ONLINE_STATUS_PAYLOAD, now_s=11)

    health = get_health(11)
    assert (health.shard_count, health.lost_shards, health.warnings) == (1, (), ())


def test_unresponsive_shard_is_not_awaited_until_it_responds(membership, get_health):
    assert membership.record_request(["east"], now_s=0) == {"east"}
    assert membership.record_request(["east"], now_s=9.9) == {"east"}
    assert membership.record_request(["east"], now_s=10) == set()
    assert "east is not responding" in get_health(10).warnings[0]

    membership.record_response("east")

    assert get_health(11).warnings == ()
    assert membership.record_request(["east"], now_s=11) == {"east"}


def test_shard_of_release_0_1_is_reported_and_not_queried(membership, get_health):
    membership.apply_status("west", b'{"online":true,"dialect":"1.1","tracks":2,"frames":900,"revision":5}', now_s=0)

    assert list(membership.online_shards) == ["east"]
    assert "west runs another version of Earmark" in get_health(0).warnings[0]


def test_empty_status_removes_lost_shard(membership, get_health):
    membership.mark_all_offline(now_s=0)
    assert get_health(10).lost_shards == ("east",)

    membership.apply_status("east", b"", now_s=11)

    health = get_health(11)
    assert (health.lost_shards, membership.total_frame_count) == ((), 0)
    assert health.warnings == ("No shard is registered on the broker. Start one with: earmark serve",)


def test_membership_rejects_invalid_name(membership):
    with pytest.raises(DECODE_ERRORS):
        membership.apply_status("two words", ONLINE_STATUS_PAYLOAD, now_s=0)


def test_membership_rejects_shards_beyond_limit(membership):
    for part_number in range(1, MAX_SHARD_COUNT):
        membership.apply_status(f"part-{part_number}", ONLINE_STATUS_PAYLOAD, now_s=0)

    with pytest.raises(DECODE_ERRORS):
        membership.apply_status("west", ONLINE_STATUS_PAYLOAD, now_s=0)
    membership.apply_status("east", ONLINE_STATUS_PAYLOAD, now_s=1)  # a known shard can still update its status

    assert len(membership.online_shards) == MAX_SHARD_COUNT

"""A room's view of the shards: which exist, and a failure detector for each. All times are monotonic."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from earmark.daemon.shards.protocol import (
    MAX_SHARD_COUNT,
    PROTOCOL_VERSION,
    ShardStatus,
    decode_status,
    validate_shard_name,
)
from earmark.daemon.state.health import HealthMonitor

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShardTimeouts:
    """The times after which a shard counts as lost. docs/rooms.md states the defaults."""

    response_timeout_s: float = 10.0  # since its oldest unanswered request
    offline_grace_period_s: float = 3.0  # since its offline status; in this time, a replica can publish a new one


DEFAULT_SHARD_TIMEOUTS = ShardTimeouts()


@dataclass
class _Member:
    status: ShardStatus  # the last online status, if there was one
    offline_since_s: float | None = None
    unanswered_since_s: float | None = None


class ShardMembership:
    def __init__(self, timeouts: ShardTimeouts = DEFAULT_SHARD_TIMEOUTS) -> None:
        self._timeouts = timeouts
        self._members: dict[str, _Member] = {}

    @property
    def online_shards(self) -> dict[str, ShardStatus]:
        """The shards that are connected and use this protocol version, by name. They may be unresponsive."""
        return {
            name: member.status
            for name, member in self._members.items()
            if member.offline_since_s is None and member.status.protocol_version == PROTOCOL_VERSION
        }

    @property
    def total_frame_count(self) -> int:
        """The size of all shards' indexes, including those of lost shards."""
        return sum(member.status.frame_count for member in self._members.values())

    def apply_status(self, name: str, payload: bytes, now_s: float) -> None:
        """Apply a message from a shard's status topic. An empty `payload` removes the shard.

        Raises:
            Exception: One of DECODE_ERRORS, if `name` or `payload` is invalid or MAX_SHARD_COUNT is reached.
        """
        if not payload:
            self._members.pop(name, None)
            return
        status = decode_status(payload)
        validate_shard_name(name)
        member = self._members.get(name)
        if member is None and len(self._members) >= MAX_SHARD_COUNT:
            raise ValueError(f"shard {name!r} exceeds the limit of {MAX_SHARD_COUNT} shards")

        if status.is_online:
            self._members[name] = _Member(status)
        elif member is None:
            # It went offline before this room connected, so it gets no grace period.
            self._members[name] = _Member(status, offline_since_s=now_s - self._timeouts.offline_grace_period_s)
        elif member.offline_since_s is None:
            member.offline_since_s = now_s

    def record_request(self, names: Collection[str], now_s: float) -> set[str]:
        """Record a request to the shards `names`. Return those to wait for: all that have not timed out before."""
        for name in names:
            member = self._members[name]
            if member.unanswered_since_s is None:
                member.unanswered_since_s = now_s
        return {name for name in names if not self._is_unresponsive(self._members[name], now_s)}

    def record_response(self, name: str) -> None:
        if name in self.online_shards:
            self._members[name].unanswered_since_s = None

    def mark_all_offline(self, now_s: float) -> None:
        """Prepare for a new connection. A broker that has restarted may retain no status for a shard that is lost."""
        for member in self._members.values():
            if member.offline_since_s is None:
                member.offline_since_s = now_s

    def report_health(self, health: HealthMonitor, now_s: float) -> None:
        """Update the shard count, the lost shards and their warnings in `health`."""
        failures = {
            name: failure
            for name, member in sorted(self._members.items())
            if (failure := self._describe_failure(member, now_s))
        }
        for name in health.current.lost_shards:
            if name not in failures:
                if name in self._members:
                    logger.info("Shard %s is available again.", name)
                health.set_warning(f"shard {name}", None)
        for name, failure in failures.items():
            health.set_warning(f"shard {name}", f"Shard {name} {failure}, so its tracks are unavailable.")
        no_shards_warning = "No shard is registered on the broker. Start one with: earmark serve"
        health.set_warning("shards", None if self._members else no_shards_warning)
        health.update_fields(shard_count=len(self._members) - len(failures), lost_shards=tuple(failures))

    def _describe_failure(self, member: _Member, now_s: float) -> str | None:
        """Return why `member` counts as lost, as the predicate of a sentence, or None."""
        if member.offline_since_s is not None:
            return "is offline" if now_s - member.offline_since_s >= self._timeouts.offline_grace_period_s else None
        if member.status.protocol_version != PROTOCOL_VERSION:
            version = member.status.protocol_version
            return f"runs another version of Earmark (protocol {version!r}, expected {PROTOCOL_VERSION!r})"
        return "is not responding" if self._is_unresponsive(member, now_s) else None

    def _is_unresponsive(self, member: _Member, now_s: float) -> bool:
        if member.unanswered_since_s is None:
            return False
        return now_s - member.unanswered_since_s >= self._timeouts.response_timeout_s

"""In-process publish-subscribe by message type."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

MessageT = TypeVar("MessageT")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SubscriberFailed:
    """Published when a handler raises for the first time."""

    handler_name: str
    error_type: str


@dataclass
class _Subscription:
    handler: Callable[[Any], None]
    failure_count: int = 0


class EventBus:
    """Delivers each message to the handlers of its exact type, synchronously and in order of subscription.

    Handlers run on the event loop and must not block. An exception in one affects neither the others nor the
    publisher. Audio is never published.
    """

    def __init__(self) -> None:
        self._subscriptions: defaultdict[type, list[_Subscription]] = defaultdict(list)
        self._pending_messages: deque[object] = deque()
        self._is_dispatching = False

    def subscribe(self, message_type: type[MessageT], handler: Callable[[MessageT], None]) -> None:
        self._subscriptions[message_type].append(_Subscription(handler))

    def publish(self, message: object) -> None:
        """Deliver `message`. One that a handler publishes is queued, so that all handlers see the same order."""
        self._pending_messages.append(message)
        if self._is_dispatching:
            return
        self._is_dispatching = True
        try:
            while self._pending_messages:
                self._dispatch_message(self._pending_messages.popleft())
        finally:
            self._is_dispatching = False

    def _dispatch_message(self, message: object) -> None:
        for subscription in self._subscriptions[type(message)]:
            try:
                subscription.handler(message)
            except Exception as error:
                self._report_failure(subscription, error)

    def _report_failure(self, subscription: _Subscription, error: Exception) -> None:
        subscription.failure_count += 1
        failure_count = subscription.failure_count
        handler_name = getattr(subscription.handler, "__qualname__", type(subscription.handler).__name__)
        if failure_count.bit_count() == 1:  # at powers of two, so that a persistent fault cannot flood the log
            logger.error("%s raised an exception (failure_count=%d).", handler_name, failure_count, exc_info=error)
        if failure_count == 1:
            self.publish(SubscriberFailed(handler_name, type(error).__name__))

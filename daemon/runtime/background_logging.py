"""Logging from the event loop without blocking it on a stalled stderr."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener
from queue import Full, Queue

MAX_QUEUED_RECORD_COUNT = 1000  # bounds memory while stderr is stalled


class _DroppingQueueHandler(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(Full):
            super().enqueue(record)


@contextmanager
def log_in_background(logger: logging.Logger) -> Iterator[None]:
    """Run the handlers of `logger` on a daemon thread. On exit, wait until they have emitted the queued records."""
    handlers = logger.handlers
    if not handlers:
        yield
        return
    records: Queue[logging.LogRecord] = Queue(MAX_QUEUED_RECORD_COUNT)
    listener = QueueListener(records, *handlers, respect_handler_level=True)
    listener.start()
    logger.handlers = [_DroppingQueueHandler(records)]
    try:
        yield
    finally:
        logger.handlers = handlers
        records.join()  # `stop` needs a free slot for its sentinel
        listener.stop()

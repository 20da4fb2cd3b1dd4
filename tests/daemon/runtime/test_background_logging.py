import logging
import threading

from earmark.daemon.runtime.background_logging import MAX_QUEUED_RECORD_COUNT, log_in_background


class BlockingHandler(logging.Handler):
    def __init__(self):
        super().__init__()
        self.released = threading.Event()
        self.messages = []

    def emit(self, record):
        self.released.wait()
        self.messages.append(record.getMessage())


def test_blocked_handler_does_not_block_the_caller_and_the_queue_is_bounded():
    logger = logging.Logger("test")
    handler = BlockingHandler()
    logger.addHandler(handler)

    with log_in_background(logger):
        for index in range(2 * MAX_QUEUED_RECORD_COUNT):
            logger.warning("%d", index)
        handler.released.set()

    assert handler.messages[:MAX_QUEUED_RECORD_COUNT] == [str(index) for index in range(MAX_QUEUED_RECORD_COUNT)]
    assert len(handler.messages) <= MAX_QUEUED_RECORD_COUNT + 1
    assert logger.handlers == [handler]

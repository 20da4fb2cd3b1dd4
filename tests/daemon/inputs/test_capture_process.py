from itertools import islice
from types import SimpleNamespace

from earmark.daemon.inputs.capture_process import read_fresh_blocks


def test_read_fresh_blocks_drops_the_backlog_after_a_stall_and_flags_an_overrun():
    reads = iter([(0.1, b"a"), (0.2, b"b"), (60.0, b"stale"), (60.1, b"stale"), (60.6, b"c"), (60.7, b"d")])
    clock = SimpleNamespace(time_s=0.0)

    def read_block():
        clock.time_s, samples = next(reads)
        return samples, False

    blocks = list(islice(read_fresh_blocks(read_block, lambda: clock.time_s), 4))

    assert blocks == [(b"a", False), (b"b", False), (b"c", True), (b"d", False)]

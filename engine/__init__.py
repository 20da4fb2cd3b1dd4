"""The synchronous recognition engine: sample blocks in, events out. It has no I/O, threads or clock."""

"""Process lifecycle, concurrency helpers, clocks and subprocesses."""

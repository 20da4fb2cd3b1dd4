"""Tuning of glibc's allocator and Python's garbage collector.

These settings affect the whole process, so apply them only in a process that Earmark owns. With another C library, the
allocator is left as it is.
"""

import atexit
import ctypes
import gc

# Parameter numbers of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

# Audio is processed in arrays of a few megabytes, so both thresholds lie above that.
TRIM_THRESHOLD_BYTES = 16 << 20
MMAP_THRESHOLD_BYTES = 8 << 20

GC_THRESHOLD_OBJECT_COUNT = 50_000  # allocations between collections; imports create many objects and free few


def configure_allocator() -> None:
    """Make glibc reuse freed audio buffers, which halves the time of fingerprinting.

    By default, glibc gets each such buffer from the kernel anew, and every page of it faults.
    """
    if glibc := _load_glibc():
        glibc.mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
        glibc.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)


def configure_garbage_collector() -> None:
    """Collect less often, and skip the collection at exit, which would traverse all of numba's objects."""
    gc.set_threshold(GC_THRESHOLD_OBJECT_COUNT)
    atexit.register(gc.freeze)


def release_free_memory() -> None:
    """Collect garbage and return the heap's free pages to the kernel."""
    gc.collect()
    if glibc := _load_glibc():
        glibc.malloc_trim(0)


def _load_glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None)
    return libc if hasattr(libc, "gnu_get_libc_version") else None

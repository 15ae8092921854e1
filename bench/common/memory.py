"""What glibc does with freed memory. Elsewhere these functions do nothing."""

import ctypes
import platform
from functools import cache

import psutil

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and every step then pays to fault them in."""
    if _GLIBC:
        trim_threshold, mmap_max = -1, -4
        _GLIBC.mallopt(mmap_max, 0)
        _GLIBC.mallopt(trim_threshold, 2**31 - 1)


def release_freed_memory(above: int = 0) -> None:
    """Hand the gaps in the heap back to the kernel, if the process has more bytes than `above`."""
    if _GLIBC and psutil.Process().memory_info().rss > above:
        _GLIBC.malloc_trim(0)

"""glibc's allocator, set to keep freed memory. This module imports nothing that starts a thread."""

import ctypes
import functools
import mmap
import os
import platform
import sys

_OPTIONS = {
    -1: -1,  # M_TRIM_THRESHOLD: give nothing back
    -4: 0,  # M_MMAP_MAX: take everything from the heap
    -8: 1,  # M_ARENA_MAX: in every thread
    1: 0,  # M_MXFAST: or scraps left by aligning a buffer keep its place from being used again
}
_HEAP, _FENCE = 12 << 30, 64 << 20
_GLIBC = platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """By default each step's buffers are mapped afresh, and page faults take a third of it.

    Call it before any thread starts. A thread's own arena outlives this setting, is handed on to
    later threads, and always maps blocks of over 64 MiB.
    """
    for option, value in _OPTIONS.items() if _GLIBC else ():
        ctypes.CDLL(None).mallopt(option, value)


@functools.cache
def lay_out_heap() -> None:
    """For a long run. It takes addresses, and no memory."""
    if sys.platform != "linux" or not _GLIBC:
        return
    libc = ctypes.CDLL(None)
    libc.valloc.restype = type("Address", (ctypes.c_void_p,), {})  # a subclass stays a pointer
    # Huge pages are slow to get at first, and then make every step faster.
    size = ctypes.c_size_t(min(_HEAP, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2))
    libc.madvise(heap := libc.valloc(size), size, mmap.MADV_HUGEPAGE)
    libc.free(heap)
    # Small blocks get a gap of their own. Otherwise one lands in the place of a step's scratch
    # buffer while that is free, and gigabytes are taken a second time.
    gap, _fence = libc.valloc(ctypes.c_size_t(size.value // 8)), libc.valloc(_FENCE)
    libc.free(gap)


def give_back() -> None:
    """Frees the pages of the heap's holes. Its end, where scratch buffers go, is kept."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(_HEAP))

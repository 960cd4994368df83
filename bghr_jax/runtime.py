"""Process-wide settings that make JAX quick to start and to run."""

import ctypes
import functools
import mmap
import os
import platform

import jax

from bghr_jax.data import files

_MALLOC_OPTIONS = {
    -1: -1,  # M_TRIM_THRESHOLD: give nothing back
    -4: 0,  # M_MMAP_MAX: take everything from the heap
    -8: 1,  # M_ARENA_MAX: in every thread
    1: 0,  # M_MXFAST: or scraps left by aligning a buffer keep its place from being used again
}
_HEAP, _FENCE = 12 << 30, 64 << 20
_GLIBC = platform.libc_ver()[0] == "glibc"


@functools.cache
def prepare() -> None:
    """Keeps compiled programs between runs, and freed memory between steps."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if _GLIBC:
        # By default each step's buffers are mapped afresh, and page faults take a third of it.
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


@functools.cache
def prepare_for_training() -> None:
    """Also lays the heap out for a long run. That takes addresses, and no memory."""
    prepare()
    # A queued step would take its scratch buffer before the one ahead has given its own back.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if not _GLIBC:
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

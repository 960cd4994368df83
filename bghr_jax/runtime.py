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
_HEAP = 8 << 30


@functools.cache
def prepare() -> None:
    """Keeps compiled programs between runs, and freed memory between steps."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """By default each step's buffers are mapped afresh, and page faults take a third of it."""
    libc = ctypes.CDLL(None)
    for option, value in _MALLOC_OPTIONS.items():
        libc.mallopt(option, value)
    # Grow the heap now, which takes addresses and no memory, to ask for huge pages in all of it.
    libc.valloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(min(_HEAP, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2))
    block = ctypes.c_void_p(libc.valloc(size))
    libc.madvise(block, size, mmap.MADV_HUGEPAGE)
    libc.free(block)

"""Process-wide settings, which only the commands make: the allocator, JAX's cache and signals.

Importing this starts no thread, and does not load JAX.
"""

import contextlib
import ctypes
import functools
import mmap
import os
import platform
import signal
import sys
import threading
from collections.abc import Generator
from typing import NoReturn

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


def prepare() -> None:
    """For a command that is not training."""
    from bghr_jax.ops.xla import take_gpu_memory_as_needed

    take_gpu_memory_as_needed()
    _keep_programs_and_memory()


def prepare_for_training() -> None:
    """A GPU's memory is taken in one block, in which the largest batches fit."""
    import jax

    _keep_programs_and_memory()
    # A queued step would take its scratch buffer before the one ahead has given its own back.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    lay_out_heap()
    _tidy_after_compiling()


def _keep_programs_and_memory() -> None:
    """Keeps compiled programs between runs, and freed memory between steps."""
    import jax

    from bghr_jax.data import cache_folder, files

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = files.cache_folder() / cache_folder.COMPILED
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        # Given any limit, JAX notes when each program is used, which `cache_folder` goes by.
        jax.config.update("jax_compilation_cache_max_size", sys.maxsize)
    keep_freed_memory()


@functools.cache
def _tidy_after_compiling() -> None:
    """Compiling a large step leaves half a gigabyte of holes."""
    import jax

    def on_event(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("/backend_compile_duration") and duration_secs > 1:
            give_back()

    jax.monitoring.register_event_duration_secs_listener(on_event)


@contextlib.contextmanager
def resumable() -> Generator[None]:
    """The first signal unwinds the work, which waits for the device. A second kills at once."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def stop(received: int, frame: object) -> NoReturn:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)

    try:
        for number in numbers:
            signal.signal(number, stop)
        yield
    except (KeyboardInterrupt, SystemExit):
        print("Stopped. Repeat the command to go on.", file=sys.stderr)
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

"""Process-wide settings that make JAX quick to start and to run."""

import functools
import os
import sys

import jax

from bghr_jax import allocator
from bghr_jax.data import eviction, files


def take_gpu_memory_as_needed() -> None:
    """Or JAX takes 75% at once. This yields to the user, and to a JAX that has started."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def prepare() -> None:
    """For a command that is not training."""
    take_gpu_memory_as_needed()
    _keep_programs_and_memory()


def prepare_for_training() -> None:
    """A GPU's memory is taken in one block, in which the largest batches fit."""
    _keep_programs_and_memory()
    # A queued step would take its scratch buffer before the one ahead has given its own back.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    allocator.lay_out_heap()
    _tidy_after_compiling()


def _keep_programs_and_memory() -> None:
    """Keeps compiled programs between runs, and freed memory between steps."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = files.cache_folder() / eviction.COMPILED
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        # Given any limit, JAX notes when each program is used, which `eviction` goes by.
        jax.config.update("jax_compilation_cache_max_size", sys.maxsize)
    allocator.keep_freed_memory()


@functools.cache
def _tidy_after_compiling() -> None:
    """Compiling a large step leaves half a gigabyte of holes."""

    def on_event(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("/backend_compile_duration") and duration_secs > 1:
            allocator.give_back()

    jax.monitoring.register_event_duration_secs_listener(on_event)

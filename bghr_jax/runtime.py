"""Process-wide settings that make JAX quick to start and to run."""

import functools

import jax

from bghr_jax import allocator
from bghr_jax.data import files


def prepare() -> None:
    """Keeps compiled programs between runs, and freed memory between steps."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    allocator.keep_freed_memory()


def prepare_for_training() -> None:
    prepare()
    # A queued step would take its scratch buffer before the one ahead has given its own back.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    allocator.lay_out_heap()
    _tidy_after_compiling()


@functools.cache
def _tidy_after_compiling() -> None:
    """Compiling a large step leaves half a gigabyte of holes."""

    def on_event(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("/backend_compile_duration") and duration_secs > 1:
            allocator.give_back()

    jax.monitoring.register_event_duration_secs_listener(on_event)

"""The entry into compiled geometry."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bghr_jax.geometry.boxes import as_floats


def jit_on_floats[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """`jax.jit`, with every argument first made one array of at least float32.

    Plain `jit` would trace each number of a list on its own, and do bfloat16 geometry in bfloat16.
    """
    compiled = jax.jit(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        return compiled(*map(_floats, args), **{k: _floats(v) for k, v in kwargs.items()})

    return call


def _floats(values: Any) -> jax.Array:
    array = jnp.asarray(as_floats(values))  # JAX would wrap an int64 to 32 bits
    return array if array.dtype in (jnp.float32, jnp.float64) else array.astype(jnp.float32)

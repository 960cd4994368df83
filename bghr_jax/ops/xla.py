"""Ways to steer XLA's CPU compiler, which the fast convolutions are built on."""

import os
from collections.abc import Callable

import jax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array

Map = Callable[[Array], Array]

# `with portable_convolutions(True):` traces XLA's own convolution on a CPU too, as export needs.
portable_convolutions = jax.make_user_context(False)


def tuned_for_cpu() -> bool:
    return jax.default_backend() == "cpu" and not portable_convolutions.value


def stored(x: Array) -> Array:
    """`x`, written to memory in this shape.

    Otherwise XLA fuses a reshape into the loop before it, which then runs without vectors, or
    repeats that loop for each reader, which keeps its inputs in memory.

    A program that uses this must not return a bare transpose, such as a matrix's gradient: XLA
    leaves it in a layout that JAX misreads. Passing the matrix through here prevents that.
    """
    return with_layout_constraint(x, Layout(tuple(range(x.ndim)))) if tuned_for_cpu() else x


def with_transpose(linear: Map, transpose: Map) -> Map:
    """A linear function whose gradient is computed by `transpose`."""
    function = jax.custom_vjp(linear)
    function.defvjp(lambda x: (linear(x), None), lambda _, cotangent: (transpose(cotangent),))
    return function


def take_gpu_memory_as_needed() -> None:
    """Or JAX takes 75% at once. This yields to the user, and to a JAX that has started."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

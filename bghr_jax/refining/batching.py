"""Runs a function of one label over a stream of them, compiled for one size of batch."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

BATCH = 32  # more would fall out of a CPU's cache


def stream(function: Callable, arguments: Iterator[tuple]) -> Iterator[Any]:
    """Like `itertools.starmap`, for arguments and results that are trees of NumPy arrays."""
    while batch := list(itertools.islice(arguments, BATCH)):
        padded = stack(batch + batch[:1] * (BATCH - len(batch)))
        leaves, tree = jax.tree.flatten(jax.device_get(compiled(function)(*padded)))
        for row in range(len(batch)):
            yield jax.tree.unflatten(tree, [leaf[row] for leaf in leaves])


def stack(items: Sequence[Any]) -> Any:
    """Trees of one structure as one tree. Pixels stay bytes, and all else becomes float32."""

    def join(*leaves: np.ndarray) -> np.ndarray:
        return np.array(leaves, np.uint8 if np.result_type(leaves[0]) == np.uint8 else np.float32)

    return jax.tree.map(join, *items)


@functools.cache
def compiled(function: Callable) -> Callable:
    """The function of a batch of labels. Less optimising shortens the compiling, at no cost."""
    return jax.jit(
        lambda *batch: jax.lax.map(lambda one: function(*one), batch),
        compiler_options={"xla_backend_optimization_level": 1},
    )

"""Runs a function of one label over a stream of them, compiled for one size of batch."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

BATCH = 32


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
    """The function of a batch of labels. A CPU takes them in turn, to stay in its cache, and less
    optimising shortens its compiling at no cost. Other devices take them all at once."""
    if jax.default_backend() != "cpu":
        return jax.jit(jax.vmap(jax.default_matmul_precision("highest")(function)))
    return jax.jit(
        lambda *batch: jax.lax.map(lambda one: function(*one), batch),
        compiler_options={"xla_backend_optimization_level": 1},
    )

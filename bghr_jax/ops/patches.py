"""Image patches as gathers of whole channel rows, in both directions.

XLA transposes a gather into a scatter, which is serial on a CPU. The indices here are known when
tracing, so the transpose can be a few gathers as well.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bghr_jax.ops.xla import stored, with_transpose


@functools.cache
def patch_index(
    shape: tuple[int, int, int], size: int, stride: int, counts: tuple[int, int]
) -> Int[np.ndarray, "size*size patches"]:
    """Rows of a flattened batch of maps that form each patch, with one cell of padding before.

    Padding has the index one past the last row.
    """
    rows = int(np.prod(shape))
    index = np.arange(rows, dtype=np.int32).reshape(shape)
    index = np.pad(index, ((0, 0), (1, size), (1, size)), constant_values=rows)
    windows = np.lib.stride_tricks.sliding_window_view(index, (size, size), axis=(1, 2))
    windows = windows[:, ::stride, ::stride][:, : counts[0], : counts[1]]
    return np.ascontiguousarray(windows.reshape(-1, size * size).T)


def take_rows(
    rows: Float[Array, "n c"], index: Int[np.ndarray, "*shape"]
) -> Float[Array, "*shape c"]:
    """`rows[index]`, with zeros where the index is `n`."""
    count = len(rows)

    def add_back(taken: Array) -> Array:
        taken = taken.reshape(index.size, -1)
        parts = (_gather(taken, reader) for reader in _readers(index.ravel(), count))
        return functools.reduce(jnp.add, parts)

    take = with_transpose(lambda rows: _gather(rows, index), add_back)
    return stored(take(stored(rows)))


def _gather(rows: Array, index: np.ndarray) -> Array:
    return jnp.take(rows, index, axis=0, mode="fill", fill_value=0)


def _readers(index: Int[np.ndarray, " m"], count: int) -> Int[np.ndarray, "most count"]:
    """For each row, the places in `index` that read it, padded with `m`."""
    order = np.argsort(index, kind="stable")
    uses = np.bincount(index, minlength=count)[:count]
    rank = np.arange(uses.max())[:, None]
    places = np.minimum(np.cumsum(uses) - uses + rank, len(index) - 1)
    return np.where(rank < uses, order[places], len(index)).astype(np.int32)

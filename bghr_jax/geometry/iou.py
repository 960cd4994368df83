"""Exact rotated IoU, compiled. `overlap.py` has the maths."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, Float

from bghr_jax.geometry.boxes import as_floats, divide_or_zero
from bghr_jax.geometry.compiled import jit_on_floats
from bghr_jax.geometry.overlap import (
    Frame,
    Point,
    corners_in,
    edges_of,
    frames_iou,
    iou_from,
    signed_shared_area,
)
from bghr_jax.geometry.pairs import near_pairs

_MANY_PAIRS = 1 << 16  # fewer are measured sooner than the near ones are found
_FEW_NEAR = 0.03  # of the pairs; one that is found costs 30 times as much
_BATCH = 1 << 12  # pairs that stay in cache
_ALIGNMENT = 64  # bytes; JAX takes such an array without a copy

_shared_area = jax.custom_jvp(signed_shared_area)


def rotated_iou(
    a: Float[Array, "*#batch 5"], b: Float[Array, "*#batch 5"]
) -> Float[Array, "*batch"]:
    """Intersection over union of rotated boxes; 0 if either has no area.

    Leading axes broadcast, so `rotated_iou(a[:, None], b)` is the matrix of all pairs.
    """
    if _is_large_matrix(a, b) and (matrix := _scattered_iou(a, b)) is not None:
        return jax.device_put(matrix, may_alias=True)
    return _every_iou(a, b)


def _is_large_matrix(a: Any, b: Any) -> bool:
    """Of many boxes against many others, whose values are at hand on a CPU."""
    if not all(isinstance(x, np.ndarray | jax.Array) and not isinstance(x, Tracer) for x in (a, b)):
        return False
    is_matrix = a.shape[1:] == (1, 5) and b.shape[-1:] == (5,) and b.shape[:-2] in ((), (1,))
    return is_matrix and a.size * b.size >= 25 * _MANY_PAIRS and jax.default_backend() == "cpu"


def _scattered_iou(
    a: Float[Array, "n 1 5"], b: Float[Array, "*#one m 5"]
) -> Float[np.ndarray, "n m"] | None:
    """Measures only the pairs that are near each other; None if those are many."""
    boxes = np.concatenate([as_floats(np.asarray(x)).reshape(-1, 5) for x in (a, b)])
    dtype = jax.dtypes.canonicalize_dtype(np.promote_types(boxes.dtype, np.float32))
    if not np.isfinite(boxes := boxes.astype(dtype)).all():
        return None
    frames, size = np.array(Frame.of(boxes)), len(a) * b.shape[-2]
    if (pairs := near_pairs(Frame(*frames).hulls, len(a), _FEW_NEAR * size)) is None:
        return None
    memory = np.zeros(size + _ALIGNMENT, dtype)
    matrix = memory[-memory.ctypes.data % _ALIGNMENT // dtype.itemsize :][:size].reshape(len(a), -1)
    for start in range(0, len(pairs[0]), _BATCH):
        i, j = (rows[start : start + _BATCH] for rows in pairs)
        matrix[i, j] = frames_iou(Frame(*frames.take(i, 1)), Frame(*frames.take(len(a) + j, 1)))
    return matrix


@jit_on_floats
def _every_iou(
    a: Float[Array, "*#batch 5"], b: Float[Array, "*#batch 5"]
) -> Float[Array, "*batch"]:
    box, other = Frame.of(a), Frame.of(b)
    shared = _shared_area(corners_in(box, other), box.half_w, box.half_h)
    return iou_from(shared, box.area, other.area)


@_shared_area.defjvp
def _shared_area_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The area changes by what the edges sweep inside the rectangle.

    This is a fraction of the work of differentiating the clips, to compile and to run.
    """
    (corners, a, b), (moves, a_dot, b_dot) = primals, tangents
    area = _shared_area(corners, a, b)
    (x0, y0), (x1, y1) = _stacked_edges(corners)
    (x0_dot, y0_dot), (x1_dot, y1_dot) = _stacked_edges(moves)
    share, t = _part_inside((x0, y0), (x1, y1), a, b)
    dx, dy = share * (x1 - x0), share * (y1 - y0)
    swept = dx * ((1 - t) * y0_dot + t * y1_dot) - dy * ((1 - t) * x0_dot + t * x1_dot)
    # Stretching both shapes along an axis stretches the area, which fixes the other two terms.
    by_a = divide_or_zero(area + (dy * jnp.clip(x0 + t * (x1 - x0), -a, a)).sum(axis=0), a)
    by_b = divide_or_zero(area - (dx * jnp.clip(y0 + t * (y1 - y0), -b, b)).sum(axis=0), b)
    return area, swept.sum(axis=0) + by_a * a_dot + by_b * b_dot


def _stacked_edges(corners: list[Point]) -> tuple[Point, Point]:
    return jax.tree.map(lambda *values: jnp.stack(values), *edges_of(corners))


def _part_inside(start: Point, end: Point, a: Array, b: Array) -> tuple[Array, Array]:
    """The share of an edge inside the rectangle, and how far along the edge that part's middle is.

    Measuring from the edge's middle makes one that lies on a side count half.
    """
    enter, leave = jnp.asarray(-0.5), jnp.asarray(0.5)
    for p, q, limit in zip(start, end, (a, b), strict=True):
        middle, step = jnp.where(q < p, -0.5, 0.5) * (p + q), jnp.maximum(abs(q - p), 1e-15)
        enter = jnp.clip((-limit - middle) / step, enter, 0.5)
        leave = jnp.clip((limit - middle) / step, -0.5, leave)
    return jnp.maximum(leave - enter, 0), (enter + leave + 1) / 2

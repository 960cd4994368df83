"""Exact rotated IoU, compiled. `overlap.py` has the maths."""

import math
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
    host_iou,
    iou_from,
    signed_shared_area,
)
from bghr_jax.geometry.pairs import near_pairs

_FEW_PAIRS = 1 << 10  # these are measured sooner than the near ones are found
_HUGE = 1e9  # NumPy would warn of products that overflow, or are not numbers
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
    on_cpu = _is_at_hand(a) and _is_at_hand(b) and jax.default_backend() == "cpu"
    if on_cpu and (iou := _in_numpy(a, b)) is not None:
        return jax.device_put(iou, may_alias=True)
    return _every_iou(a, b)


def _is_at_hand(boxes: Any) -> bool:
    is_array = isinstance(boxes, np.ndarray | jax.Array) and not isinstance(boxes, Tracer)
    return is_array and boxes.shape[-1:] == (5,)


def _in_numpy(a: Any, b: Any) -> np.ndarray | None:
    """For few pairs, or a matrix. Compiling would take 0.1 s for each image's number of boxes."""
    a, b = (b, a) if _is_matrix(b, a) else (a, b)
    size = math.prod(np.broadcast_shapes(a.shape, b.shape)[:-1])
    if size > _BATCH and not _is_matrix(a, b):
        return None
    a, b = (as_floats(np.asarray(x)) for x in (a, b))
    dtype = np.result_type(*(np.promote_types(x.dtype, np.float32) for x in (a, b)))
    if not all(abs(x).max(initial=0) < _HUGE for x in (a, b)):
        return None
    a, b = (x.astype(jax.dtypes.canonicalize_dtype(dtype), copy=False) for x in (a, b))
    if size > _FEW_PAIRS and _is_matrix(a, b):
        return _scattered_iou(a[:, 0], b.reshape(-1, 5))
    return np.asarray(host_iou(a, b))


def _is_matrix(rows: Any, columns: Any) -> bool:
    return rows.shape[1:] == (1, 5) and columns.shape[:-2] in ((), (1,))


def _scattered_iou(
    a: Float[np.ndarray, "n 5"], b: Float[np.ndarray, "m 5"]
) -> Float[np.ndarray, "n m"] | None:
    """Measures only the pairs that are near each other; None if those are many."""
    frames, size = np.array(Frame.of(np.concatenate([a, b]))), len(a) * len(b)
    most = max(_FEW_NEAR * size, 4 * _BATCH)
    if (pairs := near_pairs(Frame(*frames).hulls, len(a), most)) is None:
        return None
    memory = np.zeros(size + _ALIGNMENT, a.dtype)
    matrix = memory[-memory.ctypes.data % _ALIGNMENT // a.itemsize :][:size].reshape(len(a), -1)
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

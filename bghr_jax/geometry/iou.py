"""Exact rotated IoU, compiled. `overlap.py` has the maths."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bghr_jax.geometry.boxes import divide_or_zero
from bghr_jax.geometry.compiled import jit_on_floats
from bghr_jax.geometry.overlap import (
    Frame,
    Point,
    corners_in,
    edges_of,
    iou_from,
    signed_shared_area,
)

_shared_area = jax.custom_jvp(signed_shared_area)


@jit_on_floats
def rotated_iou(
    a: Float[Array, "*#batch 5"], b: Float[Array, "*#batch 5"]
) -> Float[Array, "*batch"]:
    """Intersection over union of rotated boxes; 0 if either has no area.

    Leading axes broadcast, so `rotated_iou(a[:, None], b)` is the matrix of all pairs.
    """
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

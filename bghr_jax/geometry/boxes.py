"""Conversions between boxes, corners and hulls.

A box is (cx, cy, w, h, angle), an hbox is (xmin, ymin, xmax, ymax), and a quad is four corners.
Every function takes NumPy or JAX arrays with any leading axes and answers in kind, so host code
compiles nothing. Integers are worked on as floats.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

type Array = Any  # NumPy or JAX

_STRAIGHT = 1e-6  # square pixels: a smaller cross product of two edges is rounding


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of the values is a JAX array, and otherwise `numpy`."""
    for value in values:
        if not isinstance(value, (np.ndarray, np.generic, float, int)):
            return value.__array_namespace__()
    return np


def as_floats(values: Array) -> Array:
    """Integers as the default floats, since their products overflow; all else as it is."""
    integers = hasattr(values, "dtype") and values.dtype.kind in "iu"
    return values.astype(float) if integers else values


def columns(array: Float[Array, "*batch k"]) -> tuple[Float[Array, "*batch"], ...]:
    """Split along the last axis."""
    array = as_floats(array)
    return tuple(array[..., i] for i in range(array.shape[-1]))


def divide_or_zero(top: Float[Array, "..."], bottom: Float[Array, "..."]) -> Float[Array, "..."]:
    """`top / bottom`, or 0 where `bottom` vanishes; the gradient is finite either way."""
    xp = namespace(top, bottom)
    return top / xp.where(abs(bottom) > 1e-15, bottom, math.inf)


def wrap_angle(angle: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """The same direction, modulo a half turn, in [-pi/2, pi/2)."""
    xp = namespace(angle)
    angle = angle - math.pi * xp.round(angle / math.pi)
    angle = xp.where(angle < -math.pi / 2, angle + math.pi, angle)  # rounding can overshoot
    return xp.where(angle >= math.pi / 2, angle - math.pi, angle)


def canonical(boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch 5"]:
    """The same boxes with w >= h and the angle in [-pi/2, pi/2)."""
    xp = namespace(boxes)
    cx, cy, w, h, angle = columns(boxes)
    angle = wrap_angle(xp.where(w < h, angle + math.pi / 2, angle))
    return xp.stack([cx, cy, xp.maximum(w, h), xp.minimum(w, h), angle], axis=-1)


def rotate(
    vectors: Float[Array, "*#batch 2"], angle: Float[Array, "*#batch"] | float
) -> Float[Array, "*batch 2"]:
    """Turn vectors from the x axis towards the y axis: clockwise on screen."""
    xp, angle = namespace(vectors, angle), as_floats(angle)
    x, y = columns(vectors)
    cos, sin = xp.cos(angle), xp.sin(angle)
    return xp.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def box_to_quad(boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch 4 2"]:
    """Corners, clockwise on screen, starting at the top left of the box before it is turned."""
    boxes = as_floats(boxes)
    signs = namespace(boxes).asarray([[-1, -1], [1, -1], [1, 1], [-1, 1]], dtype=boxes.dtype)
    boxes = boxes[..., None, :]
    return boxes[..., :2] + rotate(signs * boxes[..., 2:4] / 2, boxes[..., 4])


def quad_to_box(polygons: Float[Array, "*batch k 2"]) -> Float[Array, "*batch 5"]:
    """The canonical rectangle of least area round each set of points, given in any order."""
    xp = namespace(polygons)
    middle = xp.mean(polygons, axis=-2, keepdims=True)
    points = polygons - middle
    # The smallest rectangle lies along an edge of the convex hull, so try each of those.
    angles = _hull_edge_angles(points)
    extents = quad_to_hbox(rotate(points[..., None, :, :], -angles[..., None]))
    upright = hbox_to_box(extents)
    best = xp.argmin(upright[..., 2] * upright[..., 3], axis=-1, keepdims=True)
    angle = xp.take_along_axis(angles, best, axis=-1)
    box = xp.take_along_axis(upright, best[..., None], axis=-2)
    centre = middle + rotate(box[..., :2], angle)
    return canonical(xp.concat([centre, box[..., 2:4], angle[..., None]], axis=-1)[..., 0, :])


def _hull_edge_angles(points: Float[Array, "*batch k 2"]) -> Float[Array, "*batch k"]:
    """For points round the origin, the direction of the hull edge that leaves each hull vertex.

    That edge leads to the point seen furthest to one side. Inner points give harmless extras.
    """
    xp = namespace(points)
    x, y = columns(points[..., :, None, :])
    dx, dy = columns(points[..., None, :, :] - points[..., :, None, :])
    apart = (dx != 0) | (dy != 0)
    dx = xp.where(apart, dx, 1)
    bearing = xp.where(apart, xp.atan2(y * dx - x * dy, -x * dx - y * dy), -math.inf)
    best = xp.argmax(bearing, axis=-1, keepdims=True)
    return xp.atan2(*(xp.take_along_axis(d, best, axis=-1)[..., 0] for d in (dy, dx)))


def box_to_hbox(boxes: Float[Array, "*batch 5"]) -> Float[Array, "*batch 4"]:
    """The horizontal hull of each box."""
    xp = namespace(boxes)
    cx, cy, w, h, angle = columns(boxes)
    cos, sin = abs(xp.cos(angle)), abs(xp.sin(angle))
    dx, dy = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return xp.stack([cx - dx, cy - dy, cx + dx, cy + dy], axis=-1)


def hbox_to_quad(hboxes: Float[Array, "*batch 4"]) -> Float[Array, "*batch 4 2"]:
    """The four corners, clockwise on screen from the top left."""
    return hboxes[..., np.array([[0, 1], [2, 1], [2, 3], [0, 3]])]


def quad_to_hbox(polygons: Float[Array, "*batch k 2"]) -> Float[Array, "*batch 4"]:
    """The horizontal hull of each polygon."""
    xp, polygons = namespace(polygons), as_floats(polygons)
    # With the points outermost in memory, NumPy reduces whole rows at a time.
    points = xp.moveaxis(polygons, -2, 0).copy()
    return xp.concat([points.min(axis=0), points.max(axis=0)], axis=-1)


def hbox_to_box(hboxes: Float[Array, "*batch 4"]) -> Float[Array, "*batch 5"]:
    """Horizontal boxes as boxes at angle 0. They are not made canonical: w may be under h."""
    xp, hboxes = namespace(hboxes), as_floats(hboxes)
    low, high = hboxes[..., :2], hboxes[..., 2:]
    return xp.concat([(low + high) / 2, high - low, xp.zeros_like(low[..., :1])], axis=-1)


def polygon_area(polygons: Float[Array, "*batch k 2"]) -> Float[Array, "*batch"]:
    """The area of each simple polygon, whichever way round it is listed."""
    polygons = as_floats(polygons)
    x, y = columns(polygons[..., 1:, :] - polygons[..., :1, :])  # precise far from the origin too
    return abs((x[..., :-1] * y[..., 1:] - x[..., 1:] * y[..., :-1]).sum(axis=-1)) / 2


def uncross(quads: Float[Array, "*batch 4 2"]) -> Float[Array, "*batch 4 2"]:
    """Corners put in order round the shape where two edges cross; other quads as they are."""
    xp, following = namespace(quads), np.array([1, 2, 3, 0])
    dx, dy = columns(quads[..., following, :] - quads)
    turns = dx * dy[..., following] - dy * dx[..., following]  # at corners 1, 2, 3 and 0
    # A bow tie turns twice each way; the edges that cross join corners that turn opposite ways.
    crossed = ((turns > _STRAIGHT).sum(axis=-1) == 2) & ((turns < -_STRAIGHT).sum(axis=-1) == 2)
    first_edge_crosses = (turns[..., 3] * turns[..., 0] < 0)[..., None, None]
    swapped = (quads[..., np.array(order), :] for order in ([0, 2, 1, 3], [0, 1, 3, 2]))
    return xp.where(crossed[..., None, None], xp.where(first_edge_crosses, *swapped), quads)


def hbox_iou(a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"]) -> Float[Array, "*batch"]:
    """Intersection over union of horizontal boxes; 0 where both are empty."""
    xp = namespace(a, b)
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = columns(a), columns(b)
    width = xp.maximum(xp.minimum(ax1, bx1) - xp.maximum(ax0, bx0), 0)
    height = xp.maximum(xp.minimum(ay1, by1) - xp.maximum(ay0, by0), 0)
    shared = width * height
    return divide_or_zero(shared, (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - shared)

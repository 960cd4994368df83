"""Exact intersection over union in closed form, on NumPy or JAX arrays.

In its own frame a box is the rectangle |x| <= a, |y| <= b. By Green's theorem, the area that it
shares with a polygon is the sum, over the polygon's edges, of the integral of clip(y, -b, b) dx
along the part of the edge with |x| <= a. Each integral is a few clips: there is no vertex list and
no sorting, and collinear edges are not a special case.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.boxes import Array, columns, divide_or_zero, namespace

Values = Float[Array, "..."]
Point = tuple[Values, Values]


class Frame(NamedTuple):
    """Boxes as one array per field. (cos, sin) points along the w side, one way or the other."""

    x: Values
    y: Values
    half_w: Values
    half_h: Values
    cos: Values
    sin: Values

    @classmethod
    def of(cls, boxes: Float[Array, "*batch 5"]) -> Self:
        x, y, w, h, angle = columns(boxes)
        return cls(x, y, abs(w) / 2, abs(h) / 2, *_axis(angle))

    @property
    def area(self) -> Values:
        return 4 * self.half_w * self.half_h

    @property
    def hulls(self) -> Float[np.ndarray, "4 *batch"]:
        """In NumPy's float64, so that rounding cannot part two that touch."""
        x, y = self.x.astype(np.float64), self.y.astype(np.float64)
        dx, dy = self.reach(self.cos, self.sin)
        return np.stack([x - dx, y - dy, x + dx, y + dy])

    def turn(self, x: Values, y: Values) -> Point:
        """A vector, in this frame's axes."""
        return self.cos * x + self.sin * y, self.cos * y - self.sin * x

    def locate(self, x: Values, y: Values) -> Point:
        """A point, in this frame."""
        return self.turn(x - self.x, y - self.y)

    def reach(self, cos: Values, sin: Values) -> Point:
        """Half the sides of the hull, when the box is at this angle to the hull's axes."""
        cos, sin = abs(cos), abs(sin)
        return self.half_w * cos + self.half_h * sin, self.half_w * sin + self.half_h * cos


def _axis(angle: Values) -> Point:
    """The cosine and sine of the angle, give or take a half turn."""
    xp = namespace(angle)
    if xp is np or angle.dtype != np.float32:
        return xp.cos(angle), xp.sin(angle)
    # On a CPU, XLA's own functions are scalar calls that cost more than all the rest of an IoU.
    # These series are as precise in float32. Pi is split so that the first product is exact.
    turns = xp.round(angle * (1 / math.pi))
    angle = _clip(angle - turns * 3.140625 - turns * (math.pi - 3.140625), 2)
    cos, sin, square = 0, 0, -angle * angle
    for power in range(12, -1, -2):
        cos = cos * square + 1 / math.factorial(power)
        sin = sin * square + 1 / math.factorial(power + 1)
    return cos, sin * angle


def corners_in(a: Frame, b: Frame) -> list[Point]:
    """The corners of `b` in `a`'s frame. Forming them after the move keeps float32 precise."""
    x, y = a.locate(b.x, b.y)
    cos, sin = a.turn(b.cos, b.sin)
    wx, wy, hx, hy = b.half_w * cos, b.half_w * sin, -b.half_h * sin, b.half_h * cos
    px, py, qx, qy = wx + hx, wy + hy, wx - hx, wy - hy
    return [(x - px, y - py), (x + qx, y + qy), (x + px, y + py), (x - qx, y - qy)]


def edges_of(corners: list[Point]) -> list[tuple[Point, Point]]:
    return list(zip(corners, corners[1:] + corners[:1], strict=True))


def signed_shared_area(corners: list[Point], a: Values, b: Values) -> Values:
    """The area of a polygon within |x| <= a, |y| <= b; its sign gives the polygon's direction."""
    if namespace(a) is np:  # NumPy pays by the call, and XLA for every array that it must store
        ring: Values = np.array(corners + corners[:1]).swapaxes(0, 1)
        return _edge_integral(tuple(ring[:, :-1]), tuple(ring[:, 1:]), a, b).sum(axis=0)
    return sum(_edge_integral(start, end, a, b) for start, end in edges_of(corners))


def iou_from(signed_shared: Values, box_area: Values, other_area: Values) -> Values:
    """IoU from `signed_shared_area`, with rounding kept from leaving [0, 1] or faking contact."""
    xp, shared = namespace(signed_shared), abs(signed_shared)
    shared = xp.where(shared > 2 * xp.finfo(shared.dtype).eps * box_area, shared, 0)
    shared = xp.minimum(shared, xp.minimum(box_area, other_area))
    return divide_or_zero(shared, box_area + (other_area - shared))


def host_iou(a: Float[np.ndarray, "*#n 5"], b: Float[np.ndarray, "*#n 5"]) -> Values:
    """What `rotated_iou` gives, without JAX."""
    one, other = map(Frame.of, np.broadcast_arrays(a, b))
    shared = signed_shared_area(corners_in(one, other), one.half_w, one.half_h)
    return iou_from(shared, one.area, other.area)


def frames_iou(a: Frame, b: Frame) -> Values:
    return iou_from(signed_shared_area(corners_in(a, b), a.half_w, a.half_h), a.area, b.area)


def shared_area_bound(a: Frame, b: Frame) -> Values:
    """A cheap upper bound on the shared area, from the hull of `b` in `a`'s frame."""
    (x, y), (dx, dy) = a.locate(b.x, b.y), b.reach(*a.turn(b.cos, b.sin))
    width = _clip(x + dx, a.half_w) - _clip(x - dx, a.half_w)
    height = _clip(y + dy, a.half_h) - _clip(y - dy, a.half_h)
    return namespace(x).minimum(width * height, b.area)


def _edge_integral(start: Point, end: Point, a: Values, b: Values) -> Values:
    """The integral of clip(y, -b, b) dx along the part of an edge with |x| <= a."""
    (x0, y0), (x1, y1) = start, end
    dx, dy = x1 - x0, y1 - y0
    u0, u1 = _clip(x0, a), _clip(x1, a)
    # XLA ends a fused loop at a quotient that is used twice, so the slope is not shared.
    y0, y1 = y0 + divide_or_zero((u0 - x0) * dy, dx), y1 + divide_or_zero((u1 - x1) * dy, dx)
    v0, v1 = _clip(y0, b), _clip(y1, b)
    # A trapezium, corrected for the stretches along which y is clipped.
    unclipped_share = divide_or_zero(v1 - v0, y1 - y0)
    return (u1 - u0) * (v0 + v1 + unclipped_share * ((y0 - v0) + (y1 - v1))) / 2


def _clip(value: Values, limit: Values) -> Values:
    xp = namespace(value, limit)
    return xp.minimum(xp.maximum(value, -limit), limit)


def polygon_intersection(
    a: Float[Array, "*#batch k 2"], b: Float[Array, "*#batch m 2"]
) -> Float[Array, "*batch"]:
    """The area shared by two simple polygons, for when neither is a rectangle. Use float64.

    Each polygon is a signed sum of the regions under its edges, and two such regions share the area
    under the lower edge. Of min(p, q) = (p + q - |p - q|) / 2, only |p - q| survives the sum.
    """
    xp = namespace(a, b)
    origin = a[..., :1, :]
    edges_a, edges_b = _sloped_edges(a - origin), _sloped_edges(b - origin)
    total: Values = 0
    for px0, px1, py, p_slope in edges_a:
        low, high, direction = xp.minimum(px0, px1), xp.maximum(px0, px1), xp.sign(px1 - px0)
        for qx0, qx1, qy, q_slope in edges_b:
            x0, x1 = (xp.minimum(xp.maximum(x, low), high) for x in (qx0, qx1))
            gap0, gap1 = (py - qy + (x - px0) * p_slope - (x - qx0) * q_slope for x in (x0, x1))
            both = abs(gap0) + abs(gap1)
            mean_gap = both / 2 + divide_or_zero(xp.minimum(gap0 * gap1, 0), both)  # if they cross
            total = total + direction * (x1 - x0) * mean_gap
    return abs(total) / 2


def _sloped_edges(polygons: Float[Array, "*batch k 2"]) -> list[tuple[Values, ...]]:
    """Each edge's first x, last x, first y and slope."""
    x, y = (columns(coordinate) for coordinate in columns(polygons))
    edges = edges_of(list(zip(x, y, strict=True)))
    return [(x0, x1, y0, divide_or_zero(y1 - y0, x1 - x0)) for (x0, y0), (x1, y1) in edges]

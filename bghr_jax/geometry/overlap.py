"""Exact intersection over union in closed form, on NumPy or JAX arrays.

In its own frame a box is the rectangle |x| <= a, |y| <= b. By Green's theorem, the area that it
shares with a polygon is the sum, over the polygon's edges, of the integral of clip(y, -b, b) dx
along the part of the edge with |x| <= a. Each integral is a few clips: there is no vertex list and
no sorting, and collinear edges are not a special case.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from jaxtyping import Float

from bghr_jax.geometry.boxes import Array, columns, divide_or_zero, namespace, polygon_area

Values = Float[Array, "..."]
Point = tuple[Values, Values]


class Frame(NamedTuple):
    """Boxes as one array per field, with the trigonometry done once per box and not per pair."""

    x: Values
    y: Values
    half_w: Values
    half_h: Values
    cos: Values
    sin: Values

    @classmethod
    def of(cls, boxes: Float[Array, "*batch 5"]) -> Self:
        xp = namespace(boxes)
        x, y, w, h, angle = columns(boxes)
        return cls(x, y, abs(w) / 2, abs(h) / 2, xp.cos(angle), xp.sin(angle))

    @property
    def area(self) -> Values:
        return 4 * self.half_w * self.half_h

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


def frame_iou(a: Frame, b: Frame) -> Values:
    """IoU of two boxes. Corners are formed after the move to `a`'s frame, which keeps precision."""
    x, y = a.locate(b.x, b.y)
    cos, sin = a.turn(b.cos, b.sin)
    wx, wy, hx, hy = b.half_w * cos, b.half_w * sin, -b.half_h * sin, b.half_h * cos
    px, py, qx, qy = wx + hx, wy + hy, wx - hx, wy - hy
    corners = [(x - px, y - py), (x + qx, y + qy), (x + px, y + py), (x - qx, y - qy)]
    return _iou(a, corners, b.area)


def shared_area_bound(a: Frame, b: Frame) -> Values:
    """A cheap upper bound on the shared area, from the hull of `b` in `a`'s frame."""
    (x, y), (dx, dy) = a.locate(b.x, b.y), b.reach(*a.turn(b.cos, b.sin))
    width = _clip(x + dx, a.half_w) - _clip(x - dx, a.half_w)
    height = _clip(y + dy, a.half_h) - _clip(y - dy, a.half_h)
    return namespace(x).minimum(width * height, b.area)


def box_polygon_iou(box: Frame, polygons: Float[Array, "*batch k 2"]) -> Values:
    """IoU of a box and a simple polygon, convex or not."""
    corners = [box.locate(*columns(polygons[..., i, :])) for i in range(polygons.shape[-2])]
    return _iou(box, corners, polygon_area(polygons))


def _iou(box: Frame, corners: Sequence[Point], area: Values) -> Values:
    xp = namespace(*box, area)
    edges = zip(corners, [*corners[1:], corners[0]], strict=True)
    shared: Values = abs(sum(_edge_integral(p, q, box.half_w, box.half_h) for p, q in edges))
    # The edges of a polygon that misses the box cancel only to within rounding.
    shared = xp.where(shared > 2 * xp.finfo(shared.dtype).eps * box.area, shared, 0)
    shared = xp.minimum(shared, xp.minimum(box.area, area))
    return divide_or_zero(shared, box.area + (area - shared))


def _edge_integral(start: Point, end: Point, a: Values, b: Values) -> Values:
    """The integral of clip(y, -b, b) dx along the part of an edge with |x| <= a."""
    (x0, y0), (x1, y1) = start, end
    slope = divide_or_zero(y1 - y0, x1 - x0)
    u0, u1 = _clip(x0, a), _clip(x1, a)
    y0, y1 = y0 + (u0 - x0) * slope, y1 + (u1 - x1) * slope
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
    edges_a, edges_b = _edges(a - origin), _edges(b - origin)
    total = 0
    for px0, px1, py, p_slope in edges_a:
        low, high, direction = xp.minimum(px0, px1), xp.maximum(px0, px1), xp.sign(px1 - px0)
        for qx0, qx1, qy, q_slope in edges_b:
            x0, x1 = (xp.minimum(xp.maximum(x, low), high) for x in (qx0, qx1))
            gap0, gap1 = (py - qy + (x - px0) * p_slope - (x - qx0) * q_slope for x in (x0, x1))
            both = abs(gap0) + abs(gap1)
            mean_gap = both / 2 + divide_or_zero(xp.minimum(gap0 * gap1, 0), both)  # if they cross
            total = total + direction * (x1 - x0) * mean_gap
    return abs(total) / 2


def _edges(polygons: Float[Array, "*batch k 2"]) -> list[tuple[Values, Values, Values, Values]]:
    """Each edge's first x, last x, first y and slope."""
    corners = [tuple(+c for c in columns(polygons[..., i, :])) for i in range(polygons.shape[-2])]
    return [
        (x0, x1, y0, divide_or_zero(y1 - y0, x1 - x0))
        for (x0, y0), (x1, y1) in zip(corners, [*corners[1:], corners[0]], strict=True)
    ]

"""Settle an IoU that lies exactly on a threshold the way DOTA's devkit does.

Rounded coordinates give a few such ties in a large set. The devkit asks for IoU > threshold, so its
rounding error decides them, about evenly each way, and one of them can move a class's AP by 2e-4.
Doing its arithmetic in its order, for those pairs alone, gives its verdicts.
"""

import itertools

import numpy as np
from jaxtyping import Float

Point = tuple[float, float]
_ORIGIN = (0.0, 0.0)


def devkit_iou(truth: Float[np.ndarray, "4 2"], detection: Float[np.ndarray, "4 2"]) -> float:
    """IoU as a signed sum over the triangles that each polygon's edges make with the origin."""
    polygons = [[(x, y) for x, y in quad.tolist()] for quad in (truth, detection)]
    a, b = (points if _area(points) >= 0 else points[::-1] for points in polygons)
    shared = 0.0
    for edges in itertools.product(_edges(a), _edges(b)):
        first, second = (_sign(_side(_ORIGIN, *edge)) for edge in edges)
        if first and second:
            piece = [_ORIGIN, *edges[0][::first]]
            for line in _edges([_ORIGIN, *edges[1][::second]]):
                piece = _clip(piece, *line)
            shared += first * second * abs(_area(piece))
    return shared / (abs(_area(a)) + abs(_area(b)) - shared)


def _clip(polygon: list[Point], start: Point, end: Point) -> list[Point]:
    kept = []
    for p, q in _edges(polygon):
        s, t = _side(start, end, p), _side(start, end, q)
        if _sign(s) > 0:
            kept.append(p)
        if _sign(s) != _sign(t):
            kept.append(((p[0] * t - q[0] * s) / (t - s), (p[1] * t - q[1] * s) / (t - s)))
    distinct = kept[:1] + [q for p, q in itertools.pairwise(kept) if not _same(p, q)]
    while len(distinct) > 1 and _same(distinct[0], distinct[-1]):
        distinct.pop()
    return distinct


def _same(p: Point, q: Point) -> bool:
    return not (_sign(p[0] - q[0]) or _sign(p[1] - q[1]))


def _area(polygon: list[Point]) -> float:
    twice = 0.0
    for p, q in _edges(polygon):  # not `sum`, which compensates for rounding from Python 3.12
        twice += _side(_ORIGIN, p, q)
    return twice / 2


def _edges(polygon: list[Point]) -> list[tuple[Point, Point]]:
    return list(zip(polygon, polygon[1:] + polygon[:1], strict=True))


def _side(o: Point, p: Point, q: Point) -> float:
    return (p[0] - o[0]) * (q[1] - o[1]) - (q[0] - o[0]) * (p[1] - o[1])


def _sign(value: float) -> int:
    return (value > 1e-8) - (value < -1e-8)

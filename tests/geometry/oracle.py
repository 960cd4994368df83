"""Polygon clipping in exact rational arithmetic. It shares no code or method with the product."""

import math
from fractions import Fraction


def corners(box):
    x, y, w, h, angle = map(float, box)
    x, y, w, h, cos, sin = map(Fraction, (x, y, w / 2, h / 2, math.cos(angle), math.sin(angle)))
    offsets = [(-w, -h), (w, -h), (w, h), (-w, h)]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in offsets]


def edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def area(polygon):
    return abs(sum(p[0] * q[1] - p[1] * q[0] for p, q in edges(polygon))) / 2


def iou(convex, polygon):
    """`convex` is clockwise on screen; `polygon` is any simple polygon."""
    convex, polygon = ([tuple(map(Fraction, p)) for p in shape] for shape in (convex, polygon))
    if not (area(convex) and area(polygon)):
        return 0.0
    inside = polygon
    for a, b in edges(convex):
        points, inside = inside, []
        for p, q in edges(points):
            s, t = ((b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0]) for x, y in (p, q))
            if s >= 0:
                inside.append(p)
            if s * t < 0:
                inside.append(tuple(u + (v - u) * s / (s - t) for u, v in zip(p, q, strict=True)))
    return float(area(inside) / (area(convex) + area(polygon) - area(inside)))


def box_iou(a, b):
    return iou(corners(a), corners(b))

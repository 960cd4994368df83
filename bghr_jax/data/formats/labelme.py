"""LabelMe and X-AnyLabeling JSON: a file of `shapes` for each image."""

import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.data.formats.shapes import Annotation, Shape
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import box_to_quad

_NOT_BOXES = ("point", "points", "line", "linestrip")
_UPRIGHT = ("rectangle", "mask", "circle", "cuboid")


class _File(msgspec.Struct, rename="camel"):
    shapes: list[Any]
    image_width: int | None = None
    image_height: int | None = None


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: Any = None
    difficult: bool | float | None = None


def read(file: Path, document: Any, findings: Findings) -> Annotation:
    try:
        content = msgspec.convert(document, _File, strict=False)
    except ValueError as error:
        raise InputError(f"{file}: not a LabelMe file: {error}") from None
    objects: dict[object, list[tuple[Shape, _Shape]]] = {}  # the pieces of each
    for index, entry in enumerate(content.shapes):
        where = f"shapes[{index}]"
        with findings.at(shapes.locate(file, where)):
            drawn = msgspec.convert(entry, _Shape, strict=False)
            if drawn.shape_type in _NOT_BOXES:
                findings.warn("points and lines, which are not boxes", shapes.locate(file, where))
                continue
            name = shapes.class_name(str(drawn.label))
            piece = Shape(name, where, None, _outline(drawn), bool(drawn.difficult))
            alone = drawn.group_id in (None, "") or shapes.is_dont_care(name)
            key = index if alone else (name, str(drawn.group_id))
            objects.setdefault(key, []).append((piece, drawn))
    size = content.image_width or 0, content.image_height or 0
    return shapes.annotation(file, "labelme", list(map(_joined, objects.values())), size)


def embeds_image(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document and bool(document.get("imageData"))


def _joined(pieces: list[tuple[Shape, _Shape]]) -> Shape:
    """One object round all its pieces. Upright pieces say nothing of its angle."""
    first = pieces[0][0]
    if len(pieces) == 1:
        return first
    values = [value for piece, _ in pieces for value in piece.outline or ()]
    upright = all(drawn.shape_type in _UPRIGHT for _, drawn in pieces)
    difficult = all(piece.difficult for piece, _ in pieces)
    return first._replace(outline=_hull(values) if upright else values, difficult=difficult)


def _hull(values: list[float]) -> list[float]:
    xs, ys = values[::2], values[1::2]
    return shapes.upright_corners(min(xs), min(ys), max(xs), max(ys))


def _outline(shape: _Shape) -> list[float]:
    values = shapes.numbers([value for point in shape.points for value in point])
    kind = shape.shape_type or "polygon"
    match kind, len(shape.points):
        case "rectangle" | "mask", 2:
            return _hull(values)
        case "cuboid", count if count >= 2:
            return _hull(values)
        case "circle", 2:
            diameter = 2 * math.dist(values[:2], values[2:])
            return box_to_quad(np.array([*values[:2], diameter, diameter, 0])).ravel().tolist()
        case "rectangle" | "rotation" | "oriented_rectangle" | "quadrilateral", 4:
            return values
        case "polygon", count if count >= 2:
            return values
    raise ValueError(f"cannot make a box of a {shapes.quote(kind)} with {len(shape.points)} points")

"""LabelMe and X-AnyLabeling JSON: a file of `shapes` for each image."""

import math
from pathlib import Path
from typing import Any

import msgspec

from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.data.formats.shapes import Annotation, Shape
from bghr_jax.errors import InputError

_NOT_BOXES = ("point", "points", "line", "linestrip")


class _File(msgspec.Struct, rename="camel"):
    shapes: list[Any]
    image_width: int | None = None
    image_height: int | None = None


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    difficult: bool | None = None


def read(file: Path, document: Any, findings: Findings) -> Annotation:
    try:
        content = msgspec.convert(document, _File, strict=False)
    except ValueError as error:
        raise InputError(f"{file}: not a LabelMe file: {error}") from None
    found = []
    for index, entry in enumerate(content.shapes):
        where = f"shapes[{index}]"
        try:
            shape = msgspec.convert(entry, _Shape, strict=False)
            if shape.shape_type in _NOT_BOXES:
                findings.warn("points and lines, which are not boxes", shapes.locate(file, where))
            else:
                name = shapes.class_name(str(shape.label))
                found.append(Shape(name, where, None, _outline(shape), bool(shape.difficult)))
        except ValueError as error:
            findings.problem(shapes.locate(file, where), error)
    size = content.image_width or 0, content.image_height or 0
    return shapes.annotation(file, "labelme", found, size)


def _outline(shape: _Shape) -> list[float]:
    values = shapes.numbers([value for point in shape.points for value in point])
    kind = shape.shape_type or "polygon"
    match kind, len(shape.points):
        case "rectangle" | "mask", 2:
            return shapes.upright_corners(*shapes.between(*values))
        case "circle", 2:
            diameter = 2 * math.dist(values[:2], values[2:])
            return shapes.rotated_box(values[0], values[1], diameter, diameter, 0)
        case "rectangle" | "rotation" | "oriented_rectangle" | "quadrilateral", 4:
            return values
        case "polygon", count if count >= 2:
            return values
    raise ValueError(f"cannot make a box of a {shapes.quote(kind)} with {len(shape.points)} points")

"""LabelMe and X-AnyLabeling JSON: a file of `shapes` for each image."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bghr_jax.data import files
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import marks, shapes
from bghr_jax.data.formats.marks import Changes
from bghr_jax.data.formats.shapes import Annotation, Shape
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import box_to_quad

_NOT_BOXES = ("point", "points", "line", "linestrip")
_UPRIGHT = ("rectangle", "mask", "circle", "cuboid")
_X_KEYS = {"difficult", "kie_linking"}  # which only X-AnyLabeling writes

type _Piece = tuple[Shape, dict[str, Any]]  # of an object, with its entry in the file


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
    attributes: Any = None


def read(file: Path, document: Any, findings: Findings) -> Annotation:
    try:
        content = msgspec.convert(document, _File, strict=False)
    except ValueError as error:
        raise InputError(f"{file}: not a LabelMe file: {error}") from None
    found = [_joined(pieces) for pieces in _objects(file, content.shapes, findings)]
    size = content.image_width or 0, content.image_height or 0
    return shapes.annotation(file, "labelme", found, size)


def rewrite(file: Path, changes: Changes) -> bytes:
    """A rectangle becomes the tool's rotated one, or a polygon if the tool is too old for that."""
    (_, edits), document = changes[""], files.read_json(file)
    objects, rotated = _objects(file, document["shapes"], Findings()), _rotated_kind(document)
    for row, edit in edits.items():
        shape, (_, entry) = _joined(objects[row]), objects[row][0]
        marks.attach(entry, "attributes", edit)
        if shape.fixed or shapes.is_mask(shape.outline or ()):
            continue
        entry["points"] = edit.points
        if entry.get("shape_type") == "rectangle":
            entry["shape_type"] = rotated
        if entry.get("shape_type") == "rotation":
            entry["direction"] = round(edit.box[4], 6) % math.tau
    return files.json_like(file, document)


def embeds_image(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document and bool(document.get("imageData"))


def _objects(file: Path, entries: list[Any], findings: Findings) -> list[list[_Piece]]:
    objects: dict[object, list[_Piece]] = {}
    for index, entry in enumerate(entries):
        where = f"shapes[{index}]"
        with findings.at(shapes.locate(file, where)):
            drawn = msgspec.convert(entry, _Shape, strict=False)
            if (kind := drawn.shape_type or "polygon") in _NOT_BOXES:
                findings.warn(shapes.NOT_BOXES, shapes.locate(file, where))
                continue
            name = shapes.class_name(str(drawn.label))
            piece = Shape(
                name,
                where,
                outline=_outline(drawn),
                difficult=bool(drawn.difficult),
                unturned=kind in _UPRIGHT,
                fixed=kind in _UPRIGHT[1:],
                mark=marks.from_attributes(drawn.attributes),
            )
            alone = drawn.group_id in (None, "") or shapes.is_dont_care(name)
            key = index if alone else (name, str(drawn.group_id))
            objects.setdefault(key, []).append((piece, entry))
    return list(objects.values())


def _rotated_kind(document: dict[str, Any]) -> str:
    for entry in document["shapes"]:
        kind, corners = entry.get("shape_type"), len(entry["points"])
        if kind == "rotation" or (kind, corners) == ("rectangle", 4) or entry.keys() & _X_KEYS:
            return "rotation"
        if kind == "oriented_rectangle":
            return kind
    version = [int(part) for part in re.findall(r"\d{1,9}", str(document.get("version")))]
    return "oriented_rectangle" if version >= [6, 3] else "polygon"


def _joined(pieces: list[_Piece]) -> Shape:
    """One object round all its pieces. Upright pieces say nothing of its angle."""
    first = pieces[0][0]
    if len(pieces) == 1:
        return first
    values = [value for piece, _ in pieces for value in piece.outline or ()]
    upright = all(piece.unturned for piece, _ in pieces)
    difficult = all(piece.difficult for piece, _ in pieces)
    outline = _hull(values) if upright else values
    return first._replace(outline=outline, difficult=difficult, unturned=upright, fixed=True)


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

"""Pascal VOC XML, and the dialects that add rotated boxes: DIOR-R, roLabelImg, SSDD and polygons.

Coordinates are taken as written. The original VOC counts from 1, but the tools and data sets that
use its format do not.
"""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import markup, shapes
from bghr_jax.data.formats.shapes import Annotation, Shape

ROOT = "annotation"
_DIOR_CORNERS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
_SSDD_CORNERS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
_SSDD_BOX = [f"rotated_bbox_{part}" for part in ("cx", "cy", "w", "h", "theta")]
_NUMBERED = re.compile(r"[xy]\d+")
_DIALECTS = {
    "object/robndbox/x_left_top": "dior-r",
    "object/robndbox": "rolabelimg",
    "object/rotated_bndbox": "ssdd",
}


def read(file: Path, root: Element, findings: Findings) -> Annotation:
    found = markup.parse_objects(file, root.findall("object"), _parse_object, findings)
    rotated = any(shape.outline for shape in found)
    dialects = (name for path, name in _DIALECTS.items() if rotated and root.find(path) is not None)
    size = markup.declared_size(root.find("size"), ("width", "height"))
    return shapes.annotation(file, next(dialects, "voc"), found, size)


def _parse_object(element: Element, line: int) -> Shape:
    name = shapes.class_name(element.findtext("name", ""))
    hbox, outline = None, _rotated_corners(element)
    if (box := element.find("bndbox")) is not None:
        hbox = shapes.between(*markup.numbers(box, ("xmin", "ymin", "xmax", "ymax")))
        if outline is None and (turn := _cvat_rotation(element)) is not None:
            x0, y0, x1, y1 = hbox
            outline = shapes.rotated_box((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, turn)
            hbox = None if turn else hbox
        elif outline is None and element.find("type") is not None:
            outline = shapes.upright_corners(*hbox)  # roLabelImg's box that was left unturned
    elif outline is None:
        raise ValueError("<object> has no <bndbox>, <robndbox>, <rotated_bndbox> or <polygon>")
    return Shape(name, line, hbox, outline, markup.flag(element, "difficult"))


def _rotated_corners(element: Element) -> list[float] | None:
    if (box := element.find("robndbox")) is not None:
        if box.find(_DIOR_CORNERS[0]) is not None:
            return markup.numbers(box, _DIOR_CORNERS)
        cx, cy, w, h, angle = markup.numbers(box, ("cx", "cy", "w", "h", "angle"))
        if abs(angle) > 2 * math.pi + 0.01:
            raise ValueError(f"<angle> is in radians, but {angle:g} looks like degrees")
        return shapes.rotated_box(cx, cy, w, h, angle)
    if (box := element.find("rotated_bndbox")) is not None:
        if box.find(_SSDD_CORNERS[0]) is not None:
            return markup.numbers(box, _SSDD_CORNERS)
        cx, cy, w, h, degrees = markup.numbers(box, _SSDD_BOX)
        return shapes.rotated_box(cx, cy, w, h, math.radians(degrees))
    return _polygon(element)


def _polygon(element: Element) -> list[float] | None:
    """The points of all its parts: `<x1>`, `<y1>` and so on, or `<pt>`s with `<x>` and `<y>`."""
    values: list[float] = []
    for polygon in element.findall("polygon"):
        count = sum(bool(_NUMBERED.fullmatch(child.tag)) for child in polygon)
        start = 0 if polygon.find("x0") is not None else 1
        tags = [f"{axis}{start + index}" for index in range((count + 1) // 2) for axis in "xy"]
        points = markup.numbers(polygon, tags)
        points += [v for point in polygon.findall("*[x]") for v in markup.numbers(point, "xy")]
        if not points and any(map(str.isdigit, "".join(polygon.itertext()))):
            raise ValueError("<polygon> must hold <x1>, <y1>, <x2> and so on, or <pt> elements")
        values += points
    return values if len(values) >= 6 else None


def _cvat_rotation(element: Element) -> float | None:
    """CVAT writes the box as it was before turning, with the degrees as an attribute."""
    attributes = element.find("attributes")
    for attribute in () if attributes is None else attributes:
        if attribute.findtext("name") == "rotation":
            return math.radians(*markup.numbers(attribute, ["value"]))
    return None

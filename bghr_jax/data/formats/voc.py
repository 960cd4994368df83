"""Pascal VOC XML, and the dialects that add rotated boxes: DIOR-R, roLabelImg, SSDD and polygons.

Coordinates are taken as written. The original VOC counts from 1, but the tools and data sets that
use its format do not.
"""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import marks, markup, shapes
from bghr_jax.data.formats.marks import Changes, Edit
from bghr_jax.data.formats.shapes import Annotation, Shape

ROOT = "annotation"
_HBOX, _BOX = ("xmin", "ymin", "xmax", "ymax"), ("cx", "cy", "w", "h", "angle")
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


def rewrite(file: Path, changes: Changes) -> bytes:
    """In the file's own dialect. Plain VOC has no rotation, and becomes roLabelImg's."""
    (_, edits), root = changes[""], markup.parse(file, to_edit=True)
    elements = root.findall("object")
    for row, edit in edits.items():
        values = _set_shape(elements[row], edit) | edit.attributes
        for name, value in values.items():
            attribute = markup.named(markup.child(elements[row], "attributes"), "attribute", name)
            markup.set_texts(attribute, ["value"], [value])
    if root.find("object/robndbox/cx") is not None:  # roLabelImg needs a `type` on every object
        for element in (element for element in elements if element.find("type") is None):
            kind = "bndbox" if element.find("robndbox") is None else "robndbox"
            markup.set_texts(element, ["type"], [kind])
    return markup.to_bytes(file, root)


def _set_shape(element: Element, edit: Edit) -> dict[str, float]:
    """Also gives any attribute that is a part of the shape."""
    *sides, angle = edit.box
    if (box := element.find("robndbox/x_left_top/..")) is not None:
        markup.set_texts(box, _DIOR_CORNERS, edit.corners)
    elif (box := element.find("rotated_bndbox")) is not None:
        markup.set_texts(box, _SSDD_BOX, shapes.rounded([*sides, math.degrees(angle)]))
        markup.set_texts(box, _SSDD_CORNERS, edit.corners)
    elif _is_cvats(element):
        hbox, degrees = shapes.before_turning(edit.box)
        markup.set_texts(markup.child(element, "bndbox"), _HBOX, hbox)
        return {"rotation": degrees}
    else:
        values = [*shapes.rounded(sides), round(round(angle, 6) % math.pi, 6)]
        markup.set_texts(markup.child(element, "robndbox"), _BOX, values)
        if element.findtext("type", "").strip() == "bndbox":
            markup.set_texts(element, ["type"], ["robndbox"])
    return {}


def _is_cvats(element: Element) -> bool:
    if _rotated_corners(element) is not None:
        return False
    has_both = element.find("occluded") is not None and element.find("attributes") is not None
    return has_both or "rotation" in _attributes(element)


def _parse_object(element: Element, line: int) -> Shape:
    name, attributes = shapes.class_name(element.findtext("name", "")), _attributes(element)
    hbox, outline, unturned = None, _rotated_corners(element), False
    if (box := element.find("bndbox")) is not None:
        hbox = shapes.between(*markup.numbers(box, _HBOX))
        if outline is None and "rotation" in attributes:
            hbox, outline = shapes.turned_hbox(hbox, *shapes.numbers([attributes["rotation"]]))
        elif outline is None and element.find("type") is not None:  # roLabelImg's horizontal box
            outline, unturned = shapes.upright_corners(*hbox), True
    elif outline is None:
        raise ValueError("<object> has no <bndbox>, <robndbox>, <rotated_bndbox> or <polygon>")
    difficult, mark = markup.flag(element, "difficult"), marks.from_attributes(attributes)
    return Shape(name, line, hbox, outline, difficult, unturned=unturned, mark=mark)


def _rotated_corners(element: Element) -> list[float] | None:
    if (box := element.find("robndbox")) is not None:
        if box.find(_DIOR_CORNERS[0]) is not None:
            return markup.numbers(box, _DIOR_CORNERS)
        cx, cy, w, h, angle = markup.numbers(box, _BOX)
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
        count = sum(bool(_NUMBERED.fullmatch(str(child.tag))) for child in polygon)
        start = 0 if polygon.find("x0") is not None else 1
        tags = [f"{axis}{start + index}" for index in range((count + 1) // 2) for axis in "xy"]
        points = markup.numbers(polygon, tags)
        points += [v for point in polygon.findall("*[x]") for v in markup.numbers(point, "xy")]
        if not points and any(map(str.isdigit, "".join(polygon.itertext()))):
            raise ValueError("<polygon> must hold <x1>, <y1>, <x2> and so on, or <pt> elements")
        values += points
    return values if len(values) >= 6 else None


def _attributes(element: Element) -> dict[str, str]:
    """As CVAT writes them."""
    attributes = element.find("attributes")
    listed = () if attributes is None else attributes
    return {one.findtext("name", ""): one.findtext("value", "") for one in listed}

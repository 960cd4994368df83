"""CVAT's own XML, for images or for video: one file for a task or a project."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from bghr_jax.data import limits
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import marks, markup, rle, shapes
from bghr_jax.data.formats.marks import Changes, Edit
from bghr_jax.data.formats.shapes import Collection, Shape

_KINDS = ("box", "polygon", "ellipse", "mask")
_NOT_BOXES = ("points", "polyline", "skeleton", "cuboid")
_HBOX = ("xtl", "ytl", "xbr", "ybr")
_DECLARATION = ("mutable", "input_type", "default_value", "values")
_DECLARED = {
    marks.CONFIDENCE: ("True", "number", "1", "0\n1\n0.001"),
    marks.BOXES: ("True", "text", "", ""),
}


def is_cvat(file: Path) -> bool:
    """Judged by its start, since there may be thousands of stray VOC files to pass over."""
    if file.suffix.lower() != ".xml" or not file.is_file():
        return False
    with file.open("rb") as opened:
        start = opened.read(1024).replace(b"\0", b"")
    return b"<annotations" in start if start else file.stem == "annotations"


def read(file: Path, findings: Findings) -> Collection:
    root, images, subsets = markup.parse(file, limits.COLLECTION_BYTES), [], {}
    for key, image, drawn in _images(root):
        found = []
        for label, element in drawn:
            with findings.at(f"{file}:{element.get('line')}"):
                found.append(_to_shape(label, element))
        size = None
        with findings.at(f"{file}:{image.get('line', 1)}"):
            if not image.get("name"):
                raise ValueError("<image> has no `name`")
            width, height = shapes.numbers([image.get(side) or 0 for side in ("width", "height")])
            size = round(width), round(height)
        subsets[key] = image.get("subset", "")
        name = "/".join(filter(None, [subsets[key], image.get("name")]))
        images.append((name, shapes.annotation(file, "cvat", found, size, key)))
    for element in root.iterfind("*/*"):
        if element.tag in _NOT_BOXES:
            findings.warn(shapes.NOT_BOXES, f"{file}: <{element.tag}>")
    classes = []
    with findings.at(file):
        classes = [shapes.class_name(label.findtext("name", "")) for label in _labels(root)]
    return Collection(list(dict.fromkeys(classes)), images, set(), subsets)


def rewrite(file: Path, changes: Changes) -> bytes:
    root = markup.parse(file, limits.COLLECTION_BYTES, to_edit=True)
    by_key = {key: drawn for key, _, drawn in _images(root)}
    for key, (_, edits) in changes.items():
        for row, edit in edits.items():
            _edit(by_key[key][row][1], edit)
    for label in _labels(root):  # CVAT drops an attribute that its label does not declare
        for name, values in _DECLARED.items():
            declared = markup.named(markup.child(label, "attributes"), "attribute", name)
            markup.set_texts(declared, _DECLARATION, values)
    return markup.to_bytes(file, root)


def _labels(root: Element) -> list[Element]:
    """Those that can have boxes, unlike tags and a skeleton's points."""
    labels = root.iterfind("meta/*/labels/label")
    return [one for one in labels if one.findtext("type") not in ("tag", *_NOT_BOXES)]


def _images(root: Element) -> Iterator[tuple[str, Element, list[tuple[str, Element]]]]:
    """Each image's key and element, and its shapes with their labels. Frames count as images."""
    for index, image in enumerate(root.iterfind("image")):
        key = f"{image.get('subset', '')}/{image.get('name', index)}"
        yield key, image, [(one.get("label", ""), one) for one in image if one.tag in _KINDS]
    frames = collections.defaultdict(list)
    for track in root.iterfind("track"):
        for one in track:
            if one.tag in _KINDS and one.get("outside") != "1":
                name = f"frame_{one.get('frame', '').zfill(6)}"
                frames[track.get("subset", ""), name].append((track.get("label", ""), one))
    for (subset, name), drawn in sorted(frames.items()):
        yield f"{subset}/{name}", Element("image", name=name, subset=subset), drawn


def _to_shape(label: str, element: Element) -> Shape:
    attributes = {one.get("name"): one.text for one in element.findall("attribute")}
    return Shape(
        shapes.class_name(label),
        int(element.attrib["line"]),
        *_geometry(element),
        difficult=str(attributes.get("difficult")).lower() == "true",
        fixed=element.tag == "ellipse",
        mark=marks.from_attributes(attributes),
    )


def _geometry(element: Element) -> tuple[Sequence[float] | None, list[float]]:
    """A shape's `hbox` and `outline`."""
    [degrees] = shapes.numbers([element.get("rotation") or 0])
    match element.tag:
        case "box":
            return shapes.turned_hbox(shapes.between(*_numbers(element, *_HBOX)), degrees)
        case "ellipse":
            x, y, rx, ry = _numbers(element, "cx", "cy", "rx", "ry")
            return shapes.turned_hbox((x - rx, y - ry, x + rx, y + ry), degrees)
        case "polygon":
            return None, _points(element)
    left, top, width, height = map(int, _numbers(element, "left", "top", "width", "height"))
    counts = list(map(int, element.get("rle", "").split(",")))
    points = rle.border_points(counts, width, height)[:, ::-1]  # its runs go along the rows
    if not len(points):
        raise ValueError("the <mask> is empty")
    return None, np.add(points, (left, top)).ravel().tolist()


def _numbers(element: Element, *names: str) -> list[float]:
    if missing := [name for name in names if name not in element.attrib]:
        raise ValueError(f"<{element.tag}> has no `{missing[0]}`")
    return shapes.numbers([element.attrib[name] for name in names])


def _points(polygon: Element) -> list[float]:
    pairs = [pair.split(",") for pair in polygon.get("points", "").strip("; ").split(";")]
    if len(pairs) < 3 or any(len(pair) != 2 for pair in pairs):
        raise ValueError("the `points` of a <polygon> must be three or more, as x,y;x,y;x,y")
    return shapes.numbers([value for pair in pairs for value in pair])


def _edit(element: Element, edit: Edit) -> None:
    if element.tag == "box":
        hbox, degrees = shapes.before_turning(edit.box)
        element.attrib.update(zip(_HBOX, map(str, hbox), strict=True), rotation=str(degrees))
    elif element.tag == "polygon" and not shapes.is_mask(_points(element)):
        element.set("points", ";".join(f"{x},{y}" for x, y in edit.points))
    if "keyframe" in element.attrib:  # CVAT interpolates the others anew
        element.set("keyframe", "1")
    for name, value in edit.attributes.items():
        found = element.find(f"attribute[@name='{name}']")
        attribute = markup.append(element, "attribute", name=name) if found is None else found
        attribute.text = str(value)
